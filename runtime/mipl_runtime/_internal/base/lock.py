"""Keeping two commands out of one folder."""

import fcntl
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mipl_ext.errors import InputError
from mipl_runtime._internal.base.files import make_folder

# A file, since NFS does not carry a folder's own lock to other machines.
_LOCK = ".promipl.lock"


@contextmanager
def holding(folder: Path, *, made: bool = False, option: str = "--out") -> Iterator[Path]:
    """Make `folder`, and refuse it to any other command meanwhile. The lock ends with its process, however
    that ends. A folder that stays empty is removed again, if it was made here or the caller `made` it.
    `option` gave its path."""
    made = made or not folder.exists()
    path = make_folder(folder) / _LOCK
    with _locked(path, option):
        try:
            yield folder
        finally:
            path.unlink(missing_ok=True)
            if made:
                with suppress(OSError):
                    folder.rmdir()


def _locked(path: Path, option: str) -> BinaryIO:
    while True:
        try:
            file = path.open("ab")
        except OSError as error:
            raise InputError(f"{path.parent}: cannot be written: {error.strerror}") from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"{path.parent}: another command is writing there: wait for it, or choose another {option}"
            ) from None
        except OSError as error:  # some cluster file systems have no locks
            warnings.warn(
                f"{path.parent} cannot be locked ({error.strerror}): start no other command with this {option}",
                stacklevel=1,
            )
            return file
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()  # its last holder removed it between our opening and our locking
