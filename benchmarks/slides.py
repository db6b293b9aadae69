"""`mipl-data extract`: its tiles a second beside its encoder alone and a PyTorch loop, and its peak memory.

The slides are drawn, and stored as JPEG tiles in a pyramid, as scanners store them. The encoder is ResNet-18 with
random weights, which take as long as trained ones.
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import h5py
import numpy as np
import openslide
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from benchmarks.timing import markdown
from mipl_ext import _cpu
from mipl_runtime._internal.backends import open_named_encoder
from mipl_runtime._internal.base import map_ahead
from mipl_runtime._internal.imaging import EncoderSource, SlideJob, Tiling, load_network
from mipl_runtime._internal.inference import extract_here

_ENCODER, _PIXELS = "resnet18", 224
_SIDE, _MICRONS, _STORED = 256, 0.5, 240  # a tile in the slide, its pixels, and the slide's own JPEG tiles
_TIMED_TILES = {"cpu": (16, 12), "cuda": (80, 50)}
_MEMORY_TILES = ((20, 15), (60, 50))
_MEMORY_PIXELS = 32  # so that thousands of tiles take seconds
_ROUNDS = 3
_EXTRACT = "from mipl_training._internal.cli.data import main; main()"
_BASELINE = "PyTorch DataLoader: OpenSlide, Pillow, eager fp32, batches of 32"


def _write_slide(path: Path, columns: int, rows: int) -> Path:
    """All tissue: pink noise with the grain of nuclei."""
    random = np.random.default_rng(0)
    grain = Image.fromarray(
        (random.integers(-70, 50, (60, 60, 1)) + np.array([200, 130, 190])).astype(np.uint8)
    )
    grain.resize((_STORED, _STORED), Image.Resampling.BICUBIC).save(
        tile := io.BytesIO(), "JPEG", quality=80, subsampling=0
    )
    with tifffile.TiffWriter(path) as file:
        for shrink in (1, 4, 16):
            height, width = rows * _SIDE // shrink, columns * _SIDE // shrink
            file.write(
                iter([tile.getvalue()] * (-(-height // _STORED) * -(-width // _STORED))),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(_STORED, _STORED),
                compression="zlib",
                photometric="ycbcr",
                subfiletype=int(shrink > 1),
                resolution=(1e4 / _MICRONS / shrink,) * 2,
                resolutionunit="CENTIMETER",
            )
    with tifffile.TiffFile(path, mode="r+") as written:  # tifffile names JPEG only with a codec of its own
        for page in written.pages:
            page.aspage().tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
    return path


class _Tiles(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, path: Path, coords: list[list[int]], tiling: Tiling) -> None:
        self._path, self._coords, self._slide = path, coords, None
        self._mean, self._std = (
            torch.tensor([*map(float, text.split(","))]) for text in (tiling.mean, tiling.std)
        )

    def __len__(self) -> int:
        return len(self._coords)

    def __getitem__(self, index: int) -> torch.Tensor:
        slide = self._slide = self._slide or openslide.OpenSlide(self._path)
        tile = slide.read_region(self._coords[index], 0, (_SIDE, _SIDE)).convert("RGB")
        pixels = torch.tensor(np.asarray(tile.resize((_PIXELS, _PIXELS), Image.Resampling.BILINEAR)))
        return ((pixels / 255 - self._mean) / self._std).permute(2, 0, 1).contiguous()


def _rates(folder: Path, network: Any, weights: Path, device: str) -> dict[str, float]:
    """Each contender has its encoder loaded. Only `extract` also finds the tissue and writes files."""
    job = SlideJob(_write_slide(folder / "timed.tiff", *_TIMED_TILES[device]), "timed", folder, _MICRONS)
    encoder = open_named_encoder(EncoderSource(_ENCODER, weights), "fp32", device)
    tiling = Tiling(tile_microns=_SIDE * _MICRONS, **encoder.identity._asdict())
    list(extract_here([job], tiling, encoder, quiet=True))
    with h5py.File(job.features) as file:
        ours, coords = file["features"][:], file["coords"][:].tolist()
    batch = np.zeros((encoder.batch_size, 3, _PIXELS, _PIXELS), np.float32)
    batches = [batch[: len(coords) - start] for start in range(0, len(coords), len(batch))]
    loader = torch.utils.data.DataLoader(
        _Tiles(job.path, coords, tiling), 32, num_workers=_cpu.available_threads(), persistent_workers=True
    )

    def alone() -> None:
        with closing(map_ahead(encoder.run, batches, encoder.threads)) as results:
            list(results)

    @torch.inference_mode()
    def baseline() -> Any:
        return torch.cat([network(tiles.to(device)) for tiles in loader]).cpu().numpy()

    np.testing.assert_allclose(
        ours, baseline(), atol=1e-2 * np.abs(ours).max()
    )  # on a GPU, PyTorch's default is TF32
    contenders: dict[str, Callable[[], object]] = {
        "mipl-data extract": lambda: list(extract_here([job], tiling, encoder, quiet=True)),
        f"Its encoder alone ({encoder.backend})": alone,
        _BASELINE: baseline,
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: len(coords) / float(np.median(times)) for name, times in seconds.items()}


def _peak_megabytes(slide: Path, encoder: list[object]) -> float:
    """Of the whole command. `getrusage` would count from this process's size, so it reads its own peak."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    output = mkdtemp(dir=slide.parent)
    options = ["-o", output, "--encoder", *encoder, "--tile-pixels", _MEMORY_PIXELS]
    command = [sys.executable, "-c", f"{report}; {_EXTRACT}", "extract", slide, *options, "--device", "cpu"]
    environment = os.environ | {"XDG_CACHE_HOME": output}
    status = subprocess.run(
        [*map(str, command)], env=environment, capture_output=True, text=True, check=True
    ).stdout
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _peaks(folder: Path, weights: Path) -> list[dict[str, Any]]:
    """PyTorch takes several times what the rest does, and would hide its growth. So an ONNX file is measured too."""
    load_network(EncoderSource(_ENCODER, weights, _MEMORY_PIXELS)).write_onnx(
        graph := folder / "encoder.onnx"
    )
    slides = {x * y: _write_slide(folder / f"{x * y}.tiff", x, y) for x, y in _MEMORY_TILES}
    encoders: dict[str, list[object]] = {
        "timm's, with PyTorch": [_ENCODER, "--weights", weights],
        "An ONNX file, with no PyTorch": [graph],
    }
    return [
        {"encoder": name, "tiles": tiles, "peak_megabytes": _peak_megabytes(slide, encoder)}
        for name, encoder in encoders.items()
        for tiles, slide in slides.items()
    ]


