"""One slide to one feature file, in the layout that TRIDENT writes."""

import hashlib
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mipl_runtime._internal.bags import MICRONS_AT_1X, open_hdf5
from mipl_runtime._internal.base import (
    MAX_BAG_SIZE,
    Floats,
    Indices,
    InputError,
    check_replaceable,
    make_folder,
    map_ahead,
    naming,
    open_file,
    printable,
    remove_drafts,
    replacing,
)
from mipl_runtime._internal.imaging.encoders import Encoder
from mipl_runtime._internal.imaging.settings import Tiling
from mipl_runtime._internal.imaging.slides import Scan, SlideError, open_scan
from mipl_runtime._internal.imaging.tissue import Tissue, find_tissue

THUMBNAILS = "thumbnails"
_THUMBNAIL_MARK = b"promipl thumbnail"
_MOST_ENLARGEMENT = 2  # beyond it tiles are blurred, and a model that saw sharp ones is confidently wrong
_SAMPLED_BYTES = 1 << 20  # at each end of a slide's file, by which it is known again


class SlideJob(NamedTuple):
    path: Path
    name: str  # of its files in `folder`, with no suffix
    folder: Path
    pixel_microns: float

    @property
    def features(self) -> Path:
        return self.folder / f"{self.name}.h5"

    @property
    def thumbnail(self) -> Path:
        return self.folder / THUMBNAILS / f"{self.name}.jpg"

    def check_replaceable(self) -> None:
        if self.features.exists():
            check_replaceable(
                self.features, "a feature file", lambda _: stored_tiling(self.features) is not None
            )
            if self._stored("place_sha256") not in (None, self.place()) and not self.is_done():
                raise InputError(
                    f"{self.features}: has the features of another slide of that name than {self.path}, and would "
                    "be lost: rename the slide, give another folder, or delete that file"
                )
        if self.thumbnail.exists():
            check_replaceable(self.thumbnail, "a thumbnail", lambda file: _THUMBNAIL_MARK in file.read(256))

    def is_done(self) -> bool:
        """Whether its feature file came from this very slide, at this pixel size."""
        return self._stored("slide_sha256") == self.fingerprint()

    def _stored(self, name: str) -> object:
        if not self.features.is_file() or not self.features.stat().st_size:
            return None
        with open_hdf5(self.features) as file:
            return file.attrs.get(name)

    def place(self) -> str:
        """It tells a slide that was scanned again from one of the same name in another folder."""
        return hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()

    def fingerprint(self) -> str:
        """A slide has gigabytes, and its time changes when it is copied. Its directories lie at its ends."""
        with open_file(self.path) as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(_SAMPLED_BYTES)
            file.seek(max(0, size - _SAMPLED_BYTES))
            return hashlib.sha256(
                f"{size} {self.pixel_microns:.6g}".encode() + start + file.read()
            ).hexdigest()


def stored_tiling(path: Path) -> str | None:
    """The settings in a feature file that we wrote. None for any other file."""
    with suppress(OSError), open_hdf5(path) as file:
        return str(file.attrs["generator"]) if {"generator", "slide_sha256"} <= file.attrs.keys() else None
    return None


def survey_slide(job: SlideJob, tiling: Tiling) -> Tissue:
    """The first half of the work, which needs no encoder. It writes the thumbnail, even of an empty slide."""
    side = round(tiling.tile_microns / job.pixel_microns)
    if side * _MOST_ENLARGEMENT < tiling.tile_pixels:
        finest = _MOST_ENLARGEMENT * tiling.tile_microns / tiling.tile_pixels
        raise SlideError(
            f"{job.path} has pixels of {job.pixel_microns:.3g} micrometres, too coarse for tiles of "
            f"{tiling.tile_microns:g} micrometres and {tiling.tile_pixels} pixels: give a scan of {finest:.3g} or "
            "finer, or extract and train with a larger --tile-microns"
        )
    with open_scan(job.path, read_once=True) as scan:
        tissue = find_tissue(scan, side)
    make_folder(job.thumbnail.parent)
    with replacing(job.thumbnail) as file:
        tissue.thumbnail.save(file, "JPEG", quality=85, comment=_THUMBNAIL_MARK)
    if not len(tissue.coords):
        raise SlideError(f"{job.path} has no tile of tissue: see {job.thumbnail}")
    if len(tissue.coords) > MAX_BAG_SIZE:
        raise SlideError(f"{job.path} has more than {MAX_BAG_SIZE:,} tiles of tissue: raise --tile-microns")
    return tissue


def encode_slide(
    job: SlideJob, tissue: Tissue, tiling: Tiling, encoder: Encoder, advance: Callable[[int], object] = int
) -> None:
    """Threads each read a batch and encode it, and the features go straight to disk. `advance` is told of each."""
    import h5py

    count, step = len(tissue.coords), encoder.batch_size
    make_folder(job.features.parent)
    remove_drafts(job.features)
    with open_scan(job.path) as scan, replacing(job.features) as draft, h5py.File(draft, "w") as file:

        def encode(corners: Indices) -> Floats:
            shape = (tiling.tile_pixels, tiling.tile_pixels)
            tiles = np.stack([np.asarray(scan.read(corner, (tissue.side,) * 2, shape)) for corner in corners])
            with naming(job.path):
                return encoder(tiles)

        starts = range(0, count, step)
        batches = map_ahead(
            encode, (tissue.coords[start : start + step] for start in starts), encoder.threads
        )
        with closing(batches):  # its threads must end before the slide is closed
            for start, batch in zip(starts, batches, strict=True):
                if start == 0:
                    features = file.create_dataset("features", (count, batch.shape[1]), np.float32)
                features[start : start + step] = batch
                advance(len(batch))
        features.attrs.update(encoder=tiling.encoder, name=printable(job.name))
        file.create_dataset("coords", data=tissue.coords).attrs.update(
            _geometry(job, scan, tissue.side, tiling)
        )
        file.attrs.update(
            generator=tiling.to_json(), slide_sha256=job.fingerprint(), place_sha256=job.place()
        )


def _geometry(job: SlideJob, scan: Scan, side: int, tiling: Tiling) -> dict[str, Any]:
    """TRIDENT's attributes, whose magnifications are nominal, and then our own."""
    return {
        "name": printable(job.name),
        "patch_size": tiling.tile_pixels,
        "patch_size_level0": side,
        "level0_magnification": MICRONS_AT_1X / job.pixel_microns,
        "target_magnification": MICRONS_AT_1X * tiling.tile_pixels / tiling.tile_microns,
        "overlap": 0,
        "level0_width": scan.size[0],
        "level0_height": scan.size[1],
        "tile_microns": tiling.tile_microns,
        "level0_mpp": job.pixel_microns,
        "level0_bounds": (*scan.origin, *scan.extent),
    }
