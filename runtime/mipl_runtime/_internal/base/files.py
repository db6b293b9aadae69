"""Opening files with clear errors, and replacing only our own, in one step."""

import glob
import hashlib
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from mipl_ext.errors import InputError
from mipl_runtime._internal.base.errors import first_line

StrPath = str | os.PathLike[str]


def open_file(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def file_sha256(path: Path) -> str:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_replaceable(
    path: Path,
    kind: str,
    is_ours: Callable[[BinaryIO], bool],
    *,
    option: str = "-o",
    inputs: Iterable[Path] = (),
) -> None:
    """Before the work: refuse to write `path` unless it is new, empty, or our own output of the same `kind`.

    `kind` reads like "a table of results", and `is_ours` tells one by its content. `option` gave the path.
    """
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: cannot be written: give {option} a file in a folder that exists")
    if not path.is_file():
        return
    if any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: is an input, and would be lost: give another {option}")
    with open_file(path) as file:
        if path.stat().st_size and not is_ours(file):
            raise InputError(
                f"{path}: is not {kind} that promipl wrote, and would be lost: give another {option}"
            )


def starts_with(*beginnings: bytes) -> Callable[[BinaryIO], bool]:
    """For `check_replaceable`: a file with any of these beginnings."""
    return lambda file: file.read(max(map(len, beginnings))).startswith(beginnings)


def holds_arrays(*names: str) -> Callable[[BinaryIO], bool]:
    """For `check_replaceable`: an .npz file with all of these arrays."""

    def is_ours(file: BinaryIO) -> bool:
        try:
            with zipfile.ZipFile(file) as archive:
                return {f"{name}.npy" for name in names} <= set(archive.namelist())
        except zipfile.BadZipFile:
            return False

    return is_ours


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write `path` so that a reader, a crash or a full disk meets the old content or the new, never a mix."""
    # A device or a pipe, such as /dev/stdout, can only be written in place.
    in_place = path.exists() and not path.is_file()
    target = path if in_place else path.resolve()
    draft = target if in_place else target.with_name(f"{_draft_stem(target)}{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("wb") if in_place else _open_draft(draft, target) as file:
            yield file
            if not in_place:
                file.flush()
                os.fsync(file.fileno())
                draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or first_line(error)}") from None
    finally:
        if not in_place and draft.exists():
            draft.unlink()


def remove_drafts(path: Path) -> None:
    """Those that `replacing` left when its process was killed. Nobody may be writing `path`."""
    target = path.resolve()
    for stale in target.parent.glob(f"{glob.escape(_draft_stem(target))}*.tmp"):
        stale.unlink(missing_ok=True)


def _draft_stem(target: Path) -> str:
    """Short enough for any file system, and distinct for names that begin alike."""
    return f".{target.name[:50]}.{zlib.crc32(os.fsencode(target.name)):08x}."


def _open_draft(draft: Path, target: Path) -> BinaryIO:
    """A new file that is at no time open to more people than `target`, whose owner and mode it takes.

    It can be read too, as HDF5 needs.
    """
    if not target.exists():
        return draft.open("x+b")
    old = target.stat()
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    mode = old.st_mode & 0o777
    with suppress(OSError):  # only root gives a file away
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:  # our own group must not inherit the rights of the other
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)
    return os.fdopen(descriptor, "w+b")


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder: {error.strerror}") from None
    return folder
