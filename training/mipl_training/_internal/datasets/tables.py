"""Labelled instances, from which benchmark bags are built."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mipl_runtime._internal.bags import as_texts, assemble
from mipl_runtime._internal.base import InputError, Texts, as_integers, naming, open_file
from mipl_runtime._internal.io import read_arrays


def read_instances(path: Path, exclude: Sequence[str]) -> tuple[np.ndarray, Texts]:
    """Instances [N, d] and their labels [N], from arrays of those names or from a table with a column `label`."""
    open_file(path).close()
    if path.suffix.lower() == ".npz":
        return _instance_arrays(path, exclude)
    from mipl_runtime._internal.diagnostics import check_table_features
    from mipl_runtime._internal.io import read_table_part

    with naming(path):
        table = read_table_part(path, "label", exclude=exclude)
        check_table_features(assemble(table.features, [0, len(table.features)], columns=table.names))
        if not (finite := np.isfinite(table.features)).all():
            row, column = np.argwhere(~finite)[0]
            raise InputError(f"instance {row + 1}, column {table.names[column]!r}: is not a finite number")
        return table.features, as_texts(table.ids)[table.members]


def _instance_arrays(path: Path, exclude: Sequence[str]) -> tuple[np.ndarray, Texts]:
    with naming(path):
        if exclude:
            raise InputError("has no named columns for --exclude to leave out")
        arrays = read_arrays(path, required=("instances", "labels"), optional=("offsets",))
        if "offsets" in arrays:
            raise InputError("already holds bags, so --reserved does not apply")
        instances, labels = arrays["instances"], arrays["labels"]
        if labels.dtype.kind == "f":
            labels = as_integers(labels, "labels", "[N]")
        elif labels.dtype.kind == "S":
            labels = np.strings.decode(labels, "utf-8", "backslashreplace")
    if instances.ndim > 2:
        instances = instances.reshape(len(instances), math.prod(instances.shape[1:]))
    return instances, labels if labels.dtype == object else labels.astype(np.str_)
