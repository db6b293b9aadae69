"""The arrays that describe packed bags: their types, their checks and their index arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_ext.errors import BagError, InputError
from mipl_runtime._internal.base.errors import first_line

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Texts = NDArray[np.str_]
Tensors = dict[str, NDArray[Any]]  # a graph's inputs or outputs, by name

_PIECE_VALUES = 1 << 22


def piece_rows(width: int) -> int:
    """How many instances to read or scan at a time, so that the temporaries stay small."""
    return max(1, _PIECE_VALUES // width)


def as_numbers(value: ArrayLike, name: str, shape: str) -> NDArray[Any]:
    """`value` as a real array with as many axes as `shape`, which reads like "[N, d]"."""
    try:
        array = np.asarray(value)
    except InputError:  # from instances that were still on disk
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be an array {shape}: {first_line(error)}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != shape.count(",") + 1:
        raise InputError(f"{name} must have shape {shape}, not {list(array.shape)}")
    return array


def as_integers(value: ArrayLike, name: str, shape: str) -> Indices:
    """Whole numbers are accepted in any type, since MATLAB and `numpy.zeros` make them floats."""
    array = as_numbers(value, name, shape)
    if (
        array.dtype.kind == "f"
        and not ((np.abs(array) < np.float64(2**53)) & (array == np.rint(array))).all()
    ):
        raise InputError(f"{name} must hold whole numbers")
    return np.ascontiguousarray(array, dtype=np.int64)


def convert_offsets(offsets: ArrayLike, instance_count: int) -> Indices:
    """Int64 offsets [B + 1] that run from 0 to `instance_count` and never fall."""
    bounds = as_integers(offsets, "offsets", "[B + 1]")
    if len(bounds) == 0 or bounds[0] != 0:
        raise InputError("offsets must start at 0: they are [0, *cumsum(bag sizes)]")
    if (falls := bounds[1:] < bounds[:-1]).any():
        bag = int(falls.argmax())
        raise BagError(bag, f"has offsets that fall from {bounds[bag]} to {bounds[bag + 1]}")
    if bounds[-1] != instance_count:
        raise InputError(f"offsets end at {bounds[-1]}, but there are {instance_count} instances")
    return bounds


def check_offsets(offsets: ArrayLike, instance_count: int) -> Indices:
    """As `convert_offsets`, and no bag is empty."""
    bounds = convert_offsets(offsets, instance_count)
    if (empty := bounds[1:] == bounds[:-1]).any():
        raise BagError(int(empty.argmax()), "is empty")
    return bounds


def check_width(found: int, width: int | None) -> None:
    if width not in (None, found):
        raise InputError(f"instances have {found} features, but the model takes {width}")
    if found == 0:
        raise InputError("instances have no features")


def convert_instances(instances: ArrayLike, width: int | None = None) -> Floats:
    """Float32 [N, d] in C order."""
    given = as_numbers(instances, "instances", "[N, d]")
    check_width(given.shape[1], width)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(given, dtype=np.float32)


def check_instances(
    instances: ArrayLike, offsets: ArrayLike, width: int | None = None
) -> tuple[Floats, Indices]:
    """Finite float32 instances, and the offsets of bags that are not empty."""
    rows = convert_instances(instances, width)
    bounds = check_offsets(offsets, len(rows))
    step = piece_rows(rows.shape[1])
    for start in range(0, len(rows), step):
        if not (finite := np.isfinite(rows[start : start + step])).all():
            row, feature = divmod(start * rows.shape[1] + int(finite.argmin()), rows.shape[1])
            bag = int(np.searchsorted(bounds, row, side="right")) - 1
            raise BagError(
                bag, describe_fault(np.asarray(instances)[row, feature], row - bounds[bag], feature)
            )
    return rows, bounds


def describe_fault(value: float, instance: int, feature: int) -> str:
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, beyond float32,"
    return f"has {what} in instance {instance}, feature {feature}"


def convert_candidates(candidates: ArrayLike, bag_count: int, class_count: int | None = None) -> Mask:
    given = as_numbers(candidates, "candidates", "[B, k]")
    expected = [bag_count, given.shape[1] if class_count is None else class_count]
    if list(given.shape) != expected:
        raise InputError(f"candidates must have shape {expected}, bags by classes, not {list(given.shape)}")
    mask = np.ascontiguousarray(given, dtype=np.bool_)
    if given.dtype != np.bool_ and (other := (given != mask).any(axis=1)).any():
        raise BagError(int(other.argmax()), "has candidates other than 0 and 1: give one flag for each class")
    return mask


def check_candidates(candidates: ArrayLike, bag_count: int, class_count: int | None = None) -> Mask:
    """As `convert_candidates`, and no set is empty."""
    mask = convert_candidates(candidates, bag_count, class_count)
    if not (some := mask.any(axis=1)).all():
        raise BagError(int(some.argmin()), "has an empty candidate set")
    return mask


def check_bags(
    instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, width: int, class_count: int
) -> tuple[Floats, Indices, Mask | None]:
    """The arguments of `predict`, checked against a model and in the types that every backend takes."""
    rows, bounds = check_instances(instances, offsets, width)
    return (
        rows,
        bounds,
        None if candidates is None else check_candidates(candidates, len(bounds) - 1, class_count),
    )


def offsets_from_sizes(sizes: ArrayLike) -> Indices:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def select_rows(offsets: Indices, bags: Indices) -> tuple[Indices, Indices]:
    """The row numbers of `bags`, one bag after another, and the offsets of that selection."""
    sizes = offsets[bags + 1] - offsets[bags]
    selected = offsets_from_sizes(sizes)
    return np.repeat(offsets[bags] - selected[:-1], sizes) + np.arange(selected[-1]), selected
