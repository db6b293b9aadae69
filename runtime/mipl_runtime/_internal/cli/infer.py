"""`mipl-infer`."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from mipl_runtime._internal import explaining, inference, io, predictions, reports
from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import Indices, InputError, Texts, file_sha256, naming, say
from mipl_runtime._internal.cli.infer_options import BackendOptions, OutputOptions, SlideOptions
from mipl_runtime._internal.cli.model_options import MODEL_HELP, default_model, load_classifier
from mipl_runtime._internal.cli.parameters import Argument, Option, OptionGroup
from mipl_runtime._internal.cli.read_options import DATA_HELP, CommandReadOptions
from mipl_runtime._internal.cli.running import Version, run_command

if TYPE_CHECKING:
    from mipl_runtime._internal.explaining import Destination
    from mipl_runtime._internal.inference import Ensemble, InferenceJob, Inputs, JobOutput
    from mipl_runtime._internal.predictions import Table

_HEAT_MAPS = Path("heat-maps")


def infer(
    data: Annotated[
        list[Path],
        Argument(metavar="BAGS", help=f"{DATA_HELP} Whole slides, images, or several files, are taken too."),
    ],
    model: Annotated[
        list[Path] | None, Option(help=f"{MODEL_HELP} Repeat the option to average several.", panel="Model")
    ] = None,
    version: Version = False,
    *,
    outputs: Annotated[OutputOptions, OptionGroup()],
    slide_options: Annotated[SlideOptions, OptionGroup()],
    compute: Annotated[BackendOptions, OptionGroup()],
    read_options: Annotated[CommandReadOptions, OptionGroup()],
) -> None:
    """Classify bags. A terminal gets a short table, and a pipe gets CSV.

    Example: mipl-infer bags.npz -o results.csv
    """
    models, heat_maps = model or [default_model()], outputs.heat_maps or _HEAT_MAPS
    _check_options(outputs, slide_options, compute, models, [*data, *read_options.files()])
    ensemble = _open_models(models, compute, outputs, named=bool(model))
    if ensemble.first.provenance.bag_by and not read_options.bag_by:  # now, as sheets and pieces depend on it
        read_options = replace(read_options, bag_by="group")

    with ExitStack() as stack:
        source = io.open_input(data, read_options, takes=inference.pixels_taken(ensemble.first))
        name, slides, destination = source.name, None, None
        bad_slides: dict[str, str] = {}
        if source.kind is io.Kind.SLIDES:
            how = {"device": compute.device, "ray": compute.ray, "workers": compute.workers}
            paths, slides, bad_slides = stack.enter_context(
                inference.slides_as_features(
                    data,
                    ensemble.members,
                    slide_options.features,
                    read_options,
                    slide_mpp=slide_options.slide_mpp,
                    **how,
                )
            )
            source = io.open_input(paths, read_options)
        elif slide_options.features:
            raise InputError(
                "--features goes with whole slides, and a model whose features `mipl-data extract` made"
            )
        inputs = inference.open_inputs(source, ensemble.first, read_options, cut=compute.ray is not None)
        if outputs.explain:
            opening = explaining.open_destination(
                heat_maps, slide_options.slides or slides, slide_options.slide_mpp
            )
            destination = stack.enter_context(opening)
            slides = destination.slides
        elif slide_options.slides is not None:
            slides = explaining.SlideFolder.search(slide_options.slides, heat_maps, slide_options.slide_mpp)
        job = inference.InferenceJob(
            read_options.skip_bad,
            destination,
            inputs.apart,
            inputs.images,
            outputs.report is not None,
            slides,
        )
        found = _classify(name, inputs, job, ensemble, models, compute)
        found = found._replace(results=found.results.with_skipped(bad_slides))
        _write_results(found, ensemble, outputs, destination, errors=read_options.skip_bad)

    _conclude(name, found, ensemble, models, outputs, images=inputs.images)


def _check_options(
    outputs: OutputOptions,
    slide_options: SlideOptions,
    compute: BackendOptions,
    models: list[Path],
    inputs: list[Path],
) -> None:
    if compute.workers is not None and compute.ray is None:
        raise InputError("--workers goes with --ray")
    if outputs.heat_maps and not outputs.explain:
        raise InputError("--heat-maps goes with --explain")
    if slide_options.slides and not (outputs.explain or outputs.report):
        raise InputError("--slides goes with --explain or --report")
    if outputs.coverage is not None and models[1:]:
        raise InputError("--coverage takes one --model: a model's calibration does not hold for an average")
    if outputs.output is not None:
        predictions.check_output(outputs.output, [*inputs, *models])
    if outputs.report is not None:
        reports.check_report(outputs.report)  # which also shows whether the report's libraries are installed


def _open_models(
    paths: list[Path], compute: BackendOptions, outputs: OutputOptions, *, named: bool
) -> "Ensemble":
    """One that cannot give the `outputs` is refused now, and not after the work."""
    # Under Ray this process only reads the models' descriptions, and its machine may have no GPU.
    here = (
        {"backend": compute.backend, "device": compute.device} if compute.ray is None else {"device": "cpu"}
    )
    members = [
        load_classifier(path, named=named, max_instances=compute.max_instances, **here) for path in paths
    ]
    ensemble = inference.Ensemble(members, paths)
    if outputs.novelty or outputs.coverage is not None:
        for member, path in zip(members, paths, strict=True):
            with naming(path):
                member.predict(
                    np.zeros((0, member.width)), [0], novelty=outputs.novelty, coverage=outputs.coverage
                )
    return ensemble


def _classify(
    name: str,
    inputs: "Inputs",
    job: "InferenceJob",
    ensemble: "Ensemble",
    models: list[Path],
    compute: BackendOptions,
) -> "JobOutput":
    start = time.perf_counter()
    if compute.ray is None:
        parts = [job.run(ensemble, compute.device, piece) for piece in inputs.pieces]
    else:
        hashes = [file_sha256(path) for path in models]
        remote = inference.WorkerModels(
            Path.cwd(), models, hashes, compute.backend, compute.device, compute.max_instances
        )
        parts = inference.classify_on_cluster(compute.ray, compute.workers, remote, job, inputs.pieces)
    with naming(name):
        found = inference.JobOutput.join(parts)
    if compute.ray is None:
        return found
    return found._replace(results=replace(found.results, seconds=time.perf_counter() - start))


def _write_results(
    found: "JobOutput",
    ensemble: "Ensemble",
    outputs: OutputOptions,
    destination: "Destination | None",
    *,
    errors: bool,
) -> None:
    ensemble.first.complete(found.results.prediction, coverage=outputs.coverage)
    table = predictions.tabulate(found.results, ensemble.first.classes, errors=errors)
    if not outputs.novelty:
        table.pop("novelty", None)
    write = partial(_write_table, table, outputs.output)
    if destination is None:
        write()
    else:
        explaining.join_explained(destination, found.explained, first=write)


def _write_table(table: "Table", output: Path | None) -> None:
    if output is not None:
        predictions.write_results(output, table)
    elif sys.stdout.isatty():
        print(predictions.terminal_table(table))
    else:
        predictions.write_csv(sys.stdout.buffer, table)
    sys.stdout.flush()


def _conclude(
    name: str,
    found: "JobOutput",
    ensemble: "Ensemble",
    models: list[Path],
    outputs: OutputOptions,
    *,
    images: bool,
) -> None:
    """The messages and the report."""
    from mipl_runtime._internal.cli import infer_messages as messages

    results = found.results
    messages.say_done(results, [member.precision for member in ensemble.members])
    if outputs.explain:
        for line in explaining.describe_explained(found.explained, outputs.heat_maps or _HEAT_MAPS):
            say(line)
    if by_folder := images and results.labels is None:
        results = replace(results, labels=_labels_by_folder(results.ids, ensemble.first.classes))
    scores, separation = messages.say_scores(results, ensemble, by_folder=by_folder)
    shift = (
        messages.say_shifts(name, ensemble.shifts(results, name, found.means))
        if ensemble.has_novelty
        else None
    )
    if outputs.report is not None:
        method = models[0].name if len(models) == 1 else f"mean of {len(models)} models"
        protocol = f"Predicted by {', '.join(map(str, models))}."
        section = reports.Section(name, protocol, separation, {method: scores})
        reports.write_cohort_report(
            outputs.report, section, shift, results.prediction.novelty, found.novel_tiles
        )
        say(f"wrote {outputs.report}")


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
