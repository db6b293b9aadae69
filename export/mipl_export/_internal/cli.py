"""`mipl-export`."""

from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime._internal.base import InputError, open_input
from mipl_runtime._internal.cli import Version, run_command
from mipl_runtime._internal.model import Precision


def export(
    checkpoint: Annotated[Path, typer.Argument(help="The model.pt that mipl-train wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The engine goes beside it.")] = Path(
        "model.onnx"
    ),
    precision: Annotated[Precision, typer.Option(help="Of the encoder; scores and sums stay fp32.")] = "fp32",
    tensorrt: Annotated[
        bool | None, typer.Option(help="Require an engine, or skip it. By default one is built if it can be.")
    ] = None,
    version: Version = False,
) -> None:
    """Export a checkpoint to ONNX and TensorRT, and check the result against PyTorch.

    Example: mipl-export model.pt --precision fp16
    """
    open_input(checkpoint).close()
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx")
    if output.resolve() == checkpoint.resolve():
        raise InputError(f"{checkpoint}: is named like an exported model: give the checkpoint, model.pt")
    from mipl_export._internal import export as exporter  # imports torch, which takes seconds

    exporter.export(checkpoint, output, precision, tensorrt)


def main() -> None:
    run_command(export)
