"""`mipl-infer`."""

import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from mipl_runtime._internal import results
from mipl_runtime._internal.answers import Answers, answer
from mipl_runtime._internal.arrays import Indices, Texts
from mipl_runtime._internal.backends.selection import BackendName, DeviceName
from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.classifier import Classifier
from mipl_runtime._internal.console import Version, run_command, say
from mipl_runtime._internal.errors import InputError, naming
from mipl_runtime._internal.heat_maps import HeatMaps
from mipl_runtime._internal.model_file import file_sha256
from mipl_runtime._internal.options import DATA_HELP, report_skipped, with_reading
from mipl_runtime._internal.provenance import check_provenance
from mipl_runtime._internal.readers import read_bags
from mipl_runtime._internal.readers.images import holds_images, read_images


@with_reading
def infer(
    data: Annotated[Path, typer.Argument(metavar="BAGS", help=f"{DATA_HELP} Or images.")],
    model: Annotated[Path, typer.Option(envvar="MIPL_MODEL", help="From mipl-export.")] = Path("model.onnx"),
    backend: Annotated[
        BackendName, typer.Option(help="auto takes the fastest that covers the model.")
    ] = "auto",
    device: Annotated[DeviceName, typer.Option(help="auto takes the faster for this much work.")] = "auto",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv, .jsonl, .parquet or .npz file.")
    ] = None,
    max_instances: Annotated[
        int | None, typer.Option(min=1, help="Instances in flight; bounds memory.")
    ] = None,
    coverage: Annotated[
        float | None, typer.Option(help="Add label sets that hold the truth this often.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add top instances, and draw heat maps.")
    ] = False,
    heat_maps: Annotated[Path, typer.Option(help="The folder for --explain's pictures.")] = Path("heat-maps"),
    version: Version = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Classify bags. A terminal gets a short table, and a pipe gets CSV.

    Example: mipl-infer bags.npz -o results.csv
    """
    if output is not None:
        results.check_output(output, [data, reading.get("labels")])
    classifier = _load(model, backend=backend, device=device, max_instances=max_instances)
    classes, skip_bad = classifier.classes, "skip_bad" in reading
    if coverage is not None:
        with naming(model):
            classifier.label_sets(np.zeros((0, len(classes))), coverage)  # refuse now, not after the work
    images = holds_images(data)
    bags = (
        _read_images(data, classifier, model, device, reading)
        if images
        else read_bags(data, classes=classes, **reading)
    )

    maps = HeatMaps(heat_maps)
    with naming(data):
        check_provenance(bags, bags.generator if images else classifier.generator, classifier.extractor)
        start = time.perf_counter()
        answers = answer(classifier.predict, bags, explain=maps.draw if explain else None, skip_bad=skip_bad)
        seconds = time.perf_counter() - start
    sets = None if coverage is None else classifier.label_sets(answers.prediction.probabilities, coverage)
    columns = answers.columns(classes, sets, errors=skip_bad)

    if output is not None:
        results.write_results(output, columns, classes)
    elif sys.stdout.isatty():
        print(results.table(columns, classes))
    else:
        results.write_csv(sys.stdout.buffer, columns, classes)
    sys.stdout.flush()
    _summarise(answers, classifier.precision, seconds, sets)
    if images and answers.bags.labels is None:
        _score_by_folder(answers.bags.ids, classes, answers.prediction.labels)
    if explain:
        say(
            f"wrote {len(maps):,} heat maps to {heat_maps}"
            if maps
            else "no heat maps: these bags have no coords"
        )


def _load(model: Path, **options: Any) -> Classifier:
    if not model.exists():
        raise InputError(f"{model}: no such model: make it with `mipl-export model.pt`, or give --model")
    classifier = Classifier.load(model, **options)
    checkpoint = model.with_suffix(".pt")
    if checkpoint.is_file() and file_sha256(checkpoint) != classifier.checkpoint_sha256:
        warnings.warn(
            f"{model} was not exported from the present {checkpoint}: run mipl-export again", stacklevel=1
        )
    return classifier


def _summarise(answers: Answers, precision: str, seconds: float, sets: Any) -> None:
    bags, prediction = answers.bags, answers.prediction
    report_skipped(bags)
    if precision == "fp16" and prediction.device == "cpu":
        precision = "an fp16 model, which a CPU computes in fp32"
    done = "classified and explained" if answers.top else "classified"
    pace = f"{seconds * 1e3:,.1f} ms ({seconds * 1e6 / len(bags):,.1f} microseconds a bag)"
    say(f"{done} {len(bags):,} bags in {pace} with {prediction.backend} on {prediction.device}, {precision}")
    if sets is not None:
        say(f"{sets.sum() / len(bags):.2f} labels a set")
    if bags.labels is not None and (known := np.flatnonzero(bags.labels != UNKNOWN)).size:
        truth = bags.labels[known]
        accuracy = (prediction.labels[known] == truth).mean()
        covered = "" if sets is None else f", coverage {sets[known, truth].mean():.4f},"
        say(f"accuracy {accuracy:.4f}{covered} on the {len(known):,} bags with a true label")


def _read_images(
    data: Path, classifier: Classifier, model: Path, device: str, reading: dict[str, Any]
) -> Bags:
    from mipl_runtime._internal.generators.settings import parse_generator

    with naming(model):
        if classifier.generator is None:
            raise InputError("takes bag files only: its bags did not come from images by `mipl-data build`")
        generator = parse_generator(classifier.generator)
    if other := reading.keys() - {"labels", "skip_bad"}:
        raise InputError(f"--{min(other).replace('_', '-')} does not apply to images")
    bags = read_images(data, generator, device=device, skip_bad="skip_bad" in reading)
    if "labels" not in reading:
        return bags
    from mipl_runtime._internal.readers.sheet import apply_sheet

    return apply_sheet(bags, reading["labels"], classifier.classes)


def _score_by_folder(ids: Texts, classes: Sequence[str], predicted: Indices) -> None:
    """An image in a folder that is named after a class has that class as its label."""
    named = (next((part for part in path.split("/")[:-1] if part in classes), None) for path in ids)
    hits = [name == classes[label] for name, label in zip(named, predicted, strict=True) if name is not None]
    if hits:
        say(
            f"accuracy {sum(hits) / len(hits):.4f} on the {len(hits):,} images in folders named after a class"
        )


def main() -> None:
    run_command(infer)
