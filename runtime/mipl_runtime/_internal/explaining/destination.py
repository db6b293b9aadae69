"""The folder that explanations go to. A run writes drafts, which replace all of the earlier run's files at its end."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import quoted
from mipl_runtime._internal.base import InputError, counted, holding, make_folder
from mipl_runtime._internal.explaining.own_files import INSTANCES, OMISSIONS, sort_files
from mipl_runtime._internal.explaining.slide_folder import SlideFolder
from mipl_runtime._internal.predictions import Table, Words, write_csv

_DRAFTS = ".drafts-"
_MOST_REASONS = 10


class Destination(NamedTuple):
    folder: Path
    drafts: Path
    slides: SlideFolder | None
    foreign: frozenset[str]  # as `sort_files` gives them

    @property
    def pictures(self) -> Path:
        """They lie here as they will in `folder`."""
        return self.drafts / "pictures"

    def check_free(self, name: str) -> None:
        if name.casefold() in self.foreign:
            raise InputError(
                f"{self.folder / name}: is not from --explain, and would be lost: move it, or use another folder"
            )

    def give_up(self, error: OSError) -> str:
        """Free the drafts' room, which the results may need. Returns the message."""
        shutil.rmtree(self.drafts, ignore_errors=True)
        return f"{self.folder}: cannot be written: {error.strerror}"


class Omission(NamedTuple):
    bag: str
    slide: str  # if the bag has several
    lacks: str  # such as "heat map"
    reason: str


@dataclass
class Explained:
    """What was written for one piece of the input."""

    rows: Path  # its part of the table of instances, with the header
    header: bytes = b""
    heat_maps: int = 0
    unanchored: int = 0  # GeoJSON files that were written without knowing where the scanned region begins
    omissions: list[Omission] = field(default_factory=list)
    failure: str | None = None  # why the writing stopped. The piece is classified all the same


@contextmanager
def open_destination(
    folder: Path, slides: Path | SlideFolder | None, slide_mpp: float | None = None
) -> Iterator[Destination]:
    """`slides` is a folder to search, or slides that are already found."""
    if isinstance(slides, Path):
        if folder.resolve() == slides.resolve():
            raise InputError(
                f"{folder}: holds the slides, which pictures could replace: give another --heat-maps"
            )
        slides = SlideFolder.search(slides, folder, slide_mpp)
    with holding(folder, option="--heat-maps"):
        for stale in folder.glob(f"{_DRAFTS}{'[0-9a-z_]' * 8}"):  # of a run that was killed
            shutil.rmtree(stale, ignore_errors=True)
        destination = Destination(
            folder, folder / f"{_DRAFTS}{os.urandom(4).hex()}", slides, sort_files(folder)[1]
        )
        destination.check_free(INSTANCES)
        destination.check_free(OMISSIONS)
        try:
            make_folder(destination.drafts)
            yield destination
        finally:
            shutil.rmtree(destination.drafts, ignore_errors=True)


def join_explained(
    destination: Destination, parts: Sequence[Explained], first: Callable[[], object] = lambda: None
) -> None:
    """Put the drafts in place. `first` writes the results, which matter more: it may have the drafts' room."""
    try:
        first()
    except InputError as error:
        shutil.rmtree(destination.drafts, ignore_errors=True)
        first()
        raise InputError(
            f"{destination.folder}: was given up to make room for the results ({error})"
        ) from None
    for part in parts:
        if part.failure is not None:
            raise InputError(f"{part.failure}. It is as it was, and the results are not affected")
    try:
        tables = _join_tables(destination.drafts, parts)
        # No table is there while pictures come and go, so a folder with `INSTANCES` is always of one run.
        for path in reversed(sort_files(destination.folder)[0]):
            path.unlink()
            with suppress(OSError):  # up to the first that is not empty
                for parent in path.relative_to(destination.folder).parents[:-1]:
                    (destination.folder / parent).rmdir()
        for draft in [path for path in destination.pictures.rglob("*") if path.is_file()]:
            target = destination.folder / draft.relative_to(destination.pictures)
            draft.replace(make_folder(target.parent) / target.name)
        for name, draft in tables.items():
            draft.replace(destination.folder / name)
    except OSError as error:
        raise InputError(destination.give_up(error)) from None


def _join_tables(drafts: Path, parts: Sequence[Explained]) -> dict[str, Path]:
    tables: dict[str, Path] = {}
    if omissions := [omission for part in parts for omission in part.omissions]:
        columns = map(Words, np.array(omissions, object).T)
        table: Table = dict(zip(("id", "slide", "lacks", "reason"), columns, strict=True))
        with tables.setdefault(OMISSIONS, drafts / OMISSIONS).open("wb") as file:
            write_csv(file, table)
    first, *others = (part for part in parts if part.header)
    with tables.setdefault(INSTANCES, first.rows).open("ab") as file:
        for part in others:
            with part.rows.open("rb") as rows:
                rows.seek(len(part.header))
                shutil.copyfileobj(rows, file)
            part.rows.unlink()
    return tables


def describe_explained(parts: Sequence[Explained], folder: Path) -> list[str]:
    """Lines for the terminal."""
    omitted = defaultdict(list)
    for part in parts:
        for omission in part.omissions:
            name = f"{omission.bag}, slide {omission.slide}" if omission.slide else omission.bag
            omitted[omission.lacks, omission.reason].append(name)
    shown = list(omitted.items())[:_MOST_REASONS]
    lines = [f"no {lacks} for {quoted(bags)}: {reason}" for (lacks, reason), bags in shown]
    if omitted:
        lines.append(f"{folder / OMISSIONS} lists all that is missing")
    if unanchored := sum(part.unanchored for part in parts):
        lines.append(
            f"in {counted(unanchored, 'GeoJSON file')}, places count from the slide's corner. QuPath counts from "
            "the bounds of what was scanned, so on a slide with bounds (.mrxs, .scn) the tiles are shifted: give "
            "--slides to correct that"
        )
    heat_maps = counted(sum(part.heat_maps for part in parts), "heat map")
    return [
        *lines,
        f"wrote {heat_maps} to {folder}, and every instance's attention and evidence to its {INSTANCES}",
    ]
