"""The options by which a command names a model and how to run it, and the opening of that model."""

import os
import shlex
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from mipl_runtime._internal.backends import BackendName, Classifier, DeviceName
from mipl_runtime._internal.base import InputError, file_sha256
from mipl_runtime._internal.cli.parameters import Option
from mipl_runtime._internal.model import FLAT_SUFFIX

MODEL_HELP = "The model.onnx or model.mipl that mipl-export wrote. Default: $MIPL_MODEL, or else model.onnx."
Model = Annotated[Path | None, Option(help=MODEL_HELP, panel="Model")]
Backend = Annotated[
    BackendName,
    Option(
        help="What runs the model; auto takes the fastest that covers it and passes its self-test.",
        panel="Backend",
    ),
]
Device = Annotated[
    DeviceName,
    Option(
        help="Where the model runs; auto sends each call to whichever is faster for its size.",
        panel="Backend",
    ),
]
MaxInstances = Annotated[
    int | None,
    Option(
        min=1,
        help="The most instances that are worked on at once, which bounds memory. "
        "Default: as many as fill 64 MiB on a CPU, or 1 GiB on a GPU.",
        panel="Backend",
    ),
]


def default_model() -> Path:
    return Path(os.environ.get("MIPL_MODEL") or "model.onnx")


def load_classifier(model: Path, *, named: bool = True, **options: Any) -> Classifier:
    """A model that is older than the checkpoint beside it is refused, unless the user has `named` it."""
    if not model.exists():
        export = _export_command(Path("model.pt"), model)
        raise InputError(f"{model}: no such model: make it with `{export}`, or give --model")
    classifier = Classifier.load(model, **options)
    checkpoint = model.with_suffix(".pt")
    if _is_of_another(checkpoint, classifier):
        export = _export_command(checkpoint, model, classifier.precision)
        stale = f"{model} was not exported from the present {checkpoint}: run `{export}`"
        if not named and checkpoint.stat().st_mtime >= model.stat().st_mtime:
            raise InputError(f"{stale}, or give --model {shlex.quote(str(model))} to use the older model")
        warnings.warn(stale, stacklevel=1)
    return classifier


def _is_of_another(checkpoint: Path, classifier: Classifier) -> bool:
    with suppress(InputError):  # a server's account need not be able to read the checkpoint
        return checkpoint.is_file() and file_sha256(checkpoint) != classifier.checkpoint_sha256
    return False


def _export_command(checkpoint: Path, model: Path, precision: str = "fp32") -> str:
    words = ["mipl-export", str(checkpoint)]
    if model != Path("model.onnx") and model.suffix.lower() in (".onnx", FLAT_SUFFIX):
        words += ["-o", str(model)]
    if precision != "fp32":
        words += ["--precision", precision]
    return shlex.join(words)