def run(device: str) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    network = timm.create_model(_ENCODER, num_classes=0).eval()
    with TemporaryDirectory() as name:
        save_file(network.state_dict(), weights := Path(name, "weights.safetensors"))
        rates = _rates(Path(name), network.to(device), weights, device)
        rows: list[dict[str, Any]] = [
            {"device": device, "contender": contender, "tiles_a_second": rate}
            for contender, rate in rates.items()
        ]
        return rows + (_peaks(Path(name), weights) if device == "cpu" else [])


def format_table(rows: list[dict[str, Any]]) -> str:
    rates, peaks = ([row for row in rows if key in row] for key in ("tiles_a_second", "peak_megabytes"))
    speed = [[f"ResNet-18 on tiles of {_PIXELS} pixels", "Tiles a second", "extract's rate over this one"]]
    for row in rates:
        rate = row["tiles_a_second"]
        speed.append([row["contender"], f"{rate:,.1f}", f"{rates[0]['tiles_a_second'] / rate:.2f}"])
    title = f"ResNet-18 on tiles of {_MEMORY_PIXELS} pixels"
    memory = [[title, "Tiles in the slide", "Peak memory of extract, MB", "Over the smaller slide's"]]
    for row in peaks:
        peak = row["peak_megabytes"]
        first = next(other["peak_megabytes"] for other in peaks if other["encoder"] == row["encoder"])
        memory.append([row["encoder"], f"{row['tiles']:,}", f"{peak:,.0f}", f"{peak / first:.2f}"])
    return "\n\n".join(markdown(table) for table in (speed, memory) if table[1:])


if __name__ == "__main__":
    print(format_table(run("cpu")))
