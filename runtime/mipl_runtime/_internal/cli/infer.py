"""`mipl-infer`."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mipl_runtime._internal.answers import (
    Answers,
    check_output,
    join_answers,
    terminal_table,
    write_csv,
    write_results,
)
from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import InputError, Mask, naming, say
from mipl_runtime._internal.cli.model_options import Backend, Device, MaxInstances, Model, load_classifier
from mipl_runtime._internal.cli.option_groups import option_group
from mipl_runtime._internal.cli.reading_options import DATA_HELP, ReadingOptions, report_skipped
from mipl_runtime._internal.cli.running import Version, run_command
from mipl_runtime._internal.inference import Job, open_inputs
from mipl_runtime._internal.model import file_sha256


def _run_doctor(asked: bool) -> None:
    if asked:
        from mipl_runtime._internal.backends import doctor_report

        print(doctor_report())
        raise typer.Exit


def infer(
    data: Annotated[
        list[Path], typer.Argument(metavar="BAGS", help=f"{DATA_HELP} Or images, or several files.")
    ],
    model: Model = Path("model.onnx"),
    backend: Backend = "auto",
    device: Device = "auto",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv, .jsonl, .parquet or .npz file.")
    ] = None,
    max_instances: MaxInstances = None,
    coverage: Annotated[
        float | None, typer.Option(help="Add label sets that hold the truth this often.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add top instances, and draw heat maps.")
    ] = False,
    heat_maps: Annotated[
        Path | None, typer.Option(help="The folder for --explain's pictures. By default heat-maps.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS|local", help="Share the work out on a Ray cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="With --ray. By default one for each GPU, or else each CPU.")
    ] = None,
    doctor: Annotated[
        bool,
        typer.Option("--doctor", callback=_run_doctor, is_eager=True, help="Show which backends work here."),
    ] = False,
    version: Version = False,
    *,
    reading: Annotated[ReadingOptions, option_group()],
) -> None:
    """Classify bags. A terminal gets a short table, and a pipe gets CSV.

    Example: mipl-infer bags.npz -o results.csv
    """
    if workers is not None and ray is None:
        raise InputError("--workers goes with --ray")
    if explain:
        heat_maps = heat_maps or Path("heat-maps")
    elif heat_maps is not None:
        raise InputError("--heat-maps goes with --explain")
    # Under Ray this process only reads the model's description, and its machine may have no GPU.
    here = {"backend": backend, "device": device} if ray is None else {"device": "cpu"}
    classifier = load_classifier(model, max_instances=max_instances, **here)
    classes, skip_bad = classifier.classes, reading.skip_bad
    if coverage is not None:
        with naming(model):
            classifier.label_sets(np.zeros((0, len(classes))), coverage)  # refuse now, not after the work
    if output is not None:
        check_output(output, [*data, *reading.files()])
    inputs = open_inputs(data, classifier, reading, cut=ray is not None)
    if output is not None and inputs.apart:
        check_output(output, [Path(piece.source) for piece in inputs.pieces])

    job = Job(skip_bad, heat_maps, inputs.apart)
    if ray is None:
        parts = [job.run(classifier, device, piece) for piece in inputs.pieces]
    else:
        from mipl_runtime._internal.inference import Opening, answer_on_cluster

        opening = Opening(Path.cwd(), model, file_sha256(model), backend, device, max_instances)
        start = time.perf_counter()
        parts = answer_on_cluster(ray, workers, opening, job, inputs.pieces)
    with naming(inputs.name):
        answers = join_answers(parts)
    if ray is not None:
        answers = replace(answers, seconds=time.perf_counter() - start)
    sets = None if coverage is None else classifier.label_sets(answers.prediction.probabilities, coverage)
    columns = answers.columns(classes, sets, errors=skip_bad)

    if output is not None:
        write_results(output, columns, classes)
    elif sys.stdout.isatty():
        print(terminal_table(columns, classes))
    else:
        write_csv(sys.stdout.buffer, columns, classes)
    sys.stdout.flush()
    _summarise(answers, classifier.precision, sets)
    if inputs.images and answers.labels is None:
        _score_by_folder(answers, classes)
    if explain:
        say(
            f"wrote {answers.heat_maps:,} heat maps to {heat_maps}"
            if answers.heat_maps
            else "no heat maps: these bags have no coords"
        )


def _summarise(answers: Answers, precision: str, sets: Mask | None) -> None:
    count, prediction, seconds = len(answers.ids), answers.prediction, answers.seconds
    skipped = answers.skipped
    if (sources := answers.sources) is not None:  # their ids may repeat
        skipped = tuple(bag._replace(reason=f"{sources[bag.position]}: {bag.reason}") for bag in skipped)
    report_skipped(skipped)
    if precision == "fp16" and prediction.device == "cpu":
        precision = "an fp16 model, which a CPU computes in fp32"
    done = "classified and explained" if answers.top else "classified"
    pace = f"{seconds * 1e3:,.1f} ms ({seconds * 1e6 / count:,.1f} microseconds a bag)"
    say(f"{done} {count:,} bags in {pace} with {prediction.backend} on {prediction.device}, {precision}")
    if sets is not None:
        say(f"{sets.sum() / count:.2f} labels a set")
    if answers.labels is not None and (known := np.flatnonzero(answers.labels != UNKNOWN)).size:
        truth = answers.labels[known]
        accuracy = (prediction.labels[known] == truth).mean()
        covered = "" if sets is None else f", coverage {sets[known, truth].mean():.4f},"
        say(f"accuracy {accuracy:.4f}{covered} on the {len(known):,} bags with a true label")


def _score_by_folder(answers: Answers, classes: Sequence[str]) -> None:
    """An image in a folder that is named after a class has that class as its label."""
    named = (next((part for part in path.split("/")[:-1] if part in classes), None) for path in answers.ids)
    pairs = zip(named, answers.prediction.labels, strict=True)
    if hits := [name == classes[label] for name, label in pairs if name is not None]:
        say(
            f"accuracy {sum(hits) / len(hits):.4f} on the {len(hits):,} images in folders named after a class"
        )


def main() -> None:
    run_command(infer)
