"""The options by which a command names a model and how to run it, and the opening of that model."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from mipl_runtime._internal.backends import BackendName, Classifier, DeviceName
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import file_sha256

Model = Annotated[Path, typer.Option(envvar="MIPL_MODEL", help="From mipl-export.")]
Backend = Annotated[BackendName, typer.Option(help="auto takes the fastest that covers the model.")]
Device = Annotated[DeviceName, typer.Option(help="auto takes the faster for this much work.")]
MaxInstances = Annotated[int | None, typer.Option(min=1, help="Instances in flight; bounds memory.")]


def load_classifier(model: Path, **options: Any) -> Classifier:
    if not model.exists():
        raise InputError(f"{model}: no such model: make it with `mipl-export model.pt`, or give --model")
    classifier = Classifier.load(model, **options)
    checkpoint = model.with_suffix(".pt")
    if checkpoint.is_file() and file_sha256(checkpoint) != classifier.checkpoint_sha256:
        warnings.warn(
            f"{model} was not exported from the present {checkpoint}: run mipl-export again", stacklevel=1
        )
    return classifier
