"""Which of a folder's files are its bags, in the layouts that the usual tools write."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from mipl_runtime._internal.bags import is_feature_file, open_features
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.io.screening import reason
from mipl_runtime._internal.sheets import warn_of

_USUAL_PLACES = (".", "h5_files", "pt_files", "features")  # CLAM's, of which the first has coords; torchmil's
TOOL_FOLDER = re.compile(r"feat(ure)?s([_-].*)?|h5_files|pt_files")
_BESIDE_FEATURES = re.compile(
    r"coords|patches|masks|adj|(inst_|patch_)?labels|slide_(features_.*|embeddings|latents)|coordinates"
)
_COORDS_OF = {".index.npy": ".pt", ".position.npy": ".features.0.npy"}  # slideflow's and TIAToolbox's endings
_STRAY_FOLDERS = {"__MACOSX", "@eaDir", "lost+found"}


def walk(folder: Path, unreadable: list[str] | None = None, parents: Collection[Path] = ()) -> Iterator[Path]:
    """The files at any depth, but for hidden ones. Links are followed, except back into a folder being walked.

    Inner folders that cannot be read go into `unreadable`, or raise if that is None.
    """
    if (real := folder.resolve()) in parents:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if unreadable is None or not parents:
            raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
        unreadable.append(str(folder))
        return
    for entry in entries:
        if not entry.name.startswith(".") and entry.name not in _STRAY_FOLDERS:
            path = folder / entry.name
            yield from walk(path, unreadable, {*parents, real}) if entry.is_dir() else [path]


def holds_features(path: Path) -> bool:
    return is_feature_file(path) and not any(
        path.name.endswith(ending) and path.with_name(path.name.removesuffix(ending) + features).exists()
        for ending, features in _COORDS_OF.items()
    )


def in_usual_place(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Those in the folder itself, or else in the first of the usual places within it that has any."""
    places = (folder / place for place in _USUAL_PLACES)
    return next(filter(None, ([file for file in files if file.parent == place] for place in places)), [])


def find_cohort(folder: Path, files: Sequence[Path]) -> dict[str, Path]:
    """By id, without the coordinates, labels and second copies that tools keep under each slide's name."""
    present = {(file.parent, file.stem) for file in files}
    files = [
        file
        for file in files
        if file.parent.name != "pt_files" or (file.parent.with_name("h5_files"), file.stem) not in present
    ]
    own = [
        file for file in files if file.parent == folder or not _BESIDE_FEATURES.fullmatch(file.parent.name)
    ]
    if own:
        names = {file.stem for file in own}
        lone = (file for file in files if not {file.stem, file.stem.removesuffix("_patches")} & names)
        warn_left_out(folder, lone, "their slides have no features")
        files = own
    # Beside a cohort in the usual place, other folders may hold more slides, or anything else.
    if (usual := in_usual_place(folder, files)) and (others := set(files) - set(usual)):
        names, width = {file.stem for file in usual}, next(filter(None, map(_width, usual)), None)
        unfit = {file for file in others if file.stem in names or _width(file) != width}
        warn_left_out(folder, unfit, f"a bag has their name, or they are not instances of {width} features")
        files = [file for file in files if file not in unfit]
    return {name.removesuffix(".features.0"): file for name, file in by_id(folder, files).items()}


def warn_left_out(folder: Path, files: Iterable[Path], why: str) -> None:
    names = sorted(file.relative_to(folder).as_posix() for file in files)
    warn_of(folder, f"files that are left out, since {why}", names)


def _width(path: Path) -> int | None:
    try:
        with open_features(path) as file:
            return file.shape()[1]
    except InputError as error:
        reason(error)  # raises if a library is missing
        return None


def by_name(files: Sequence[Path], names: Sequence[str] = ()) -> dict[str, Path]:
    """By default, a file's name without its extension."""
    names = names or [file.stem for file in files]
    if twins := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"has more than one file for bag {twins[0]!r}: give each file its own name")
    return dict(zip(names, files, strict=True))


def by_id(folder: Path, files: Sequence[Path]) -> dict[str, Path]:
    """A file's name; or where names repeat, its path from `folder`; or if all have one name, its folder."""
    counts = Counter(file.stem for file in files)
    twins = [file for file in files if counts[file.stem] > 1]
    choices = sorted({str(file.parent) for file in twins})
    if choices[1:] and (
        twin := next((file for file in twins if TOOL_FOLDER.fullmatch(file.parent.name)), None)
    ):
        raise InputError(f"has features for {twin.stem!r} in several folders: give one of {choices[:8]}")

    def name(file: Path) -> str:
        inner = file.parent if len(counts) == 1 and choices[1:] else file.with_suffix("")
        return inner.relative_to(folder).as_posix() if counts[file.stem] > 1 else file.stem

    return by_name(files, list(map(name, files)))
