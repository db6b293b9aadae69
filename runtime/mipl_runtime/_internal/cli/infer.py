"""`mipl-infer`."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import Indices, InputError, Texts, file_sha256, naming, say
from mipl_runtime._internal.cli.model_options import (
    Backend,
    Device,
    MaxInstances,
    default_model,
    load_classifier,
)
from mipl_runtime._internal.cli.parameters import Argument, Option, OptionGroup
from mipl_runtime._internal.cli.read_options import DATA_HELP, CommandReadOptions
from mipl_runtime._internal.cli.running import Version, run_command

if TYPE_CHECKING:
    from mipl_runtime._internal.inference import Ensemble
    from mipl_runtime._internal.predictions import Table


def _run_doctor() -> None:
    from mipl_runtime._internal.backends import doctor_report

    print(doctor_report())


def infer(
    data: Annotated[
        list[Path],
        Argument(metavar="BAGS", help=f"{DATA_HELP} Whole slides, images, or several files, are taken too."),
    ],
    model: Annotated[
        list[Path] | None,
        Option(
            help="The model.onnx or model.mipl that mipl-export wrote. Repeat it to average several models. "
            "Default: $MIPL_MODEL, or else model.onnx.",
            panel="Model",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Write a row for each bag to this .csv, .jsonl, .parquet or .npz file. Default: standard output.",
            panel="Output",
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        Option(
            help="Add label sets that hold the true class for this share of bags, such as 0.9. The model must "
            "have been trained with --calibrate. Default: no label sets.",
            panel="Output",
        ),
    ] = None,
    novelty: Annotated[
        bool,
        Option(
            help="Add how unlike the training bags each bag is, from 0 to 1. "
            "Default: only the column `unfamiliar`, which marks those above 0.995.",
            panel="Output",
        ),
    ] = False,
    report: Annotated[
        Path | None,
        Option(
            help="Write an .html report with the predicted classes, the likeness to the training bags, and the "
            "scores if there are labels. Default: no report.",
            panel="Output",
        ),
    ] = None,
    explain: Annotated[
        bool,
        Option(
            help="Add each bag's most attended instances, and write heat maps, GeoJSON and a row for each "
            "instance. Default: off.",
            panel="Output",
        ),
    ] = False,
    heat_maps: Annotated[
        Path | None,
        Option(help="Put the files of --explain in this folder. Default: heat-maps.", panel="Output"),
    ] = None,
    slides: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Show the tissue of the slides or images in this folder, in the heat maps and the report. "
            "Default: only when BAGS are slides.",
            panel="Slides",
        ),
    ] = None,
    slide_mpp: Annotated[
        float | None,
        Option(
            min=0.01,
            max=100,
            help="Take a slide that gives no believable pixel size to have this many micrometres a pixel. "
            "Default: such a slide is refused, or gets no overlay.",
            panel="Slides",
        ),
    ] = None,
    features: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Keep whole slides' features and thumbnails in this folder, and do not encode again the slides "
            "that it has. Default: they are deleted.",
            panel="Slides",
        ),
    ] = None,
    backend: Backend = "auto",
    device: Device = "auto",
    max_instances: MaxInstances = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS|local",
            help="Share the work out on this Ray cluster, or on a local one. Default: this process does it all.",
            panel="Backend",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            help="Start this many Ray workers. Default: one for each GPU, or else one for each CPU.",
            panel="Backend",
        ),
    ] = None,
    doctor: Annotated[
        bool,
        Option(
            action=_run_doctor,
            help="Show which backends work here, with the remedy for the others, and exit.",
            panel="Backend",
        ),
    ] = False,
    version: Version = False,
    *,
    read_options: Annotated[CommandReadOptions, OptionGroup()],
) -> None:
    """Classify bags. A terminal gets a short table, and a pipe gets CSV.

    Example: mipl-infer bags.npz -o results.csv
    """
    from mipl_runtime._internal.cli import infer_messages as messages
    from mipl_runtime._internal.inference import (
        Ensemble,
        InferenceJob,
        join_novel_tiles,
        open_inputs,
        pixels_taken,
    )
    from mipl_runtime._internal.io import Kind, open_input
    from mipl_runtime._internal.predictions import check_output, join_bag_predictions, tabulate

    models = model or [default_model()]
    if workers is not None and ray is None:
        raise InputError("--workers goes with --ray")
    if heat_maps and not explain:
        raise InputError("--heat-maps goes with --explain")
    if slides and not (explain or report):
        raise InputError("--slides goes with --explain or --report")
    if coverage is not None and models[1:]:
        raise InputError("--coverage takes one --model: a model's calibration does not hold for an average")
    if output is not None:
        check_output(output, [*data, *models, *read_options.files()])
    if report is not None:
        from mipl_runtime._internal.cli.infer_report import check_report, write_report

        check_report(report)

    # Under Ray this process only reads the models' descriptions, and its machine may have no GPU.
    here = {"backend": backend, "device": device} if ray is None else {"device": "cpu"}
    members = [
        load_classifier(path, named=bool(model), max_instances=max_instances, **here) for path in models
    ]
    ensemble, first = Ensemble(members, models), members[0]
    _check_can_give(ensemble, models, coverage, novelty)
    if first.provenance.bag_by and not read_options.bag_by:  # already, since sheets and pieces depend on it
        read_options = replace(read_options, bag_by="group")

    with ExitStack() as stack:
        given, heat_maps, destination, tissue = None, heat_maps or Path("heat-maps"), None, None
        source = open_input(data, read_options, takes=pixels_taken(first))
        name = source.name
        if source.kind is Kind.SLIDES:
            from mipl_runtime._internal.inference import slides_as_features

            how = {"device": device, "slide_mpp": slide_mpp, "ray": ray, "workers": workers}
            given = stack.enter_context(slides_as_features(data, members, features, read_options, **how))
            tissue = given.slides
            source = open_input(given.paths, read_options)
        elif features:
            raise InputError(
                "--features goes with whole slides, and a model whose features `mipl-data extract` made"
            )
        inputs = open_inputs(source, first, read_options, cut=ray is not None)
        if explain:
            from mipl_runtime._internal.explaining import describe_explained, join_explained, open_destination

            destination = stack.enter_context(open_destination(heat_maps, slides or tissue, slide_mpp))
            tissue = destination.slides
        elif slides is not None:
            from mipl_runtime._internal.explaining import SlideFolder

            tissue = SlideFolder.search(slides, heat_maps, slide_mpp)

        job = InferenceJob(
            read_options.skip_bad, destination, inputs.apart, inputs.images, report is not None, tissue
        )
        start = time.perf_counter()
        if ray is None:
            parts = [job.run(ensemble, device, piece) for piece in inputs.pieces]
        else:
            from mipl_runtime._internal.inference import Opening, classify_on_cluster

            hashes = [file_sha256(path) for path in models]
            opening = Opening(Path.cwd(), models, hashes, backend, device, max_instances)
            parts = classify_on_cluster(ray, workers, opening, job, inputs.pieces)
        with naming(name):
            results = join_bag_predictions([part.results for part in parts])
        if ray is not None:
            results = replace(results, seconds=time.perf_counter() - start)
        if given is not None:
            bad_slides = given.skipped_after(len(results.ids) + len(results.skipped))
            results = replace(results, skipped=results.skipped + bad_slides)
        first.complete(results.prediction, coverage=coverage)
        table = tabulate(results, first.classes, errors=read_options.skip_bad)
        if not novelty:
            table.pop("novelty", None)
        explained = [part.explained for part in parts if part.explained]
        if destination is None:
            _write(table, output)
        else:
            join_explained(destination, explained, first=lambda: _write(table, output))

    messages.say_done(results, [member.precision for member in members])
    for line in describe_explained(explained, heat_maps) if explain else ():
        say(line)
    by_folder = inputs.images and results.labels is None
    if by_folder:
        results = replace(results, labels=_labels_by_folder(results.ids, first.classes))
    means = [part.means for part in parts if part.means]
    findings = messages.say_findings(name, results, ensemble, means, by_folder=by_folder)
    if report is not None:
        tiles = join_novel_tiles(part.novel_tiles for part in parts)
        write_report(report, name, models, results, findings, tiles)


def _check_can_give(
    ensemble: "Ensemble", models: Sequence[Path], coverage: float | None, novelty: bool
) -> None:
    """Refuse now, and not after the work."""
    for member, path in zip(ensemble.members, models, strict=True) if novelty or coverage is not None else ():
        with naming(path):
            member.predict(np.zeros((0, member.width)), [0], novelty=novelty, coverage=coverage)


def _write(table: "Table", output: Path | None) -> None:
    from mipl_runtime._internal.predictions import terminal_table, write_csv, write_results

    if output is not None:
        write_results(output, table)
    elif sys.stdout.isatty():
        print(terminal_table(table))
    else:
        write_csv(sys.stdout.buffer, table)
    sys.stdout.flush()


def _labels_by_folder(paths: Texts, classes: Sequence[str]) -> Indices:
    """An image in a folder that is named after a class has that class as its label."""
    positions = {name: position for position, name in enumerate(classes)}
    labels = np.full(len(paths), UNKNOWN)
    for image, path in enumerate(paths):
        if named := [folder for folder in path.split("/")[:-1] if folder in positions]:
            labels[image] = positions[named[0]]
    return labels


def main() -> None:
    run_command(infer)
