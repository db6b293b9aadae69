"""Files in, checked `Bags` out."""

from pathlib import Path

from mipl_runtime.bags import Bags
from mipl_runtime.errors import InputError, naming
from mipl_runtime.files import StrPath, open_input
from mipl_runtime.readers.mat import read_mat
from mipl_runtime.readers.npz import read_npz

_READERS = {".npz": read_npz, ".mat": read_mat}


def read_bags(path: StrPath) -> Bags:
    """Read a bag file (`.npz`) or a data set in the official MIPL layout (`.mat`)."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder: if it holds images, make a bag file with `mipl-data build`")
    with open_input(path) as file, naming(path):
        reader = _READERS.get(path.suffix.lower())
        if reader is None:
            raise InputError(f"bags are read from {' and '.join(_READERS)} files only")
        return reader(file)
