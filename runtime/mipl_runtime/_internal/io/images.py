"""Images in, a bag for each out. The generators are imported on use: most runs read bag files."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mipl_runtime._internal.bags import Bags, Skipped
from mipl_runtime._internal.base import InputError, StrPath, needing, offsets_from_sizes
from mipl_runtime._internal.imaging import PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES
from mipl_runtime._internal.io.layouts import walk
from mipl_runtime._internal.io.screening import no_bags
from mipl_runtime._internal.sheets import warn_of

if TYPE_CHECKING:
    from mipl_runtime._internal.imaging import Generator, OpenEncoder

IMAGES = (*PICTURE_SUFFIXES, *TIFF_SUFFIXES)
# Pictures all the same, so leaving them out deserves a word.
UNREAD_IMAGES = (".heic", ".heif", ".avif", ".jxl", ".dng", ".psd", *SLIDE_SUFFIXES)


def find_images(folder: Path, files: Iterable[Path] = ()) -> list[str]:
    """The images among a folder's `files`, by default all, as sorted paths from it with forward slashes."""
    found = sorted(file.relative_to(folder).as_posix() for file in files or walk(folder))
    names = [name for name in found if name.lower().endswith(IMAGES)]
    unread = [name for name in found if name.lower().endswith(UNREAD_IMAGES)]
    slides = [name for name in unread if name.lower().endswith(SLIDE_SUFFIXES)]
    remedy = "run `mipl-data extract` on whole slides" if slides else "save them as PNG, JPEG or TIFF"
    if slides and not names:
        raise InputError(f"{folder}: holds whole slides, such as {slides[0]}: {remedy}")
    warn_of(folder, "files that are left out, since their formats are not read", unread, remedy)
    if not names:
        raise InputError(f"{folder}: holds no images ({', '.join(sorted(IMAGES))})")
    return names


def read_images(
    path: StrPath,
    generator: "Generator | str",
    *,
    names: Sequence[str] | None = None,
    jobs: int | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    encoder: "OpenEncoder | None" = None,
) -> Bags:
    """A bag for the image `path`, or for each one in that folder, with its path from there as its id.

    `generator` may be the JSON text that a model or other bags carry. `names` picks images of the folder.
    `jobs` is the number of processes, by default one a core. `device` is where a timm encoder runs. With
    `skip_bad`, images that cannot be read go into `skipped` instead of raising. With a `Classifier`'s
    `encoder`, a timm generator runs the network that was exported with the model, and needs no torch.
    """
    if not (folder := Path(path)).is_dir():
        folder, names = folder.parent, [folder.name]
    elif names is None:
        names = find_images(folder)
    elif len(names) == 0:
        raise InputError(f"{path}: no images were chosen")
    bags = generate_bags(folder, list(names), generator, jobs, device, skip_bad, encoder)
    if not bags:
        raise InputError(bags.skipped[0].reason)
    return bags


def generate_bags(
    folder: Path,
    names: list[str],
    generator: "Generator | str",
    jobs: int | None,
    device: str,
    skip_bad: bool,
    encoder: "OpenEncoder | None" = None,
) -> Bags:
    """With `skip_bad`, there may be none."""
    from mipl_runtime._internal.imaging import Generator, Tiling, parse_generator

    settings = generator if isinstance(generator, Generator) else parse_generator(generator)
    if isinstance(settings, Tiling):
        raise InputError(
            f"{folder}: these settings are for whole slides: use `mipl-data extract` or `mipl-infer`"
        )
    paths = [folder / name for name in names]
    if missing := [file for file in paths if not file.is_file()]:
        raise InputError(f"{missing[0]}: is missing, or is not a file")
    with needing("images"):
        from mipl_runtime._internal.imaging import generate_from_images

        made, settings = generate_from_images(paths, settings, jobs, device, skip_bad, encoder)
    faults = [(index, bag) for index, bag in enumerate(made) if isinstance(bag, InputError)]
    skipped = tuple(Skipped(index, names[index], str(error)) for index, error in faults)
    valid = [(name, *bag) for name, bag in zip(names, made, strict=True) if not isinstance(bag, InputError)]
    if not valid:
        return no_bags(skipped)
    ids, instances, coords = zip(*valid, strict=True)
    packed = np.concatenate(instances), offsets_from_sizes([len(bag) for bag in instances])
    bags = Bags.from_arrays(*packed, ids=ids, coords=np.concatenate(coords), generator=settings.to_json())
    return replace(bags, skipped=skipped)
