"""`mipl-data extract`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from mipl_runtime._internal.backends import DeviceName
from mipl_runtime._internal.base import InputError, counted, say
from mipl_runtime._internal.cli import Argument, Option, SlideMpp

_MOST_NAMED = 20


def extract(
    slides: Annotated[
        list[Path],
        Argument(metavar="SLIDES", help="A folder of whole slides, at any depth, or the slides' files."),
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="This folder gets an .h5 file of features for each slide, and thumbnails. Slides that it already has "
            "are not done again.",
            panel="Output",
        ),
    ] = Path("features"),
    tile_microns: Annotated[
        float | None,
        Option(
            metavar="F",
            min=4,
            max=100_000,
            help="Each tile covers a square of tissue this many micrometres wide. Default: 128, which is 256 pixels at "
            "20x, or the size that an exported encoder records.",
            panel="Slides",
        ),
    ] = None,
    tile_pixels: Annotated[
        int | None,
        Option(
            metavar="N",
            min=16,
            max=2048,
            help="Each tile is scaled to this many pixels a side. Default: the size that the encoder was trained at.",
            panel="Slides",
        ),
    ] = None,
    slide_mpp: SlideMpp = None,
    encoder: Annotated[
        str,
        Option(
            metavar="NAME",
            help="This network turns each tile into features: a timm name, hf-hub:OWNER/NAME, an .onnx file, or one of "
            "uni_v1, uni_v2, virchow, virchow2, gigapath, hoptimus0, hoptimus1 and h0_mini.",
            panel="Encoder",
        ),
    ] = "resnet18.a1_in1k",
    weights: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The encoder takes your own weights from this .safetensors or PyTorch file, with or without a head. "
            "Default: $MIPL_TIMM_WEIGHTS, or else the published weights.",
            panel="Encoder",
        ),
    ] = None,
    mean: Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="This is subtracted from pixels that run from 0 to 1. Default: the encoder's own, or ImageNet's for "
            "an .onnx file.",
            panel="Encoder",
        ),
    ] = None,
    std: Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="Pixels are then divided by this. Default: the encoder's own, or ImageNet's for an .onnx file.",
            panel="Encoder",
        ),
    ] = None,
    device: Annotated[
        DeviceName,
        Option(
            help="The encoder runs here. With auto, a GPU is used if it gives the CPU's results.",
            panel="Backend",
        ),
    ] = "auto",
    precision: Annotated[
        Literal["fp32", "fp16"],
        Option(
            help="On a GPU, PyTorch runs the encoder in this precision. A CPU always uses fp32.",
            panel="Backend",
        ),
    ] = "fp32",
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS|local",
            help="The slides are shared out on this Ray cluster. Default: this process does them all.",
            panel="Backend",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="With --ray, this many slides are at work at once. Default: one for each GPU, or else each node.",
            panel="Backend",
        ),
    ] = None,
    skip_bad: Annotated[
        bool,
        Option(
            help="The exit code is 0 even if some slides are bad. Either way, they are named and the others "
            "are done. Default: off.",
            panel="Output",
        ),
    ] = False,
) -> None:
    """Find the tissue in whole slides, cut it into tiles, and write each slide's features.

    Example: mipl-data extract slides/ -o features/
    """
    from mipl_runtime._internal.backends import EncoderGraph, open_named_encoder
    from mipl_runtime._internal.imaging import (
        EncoderSource,
        Tiling,
        remember_origin,
        weights_from_environment,
    )
    from mipl_runtime._internal.inference import Extractor, extract_slides, list_slides

    if workers is not None and ray is None:
        raise InputError("--workers goes with --ray")
    source = EncoderSource(encoder, weights, tile_pixels, _colour("--mean", mean), _colour("--std", std))
    if not source.is_onnx:
        source = source._replace(weights=weights or weights_from_environment())
    elif weights is not None:
        raise InputError(f"{encoder}: holds its own weights: leave out --weights")
    elif tile_microns is None:
        tile_microns = EncoderGraph(Path(encoder)).record.get("tile_microns")
    open_encoder = partial(open_named_encoder, source, precision)
    extractor = Extractor(open_encoder, tile_microns or Tiling.tile_microns, device, slide_mpp, ray, workers)
    found = list_slides(slides, output)
    result = extract_slides(found, output, extractor, keep_going=len(found) > 1)

    if result.files and result.tiling is not None:
        remember_origin(result.tiling.weights_sha256, source)
        done = counted(len(result.files), "slide")
        say(f"{output} has the features of {done}: check their tiles in {output / 'thumbnails'}")
    for reason in list(result.failures.values())[:_MOST_NAMED]:
        say(f"left out: {reason}")
    if len(result.failures) > _MOST_NAMED:
        say(f"also left out: {', '.join(list(result.failures)[_MOST_NAMED:])}")
    if result.failures and not (skip_bad and result.files):
        raise InputError(
            f"there are no features of {len(result.failures):,} of {counted(len(found), 'slide')}"
        )


def _colour(option: str, text: str | None) -> str | None:
    from mipl_runtime._internal.imaging import colour_text

    if text is None:
        return None
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) != 3 or not all(0 <= value <= 1 and (value or option == "--mean") for value in values):
        raise InputError(
            f"{option} must be three numbers between 0 and 1, such as 0.5,0.5,0.5, and not {text!r}"
        )
    return colour_text(values)
