"""The arrays of a bag file: from those to the fields of `Bags`, and back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.bags.readings import convert_readings
from mipl_runtime._internal.bags.schema import parse_schema
from mipl_runtime._internal.bags.slides import convert_slides
from mipl_runtime._internal.bags.store import Instances, store_of
from mipl_runtime._internal.bags.texts import as_texts, check_distinct_names, convert_texts
from mipl_runtime._internal.base import (
    MAX_BAG_SIZE,
    MAX_CLASSES,
    MAX_WIDTH,
    BagError,
    Indices,
    InputError,
    Texts,
    as_integers,
    as_numbers,
    check_limit,
    convert_candidates,
    convert_offsets,
)

if TYPE_CHECKING:
    from mipl_runtime._internal.bags.collection import Bags

UNKNOWN = -1  # the label of a bag whose true class is not known
_VERSION = 3
_AS_JSON = "_json"  # ends the name of an array of texts that is one JSON list, to spare its padding

_BAG_TEXTS = ("ids", "groups", "sites")
_SINGLE_TEXTS = ("generator", "extractor", "bag_by")
_NAME_LISTS = ("class_order", "columns", "excluded")
PER_BAG = (*_BAG_TEXTS, "candidates", "labels")
_FIELDS = (*PER_BAG, *_SINGLE_TEXTS, *_NAME_LISTS, "classes", "coords", "tile_microns", "schemas")
_SLIDES = ("slide_ids", "slide_offsets", "slide_bags")
_READINGS = ("reading_bags", "reading_readers", "reading_named", "reader_names")
_OPTIONAL = (*_FIELDS, *_SLIDES, *_READINGS)
STORED_ARRAYS = (*_OPTIONAL, *(name + _AS_JSON for name in _OPTIONAL), "version")  # beside the instances


def as_fields(instances: ArrayLike | Instances, offsets: ArrayLike, given: dict[str, Any]) -> dict[str, Any]:
    """Arrays that fit together, within the limits."""
    if unknown := given.keys() - _OPTIONAL:
        raise TypeError(f"bags have no array {min(unknown)!r}, only {', '.join(_OPTIONAL)}")
    given = {name: array for name, array in given.items() if array is not None}
    count = len(as_numbers(offsets, "offsets", "[B + 1]")) - 1
    if count < 1:
        raise InputError("there are no bags")
    rows = store_of(instances).rows()
    check_limit(rows.shape[1], MAX_WIDTH, "features")
    fields = {name: _convert(name, given[name], count, rows.shape) for name in given.keys() & _FIELDS}
    if "ids" not in fields:
        fields["ids"] = np.arange(count).astype(f"U{len(str(count))}")
    class_count = None if fields.get("classes") is None else len(fields["classes"])
    with naming_bags(fields["ids"]):
        bounds = convert_offsets(offsets, len(rows))
        if "candidates" in given:
            fields["candidates"] = convert_candidates(given["candidates"], count, class_count)
            class_count = fields["candidates"].shape[1]
        if "labels" in given:
            fields["labels"] = convert_labels(given["labels"], count, class_count)
    check_limit(class_count or 0, MAX_CLASSES, "classes")
    check_limit(np.diff(bounds).max(), MAX_BAG_SIZE, "instances in one bag")
    if slides := _together(given, _SLIDES):
        fields |= {"bag_by": "group", "slides": convert_slides(bounds, *slides)}
    if readings := _together(given, _READINGS):
        if "candidates" not in fields:
            raise InputError("readings go with candidates, and there are none")
        fields["readings"] = convert_readings(fields["candidates"].shape, *readings)
    return fields | {"instances": rows, "offsets": bounds}


def _convert(name: str, value: Any, bag_count: int, shape: tuple[int, ...]) -> Any:
    """Candidates and labels wait for the number of classes. `shape` is that of the instances."""
    if name in _BAG_TEXTS:
        return convert_texts(value, name, bag_count)
    if name in _SINGLE_TEXTS:
        return str(convert_texts(np.ravel(value), name, 1)[0])
    if name in _NAME_LISTS:
        return tuple(convert_texts(value, name, shape[1] if name == "columns" else None).tolist())
    if name == "schemas":
        return tuple(map(parse_schema, convert_texts(value, name).tolist()))
    if name == "classes":
        check_distinct_names((names := convert_texts(value, name)).tolist(), name)
        return names if len(names) else None
    if name == "tile_microns":
        if len(sizes := as_numbers(np.ravel(value), name, "[1]")) != 1 or not 0 < sizes[0] < np.inf:
            raise InputError("tile_microns must be one positive number")
        return float(sizes[0])
    if name == "coords" and (value := as_numbers(value, name, "[N, 2]")).shape != (shape[0], 2):
        raise InputError(f"coords must have shape {[shape[0], 2]}, not {list(value.shape)}")
    return value


def convert_labels(value: ArrayLike, bag_count: int, class_count: int | None) -> Indices:
    labels = as_integers(value, "labels", "[B]")
    if len(labels) != bag_count:
        raise InputError(f"there are {len(labels)} labels for {bag_count} bags")
    limit = class_count or MAX_CLASSES
    signs = limit == 2 and set(labels.tolist()) == {-1, 1}  # two classes, not one class and unknowns
    if (outside := (labels < (0 if signs else UNKNOWN)) | (labels >= limit)).any():
        bag = int(outside.argmax())
        raise BagError(bag, f"has label {labels[bag]}, but labels run from 0 to {limit - 1}")
    return labels


def _together(given: dict[str, Any], names: Sequence[str]) -> list[Any]:
    """All of these arrays, or none."""
    missing = [name for name in names if name not in given]
    if 0 < len(missing) < len(names):
        raise InputError(f"has no array named {missing[0]!r}: {', '.join(names)} go together")
    return [] if missing else [given[name] for name in names]


@contextmanager
def naming_bags(ids: Texts) -> Iterator[None]:
    """Reword a `BagError` raised inside so that it gives the bag's id, not its position."""
    try:
        yield
    except BagError as error:
        raise InputError(f"bag {str(ids[error.bag])!r} {error.cause}") from None


