"""`mipl-export`."""

import re
from pathlib import Path
from typing import Annotated

from mipl_runtime._internal.base import InputError, open_file
from mipl_runtime._internal.cli import Argument, Option, Version, run_command
from mipl_runtime._internal.model import FLAT_SUFFIX, PRECISIONS, Precision


def export(
    checkpoint: Annotated[Path, Argument(help="This is the model.pt that mipl-train wrote.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The model is written to this .onnx file, or to a .mipl file for C. Default: model.onnx. "
            "With --triton it is the model's name there, by default model.",
            panel="Output",
        ),
    ] = None,
    precision: Annotated[
        Precision,
        Option(
            help="The model's large layers compute in this precision: fp16 suits a GPU, and int8 a CPU. Attention "
            "scores stay in fp32, and an encoder of slides or images is never int8.",
            panel="Output",
        ),
    ] = "fp32",
    bags: Annotated[
        Path | None,
        Option(
            help="The exported model's labels are also compared with PyTorch's on these bags of yours, and an int8 or "
            "fp16 model that changes too many is not written. Default: only synthetic bags are used.",
            panel="Output",
        ),
    ] = None,
    tensorrt: Annotated[
        bool | None,
        Option(
            help="With --tensorrt the export fails unless it can build a TensorRT engine, and with "
            "--no-tensorrt it builds none. Default: one is built if it can be.",
            panel="Backend",
        ),
    ] = None,
    triton: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The model, or its next version, is added to this Triton repository. Default: a file is written.",
            panel="Backend",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="This is the encoder that you gave to `mipl-data extract`. Default: it is found by its hash if you "
            "extracted on this machine, or else by its name if it is one of timm's or a built-in one.",
            panel="Encoder of slides or images",
        ),
    ] = None,
    weights: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="This file has the encoder's own weights. Default: it is found as --encoder is, or in "
            "$MIPL_TIMM_WEIGHTS.",
            panel="Encoder of slides or images",
        ),
    ] = None,
    skip_encoder: Annotated[
        bool,
        Option(
            help="No encoder is written, and the model takes features only. Default: it is written beside a .onnx "
            "model, so that mipl-infer takes slides or images with no PyTorch.",
            panel="Encoder of slides or images",
        ),
    ] = False,
    version: Version = False,
) -> None:
    """Export a checkpoint to ONNX and TensorRT, the C library or Triton, and check it against PyTorch.

    Example: mipl-export model.pt --precision int8 --bags bags.npz
    """
    open_file(checkpoint).close()
    with_encoder = (
        not skip_encoder and triton is None and (output is None or output.suffix.lower() != FLAT_SUFFIX)
    )
    if (encoder or weights) and not with_encoder:
        raise InputError("--encoder and --weights go with a .onnx output, and not with --skip-encoder")
    if triton is not None:
        if tensorrt:
            raise InputError(
                "Triton runs the model on our own kernels, and takes no engine: leave out --tensorrt"
            )
        folder = triton / _model_name(output)
        from mipl_export._internal.export import export_to_triton  # imports torch, which takes seconds

        export_to_triton(checkpoint, folder, precision, bags)
        return
    output = output or Path("model.onnx")
    if tensorrt and "cuda" not in PRECISIONS[precision].devices:
        raise InputError(f"an {precision} model runs on a CPU only, so --tensorrt can build no engine for it")
    suffix = output.suffix.lower()
    if suffix not in (".onnx", FLAT_SUFFIX):
        raise InputError(f"{output}: the output's name must end in .onnx or {FLAT_SUFFIX}")
    if tensorrt and suffix == FLAT_SUFFIX:
        raise InputError(f"{output}: has no graph to build an engine from: --tensorrt needs a .onnx output")
    if output.resolve() == checkpoint.resolve():
        raise InputError(f"{checkpoint}: is named like an exported model: give the checkpoint, model.pt")
    from mipl_export._internal import export as exporter  # imports torch, which takes seconds

    if suffix == FLAT_SUFFIX:
        exporter.export_flat(checkpoint, output, precision, bags)
        return
    choice = (encoder, weights) if with_encoder else None
    exporter.export_onnx(checkpoint, output, precision, bags, tensorrt, choice)


def _model_name(output: Path | None) -> str:
    """It becomes a folder's name and a part of a URL."""
    name = str(output or "model")
    if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
        raise InputError(f"{name}: with --triton, --output is the model's name, of letters, digits, - and _")
    return name


def main() -> None:
    run_command(export)
