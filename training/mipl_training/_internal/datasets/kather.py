"""`kather-kmeans` and its siblings: colorectal tiles (Kather et al., 2016; CC BY 4.0), simulated candidates."""

import hashlib
import os
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import InputError, file_sha256, say
from mipl_runtime._internal.imaging import Generator, KMeansSeg, Row, Sbn, Sift
from mipl_runtime._internal.io import find_images, read_bags
from mipl_runtime._internal.sheets import ReadOptions
from mipl_training._internal.datasets.candidates import simulate_candidates
from mipl_training._internal.datasets.dataset import Dataset, data_folder
from mipl_training._internal.datasets.download import extracted, fetch_archive
from mipl_training._internal.datasets.folders import annotate_images, image_bags

_BASE_ADDRESS = "https://zenodo.org/record/53169/files/"
_ARCHIVE = "Kather_texture_2016_image_tiles_5000.zip"
_SHA256 = "936d0b95ae0f04f1f7b18a2b7e8c55776c3e887d102f645bcee752d1a6626a32"
_SLIDE = re.compile(r"CRC-Prim-HE-\d+")  # in a tile's name
_EMPTY_CLASS = "08_EMPTY"
_FALSE_LABELS = 1.08  # as in CRC-MIPL, whose sets hold 2.08 labels on average

KATHER_SETS: dict[str, Generator] = {
    f"kather-{generator.name}": generator for generator in (Row(), Sbn(), KMeansSeg(), Sift())
}


def kather_status(name: str) -> str | None:
    """What is at hand in the data folder, if anything."""
    archive = data_folder() / _ARCHIVE
    if _cache_path(name, _SHA256).is_file():
        return "ready"
    if not archive.is_file():
        return None
    return "archive" if file_sha256(archive) == _SHA256 else "another archive"


def open_kather(name: str) -> Dataset:
    """The bags are built on first use, and kept in the data folder."""
    cache = _cache_path(name, _SHA256)
    if not cache.is_file():
        archive = fetch_archive(_BASE_ADDRESS, _ARCHIVE, _SHA256)
        digest = file_sha256(archive)
        cache = _cache_path(name, digest)
        if not cache.is_file():
            _build(archive, KATHER_SETS[name]).save(cache)
        if digest != _SHA256:
            warnings.warn(
                f"{archive} is not the Kather 2016 archive (its SHA-256 starts {digest[:12]}, not {_SHA256[:12]}), "
                f"so these bags are not the full {name}, and their results do not compare with it",
                stacklevel=1,
            )
    say(f"the candidate sets of {name} are simulated")
    return Dataset(name, _grouped_by_slide(read_bags(cache)), unit="slide")


def _grouped_by_slide(bags: Bags) -> Bags:
    """The tiles come from ten slides, and those of one slide are much alike."""
    slides = [found[0] for tile in bags.ids.tolist() if (found := _SLIDE.search(tile))]
    return replace(bags, groups=np.array(slides)) if len(slides) == len(bags) else bags


def _cache_path(name: str, archive_sha256: str) -> Path:
    """Named after what went into it, so that bags of another archive or other settings never stand in."""
    key = hashlib.sha256(
        f"{archive_sha256} {KATHER_SETS[name].to_json()} {_FALSE_LABELS}".encode()
    ).hexdigest()
    return data_folder() / f"{name}-{key[:12]}.npz"


def _build(archive: Path, generator: Generator) -> Bags:
    say(f"building bags from {archive} with the {generator.name} generator")
    with extracted(archive) as content:
        folder = content / os.path.commonpath([Path(image).parent for image in find_images(content)])
        sheet = annotate_images(
            folder, ReadOptions(), exclude=[_EMPTY_CLASS] if (folder / _EMPTY_CLASS).is_dir() else []
        )
        if not sheet.gives_candidates:
            raise InputError(f"{archive}: has no class folders: delete it and retry")
        rows = image_bags(folder, sheet, Row())
        bags = rows if generator == Row() else image_bags(folder, sheet, generator)
    # Always from the Row bags, so that a tile has the same candidates in all four sets, as in CRC-MIPL.
    return replace(bags, candidates=simulate_candidates(rows, "confusion", _FALSE_LABELS, seed=0).candidates)
