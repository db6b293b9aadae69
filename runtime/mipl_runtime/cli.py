"""`mipl-infer`."""

import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime import results
from mipl_runtime.arrays import Indices, Texts
from mipl_runtime.backends.selection import BackendName, DeviceName
from mipl_runtime.bags import Bags, naming_bags
from mipl_runtime.classifier import Classifier
from mipl_runtime.console import Version, run_command, say
from mipl_runtime.errors import InputError, naming
from mipl_runtime.files import replacing
from mipl_runtime.model_file import file_sha256
from mipl_runtime.readers import read_bags
from mipl_runtime.readers.images import holds_images, read_images


def infer(
    data: Annotated[
        Path,
        typer.Argument(metavar="BAGS", help="A bag file (.npz or .mat), an image, or a folder of images."),
    ],
    model: Annotated[Path, typer.Option(envvar="MIPL_MODEL", help="From mipl-export.")] = Path("model.onnx"),
    backend: Annotated[
        BackendName, typer.Option(help="auto takes the fastest that covers the model.")
    ] = "auto",
    device: Annotated[DeviceName, typer.Option(help="auto takes the faster for this much work.")] = "auto",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write CSV to this file.")] = None,
    max_instances: Annotated[
        int | None, typer.Option(min=1, help="Instances in flight; bounds memory.")
    ] = None,
    version: Version = False,
) -> None:
    """Classify bags. A terminal gets a short table, and a pipe gets CSV.

    Example: mipl-infer bags.npz -o results.csv
    """
    if output is not None and output.suffix.lower() not in (".csv", ""):
        raise InputError(f"{output}: results are written as CSV, so name the file .csv")
    if not model.exists():
        raise InputError(f"{model}: no such model: make it with `mipl-export model.pt`, or give --model")
    classifier = Classifier.load(model, backend=backend, device=device, max_instances=max_instances)
    checkpoint = model.with_suffix(".pt")
    if checkpoint.is_file() and file_sha256(checkpoint) != classifier.checkpoint_sha256:
        warnings.warn(
            f"{model} was not exported from the present {checkpoint}: run mipl-export again", stacklevel=1
        )
    bags = (
        _read_images(data, classifier, model, device) if holds_images(data) else _read_file(data, classifier)
    )

    with naming(data), naming_bags(bags.ids):
        start = time.perf_counter()
        prediction = classifier.predict(bags.instances, bags.offsets)
        seconds = time.perf_counter() - start
        labels = bags.with_classes(classifier.classes).labels

    if output is not None:
        with replacing(output) as file:
            file.writelines(results.csv_chunks(bags.ids, classifier.classes, prediction))
    elif sys.stdout.isatty():
        print(results.table(bags.ids, classifier.classes, prediction))
    else:
        sys.stdout.buffer.writelines(results.csv_chunks(bags.ids, classifier.classes, prediction))
    sys.stdout.flush()
    widened = classifier.precision == "fp16" and prediction.device == "cpu"
    precision = "fp16 weights, which a CPU computes with in fp32" if widened else classifier.precision
    say(
        f"classified {len(bags):,} bags in {seconds * 1e3:.3g} ms ({seconds * 1e6 / len(bags):.3g} microseconds a bag) "
        f"with {prediction.backend} on {prediction.device}, {precision}"
    )
    if labels is not None:
        say(f"accuracy {(prediction.labels == labels).mean():.4f} against the labels in {data}")
    elif data.is_dir():
        _score_by_folder(bags.ids, classifier.classes, prediction.labels)


def _read_file(data: Path, classifier: Classifier) -> Bags:
    bags = read_bags(data)
    if bags.generator != classifier.generator:
        from mipl_runtime.generators import check_same_generator

        with naming(data):
            check_same_generator(bags.generator, classifier.generator)
    return bags


def _read_images(data: Path, classifier: Classifier, model: Path, device: str) -> Bags:
    from mipl_runtime.generators import parse_generator

    with naming(model):
        if classifier.generator is None:
            raise InputError("takes bag files only: its bags did not come from images by `mipl-data build`")
        generator = parse_generator(classifier.generator)
    return read_images(data, generator, device=device)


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
