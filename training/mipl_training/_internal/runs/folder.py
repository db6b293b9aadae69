"""A run's folder, and the links in the working directory that point at the newest one."""

import itertools
import json
import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mipl_runtime._internal.base import InputError, holding, make_folder, write_file

MODEL_NAME = "model.pt"
BAGS = "bags.npz"
METRICS = "metrics.json"
DISAMBIGUATION = "disambiguation.csv"
SECOND_READING = "second-reading.csv"
READERS = "readers.csv"
MODEL_CARD = "model-card.md"
UNFINISHED = "unfinished.pt"  # apart from MODEL_NAME, so that a half-trained model is not exported by mistake

_RUNS = Path("runs")


def _slug(data: str) -> str:
    return re.sub(r"[^\w.-]+", "-", Path(data).stem)[:80]


@contextmanager
def fresh_folder(data: str, folder: Path | None) -> Iterator[Path]:
    """Hold `folder`, provided that training into it would lose nothing, or else a new one under runs/."""
    with holding(folder or _new_folder(data), made=folder is None) as held:
        if (held / UNFINISHED).exists():
            raise InputError(f"{held}: holds an unfinished run: add --resume, or choose another --out")
        if taken := [
            name
            for name in (MODEL_NAME, BAGS, METRICS, DISAMBIGUATION, SECOND_READING, READERS, MODEL_CARD)
            if os.path.lexists(held / name)
        ]:
            raise InputError(f"{held}: already holds {taken[0]}: remove it, or choose another --out")
        yield held


def _new_folder(data: str) -> Path:
    """It is made at once, so that a run that starts in the same second takes the next name."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{_slug(data)}"
    make_folder(_RUNS)
    for attempt in itertools.count(1):
        folder = _RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def unfinished_folder(data: str, folder: Path | None) -> Path:
    """`folder`, or else that of the last run on `data` to have stopped early."""
    if folder is not None:
        if not (folder / UNFINISHED).is_file():
            cause = "its run is finished" if (folder / MODEL_NAME).exists() else "it holds no run"
            raise InputError(f"{folder}: there is nothing to resume: {cause}")
        return folder
    pattern = re.compile(rf"\d+-\d+-{re.escape(_slug(data))}(-\d+)?")
    stopped = [path for path in _RUNS.glob(f"*/{UNFINISHED}") if pattern.fullmatch(path.parent.name)]
    if not stopped:
        raise InputError(f"{_RUNS}/ holds no unfinished run on {data}: name its folder with --out")
    return max(stopped, key=lambda path: path.stat().st_mtime_ns).parent


def link_newest(folder: Path) -> list[str]:
    """Point the working directory's links at `folder`, and return their names. Any other file or link is left alone."""
    linked = []
    for name in (MODEL_NAME, BAGS):
        link, target = Path(name), folder / name
        if link.is_symlink() and _is_ours(link):
            # Even with no target now: an earlier run's test bags may be this run's training bags.
            link.unlink(missing_ok=True)
        if link.exists() or link.is_symlink():
            warnings.warn(
                f"{name} here is not a link to a run, so it was left alone: this run is in {folder}",
                stacklevel=1,
            )
        elif target.exists():
            # A run that ended at the same moment may have taken it, and some file systems have no links.
            with suppress(OSError):
                link.symlink_to(target)
                linked.append(name)
    return linked


def _is_ours(link: Path) -> bool:
    """Whether it points into a folder that `_new_folder` named, and not one of the user's own choosing."""
    return bool(
        re.fullmatch(rf"{_RUNS}/\d{{8}}-\d{{6}}-[^/]*/{re.escape(link.name)}", link.readlink().as_posix())
    )


def write_json(path: Path, content: Any) -> None:
    write_file(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