def as_stored(bags: "Bags") -> dict[str, Any]:
    """What `numpy.savez` is given."""
    arrays = {name: getattr(bags, name) for name in _FIELDS if getattr(bags, name) is not None}
    arrays["schemas"] = [json.dumps(schema.as_dict()) for schema in bags.schemas]
    for name in arrays.keys() & {*_NAME_LISTS, "schemas"}:
        if names := arrays.pop(name):
            arrays[name] = as_texts(names)
    arrays["classes"] = as_texts(bags.class_names())
    offsets = {"offsets": bags.offsets}
    if (slides := bags.slides) is not None:
        arrays |= {"slide_ids": slides.ids, "slide_bags": slides.bags}
        offsets["slide_offsets"] = slides.offsets
    if (said := bags.readings) is not None and bags.candidates is not None:
        arrays |= dict(zip(_READINGS, (said.bags, said.readers, said.named, said.names), strict=True))
    for name in [name for name, array in arrays.items() if np.asarray(array).dtype == object]:
        arrays[name + _AS_JSON] = json.dumps(arrays.pop(name).tolist())
    return arrays | bags.store.arrays(offsets) | {"version": _VERSION}


def from_stored(arrays: dict[str, Any]) -> int:
    """Undo in place what `as_stored` adds, and return the file's version."""
    version: int = arrays.pop("version", np.array(1)).tolist()
    if version not in range(1, _VERSION + 1):
        raise InputError(f"has bag file version {version!r}, which needs a newer promipl")
    for name in [name for name in arrays if name.endswith(_AS_JSON)]:
        try:
            arrays[name.removesuffix(_AS_JSON)] = as_texts(map(str, json.loads(arrays.pop(name).item())))
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{name!r} must be a JSON list of texts") from None
    return version
