"""Fetching a zip archive into the data folder."""

import os
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mipl_runtime._internal.base import InputError, first_line, say
from mipl_training._internal.datasets.dataset import data_folder

_TIMEOUT_SECONDS = 60  # of silence
_CONNECT_SECONDS = 10
_PAUSES_SECONDS = (1, 4)  # before each further try
_NETWORK_FAULTS = {
    "ConnectionError": "no connection",
    "ConnectTimeout": "no answer in time",
    "ReadTimeout": "no answer in time",
    "ChunkedEncodingError": "the connection broke",
}


def fetch_archive(base: str, name: str, sha256: str | None = None) -> Path:
    """The archive `name` in the data folder, downloaded from `base`, or from $MIPL_MIRROR, unless it is there."""
    path = data_folder() / name
    if path.is_file():
        return path
    import pooch

    address = f"{(os.environ.get('MIPL_MIRROR') or base).rstrip('/')}/{name}"
    say(f"downloading {address}")
    pooch.get_logger().setLevel("ERROR")
    downloader = pooch.HTTPDownloader(
        timeout=(_CONNECT_SECONDS, _TIMEOUT_SECONDS), progressbar=sys.stderr.isatty()
    )
    try:
        _retrying(lambda: pooch.retrieve(address, sha256, name, path.parent, downloader=downloader))
        if zipfile.is_zipfile(path):
            return path
        path.unlink()
        cause = "the server sent something other than a whole zip archive"
    except (OSError, ValueError) as error:
        cause = _describe(error)
    raise InputError(
        f"cannot download {address} ({cause}). Fetch it another way and save it as {path.absolute()}, "
        "or start at once on the embedded data with `make train DATASET=digits` (`mipl-train digits`)"
    )


def _retrying(download: Callable[[], Any]) -> None:
    """Again after a fault of the network or a busy server, but not after a refusal."""
    for pause in (*_PAUSES_SECONDS, None):
        try:
            download()
            return
        except OSError as error:
            may_pass = type(error).__name__ in _NETWORK_FAULTS or _status(error) in (
                408,
                429,
                500,
                502,
                503,
                504,
            )
            if pause is None or not may_pass:
                raise
            say(f"{_describe(error)}: trying again")
            time.sleep(pause)


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _describe(error: Exception) -> str:
    """In a few words, since the messages of requests and pooch run to paragraphs."""
    if status := _status(error):
        return f"HTTP {status}"
    if type(error).__module__.startswith("requests"):
        if "Read timed out" in str(error):  # within the body, requests calls that a ConnectionError
            return _NETWORK_FAULTS["ReadTimeout"]
        return _NETWORK_FAULTS.get(type(error).__name__, type(error).__name__)
    return "its SHA-256 is not the published one" if "SHA256" in str(error) else first_line(error)


@contextmanager
def extracted(archive: Path) -> Iterator[Path]:
    """The content of `archive`, in a hidden folder beside it that lasts as long as the block."""
    with TemporaryDirectory(dir=archive.parent, prefix=".unpacking-") as scratch:
        content = Path(scratch, "content")
        content.mkdir()
        try:
            with zipfile.ZipFile(archive) as source:
                source.extractall(content)  # drops ".." and roots from names, so nothing lands outside
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(
                f"{archive}: is cut off or damaged ({first_line(error)}): delete it and retry"
            ) from None
        except OSError as error:
            raise InputError(f"{archive}: cannot be unpacked: {error.strerror}") from None
        yield content


def unpack(archive: Path) -> Path:
    """The folder beside `archive` that holds its content. It appears whole or not at all."""
    folder = archive.with_suffix("")
    if not any(folder.glob("*")):
        with extracted(archive) as content:
            if not any(folder.glob("*")):  # another run may have been quicker
                content.replace(folder)
    return folder
