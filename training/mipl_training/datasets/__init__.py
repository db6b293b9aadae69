"""Data sets by name or by path, with their splits."""

from pathlib import Path

from mipl_runtime.errors import InputError
from mipl_runtime.readers import read_bags
from mipl_training.datasets import kather, official
from mipl_training.datasets.dataset import Dataset, split_folder
from mipl_training.datasets.digits import build_digits

NAMES = ("digits", *official.SETS, *kather.SETS)


def open_dataset(data: str) -> Dataset:
    if data == "digits":
        return Dataset(data, build_digits())
    if data in official.SETS:
        return official.open_official(data)
    if data in kather.SETS:
        return kather.open_kather(data)
    path = Path(data)
    if not path.suffix and not path.exists():
        raise InputError(f"{data}: is neither a file nor a named data set ({', '.join(NAMES)})")
    return Dataset(data, read_bags(path), split_folder(path))
