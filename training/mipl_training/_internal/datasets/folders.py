"""Bags from a folder of images, with what its class folders or a table say about them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Bags, check_spelling
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.generators import Generator
from mipl_runtime._internal.readers import find_images, read_images


class _Annotation(NamedTuple):
    """What is known of one image."""

    image: str  # its path from the folder
    candidates: list[str]
    label: str | None = None
    group: str | None = None


def annotate_images(
    folder: Path, table: Path | None = None, exclude: Sequence[str] = (), group_pattern: str | None = None
) -> list[_Annotation]:
    """From `table`, else by class folder. Images that all lie in `folder` itself get no candidates."""
    images = find_images(folder)
    exclude = [name.rstrip("/") for name in exclude]
    if unknown := set(exclude) - set(map(_class_folder, images)):
        raise InputError(f"{folder}: has no folder of images named {min(unknown)!r} to exclude")
    annotations = (
        [_Annotation(image, []) for image in images] if table is None else _from_sheet(table, images)
    )
    annotations = [entry for entry in annotations if _class_folder(entry.image) not in exclude]
    with naming(folder):
        if not annotations:
            raise InputError("every image is excluded")
        if table is None and any(_class_folder(entry.image) for entry in annotations):
            annotations = _by_class_folder([entry.image for entry in annotations])
    if group_pattern is None:
        return annotations
    if annotations[0].group is not None:
        raise InputError(f"{table}: has a column named group, so --group-pattern does not apply")
    return [entry._replace(group=_group(entry.image, group_pattern)) for entry in annotations]


def image_bags(
    folder: Path,
    annotations: Sequence[_Annotation],
    generator: Generator,
    jobs: int | None = None,
    device: str = "auto",
) -> Bags:
    images, sets, labels, groups = zip(*annotations, strict=True)
    bags = read_images(folder, generator, names=images, jobs=jobs, device=device)
    if groups[0] is not None:
        bags = replace(bags, groups=np.array(groups))
    if not sets[0]:
        return bags
    classes = sorted(set().union(*sets, filter(None, labels)))
    return replace(
        bags,
        classes=np.array(classes),
        candidates=np.array([[name in members for name in classes] for members in sets]),
        labels=np.array([classes.index(label) if label else UNKNOWN for label in labels])
        if any(labels)
        else None,
    )


def _from_sheet(path: Path, images: Sequence[str]) -> list[_Annotation]:
    from mipl_runtime._internal.readers import check_learnable, read_sheet

    entries = read_sheet(path, images)
    with naming(path):
        check_learnable(entries.values())
    return [_Annotation(image, **vars(entry)) for image, entry in entries.items()]


def _class_folder(image: str) -> str:
    return image.partition("/")[0] if "/" in image else ""


def _by_class_folder(images: Sequence[str]) -> list[_Annotation]:
    labels = [_class_folder(image) for image in images]
    if "" in labels:
        raise InputError(f"{images[labels.index('')]} is in no class folder: move it, or give --labels")
    if len(set(labels)) < 2:
        raise InputError(
            f"its only class folder is {labels[0]!r}: give the folder that has one for each class"
        )
    check_spelling(set(labels), "class folders")
    return [_Annotation(image, [label], label) for image, label in zip(images, labels, strict=True)]


def _group(image: str, pattern: str) -> str:
    try:
        match = re.search(pattern, image)
    except re.error as error:
        raise InputError(f"--group-pattern is not a regular expression ({error})") from None
    if match is None:
        raise InputError(f"--group-pattern does not match {image}")
    if not (group := match[1 if match.re.groups else 0]):
        raise InputError(f"--group-pattern, or its first bracket, finds no text in {image}")
    return group
