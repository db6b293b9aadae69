"""Fetching a zip archive into the data folder."""

import os
import sys
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from mipl_runtime.console import say
from mipl_runtime.errors import InputError, first_line
from mipl_training.datasets.dataset import data_folder

_TIMEOUT_SECONDS = 5


def fetch_archive(base: str, name: str, sha256: str | None = None) -> Path:
    """The archive `name` in the data folder, downloaded from `base`, or from $MIPL_MIRROR, unless it is there."""
    path = data_folder() / name
    if path.is_file():
        return path
    import pooch

    address = f"{(os.environ.get('MIPL_MIRROR') or base).rstrip('/')}/{name}"
    say(f"downloading {address}")
    pooch.get_logger().setLevel("ERROR")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, progressbar=sys.stderr.isatty())
    try:
        pooch.retrieve(address, sha256, name, path.parent, downloader=downloader)
        if zipfile.is_zipfile(path):
            return path
        path.unlink()
        cause = "the server sent something other than a zip archive"
    except (OSError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        from_requests = type(error).__module__.startswith("requests")  # whose messages run to paragraphs
        cause = f"HTTP {status}" if status else type(error).__name__ if from_requests else first_line(error)
    raise InputError(
        f"cannot download {address} ({cause}). Fetch it another way and save it as {path.absolute()}, "
        "or start at once on the embedded data with `make train DATASET=digits` (`mipl-train digits`)"
    )


def unpack(archive: Path) -> Path:
    """The folder beside `archive` that holds its content. It appears whole or not at all."""
    folder = archive.with_suffix("")
    if folder.is_dir() and any(folder.iterdir()):
        return folder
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
        content.replace(folder)
    return folder
