"""The options by which a command names a model and how to run it, and the opening of that model."""

import shlex
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from mipl_runtime._internal.backends import BackendName, Classifier, DeviceName
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import FLAT_SUFFIX, file_sha256

Model = Annotated[Path, typer.Option(envvar="MIPL_MODEL", help="From mipl-export.")]
Backend = Annotated[BackendName, typer.Option(help="auto takes the fastest that covers the model.")]
Device = Annotated[DeviceName, typer.Option(help="auto takes the faster for this much work.")]
MaxInstances = Annotated[int | None, typer.Option(min=1, help="Instances in flight; bounds memory.")]


def load_classifier(model: Path, **options: Any) -> Classifier:
    if not model.exists():
        export = _export_command(Path("model.pt"), model)
        raise InputError(f"{model}: no such model: make it with `{export}`, or give --model")
    classifier = Classifier.load(model, **options)
    checkpoint = model.with_suffix(".pt")
    with suppress(InputError):  # a server's account need not be able to read the checkpoint
        if checkpoint.is_file() and file_sha256(checkpoint) != classifier.checkpoint_sha256:
            export = _export_command(checkpoint, model, classifier.precision)
            warnings.warn(
                f"{model} was not exported from the present {checkpoint}: run `{export}`", stacklevel=1
            )
    return classifier


def _export_command(checkpoint: Path, model: Path, precision: str = "fp32") -> str:
    words = ["mipl-export", str(checkpoint)]
    if model != Path("model.onnx") and model.suffix.lower() in (".onnx", FLAT_SUFFIX):
        words += ["-o", str(model)]
    if precision != "fp32":
        words += ["--precision", precision]
    return shlex.join(words)
