"""`model.mipl`: a flat list of named arrays and texts. docs/edge.md has the format.

The container is read and written by the C library's own code. This module says which entries make a model.
"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_ext import _cpu
from mipl_runtime._internal.base import InputError, first_line
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.description import Description
from mipl_runtime._internal.model.parity import tolerance
from mipl_runtime._internal.model.probes import Probes, synthetic_instances
from mipl_runtime._internal.model.schema import Weights, weight_shapes

FLAT_SUFFIX = ".mipl"
FLAT_MAGIC = b"\x89MIPL"

Entries = dict[str, NDArray[Any] | bytes]  # `bytes` are texts


def coverage_entries(model: Description) -> Entries:
    """What the kernels must know to say whether they cover the model."""
    entries: Entries = {"precision": _pack([model.precision])}
    for name, value in asdict(model.architecture).items():
        entries[f"architecture.{name}"] = _field_entry(value)
    return entries


def write_flat(model: Description, weights: dict[str, NDArray[Any]], probes: Probes) -> bytes:
    allowed = tolerance(probes, model.precision)
    stored_probes = {name: array for name, array in vars(probes).items() if name != "instances"}
    stored_probes |= {"allowed": np.float32(allowed.by_bag), "allowed_mean": np.float32(allowed.mean)}
    arrays = {
        **model.arrays,
        "calibration": np.array(model.calibration, np.float64),
        **{f"weights.{name}": _narrowed(array) for name, array in weights.items()},
        **{f"probes.{name}": array for name, array in stored_probes.items()},
    }
    texts = {
        **model.texts,
        "classes": model.classes,
        "checkpoint_sha256": [model.checkpoint_sha256],
        "generator": [] if model.generator is None else [model.generator],
        "extractor": [] if model.extractor is None else [model.extractor],
    }
    entries = coverage_entries(model)
    try:
        entries |= {name: np.asarray(array, order="C") for name, array in arrays.items()}
        entries |= {name: _pack(values) for name, values in texts.items()}
        return _cpu.serialise_model_file(entries)
    except ValueError as error:
        raise InputError(f"cannot be stored in a model.mipl: {error}") from None


def read_flat(content: bytes) -> dict[str, Any]:
    """The fields of a `Description`, with `weights` and `probes`."""
    try:
        entries = _cpu.parse_model_file(content)
    except ValueError as error:
        raise InputError(str(error)) from None
    try:
        return _fields(entries)
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:  # an entry is absent or of another kind
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"is damaged: {cause}") from None


def _fields(entries: dict[str, Any]) -> dict[str, Any]:
    def take_under(prefix: str) -> dict[str, Any]:
        names = [name for name in entries if name.startswith(prefix)]
        return {name.removeprefix(prefix): entries.pop(name) for name in names}

    def take_text(name: str) -> str | None:
        return next(iter(_unpack(entries.pop(name))), None)

    choices = {name: _field_value(entry) for name, entry in take_under("architecture.").items()}
    architecture = Architecture.from_dict(choices)
    weights = {name: _widened(array) for name, array in take_under("weights.").items()}
    mean, scale = weights[Weights.MEAN], weights[Weights.SCALE]
    shapes = weight_shapes(architecture, posterior_width=len(weights[Weights.POSTERIOR_HIDDEN.bias]))
    # The core checks the rest.
    if any(weights[name].shape != shapes[name] for name in weights.keys() & shapes):
        raise ValueError("its weights do not fit its architecture")

    probes = take_under("probes.")
    del probes["allowed"], probes["allowed_mean"]  # for the C library; `tolerance` gives the same
    if probes["rounding"].shape != (len(probes["offsets"]) - 1,):
        raise ValueError("its probes do not fit together")
    fields: dict[str, Any] = {
        "architecture": architecture,
        "classes": _unpack(entries.pop("classes")),
        **{name: take_text(name) for name in ("precision", "checkpoint_sha256", "generator", "extractor")},
        "calibration": tuple(map(float, entries.pop("calibration"))),
        "weights": weights,
        "probes": Probes(instances=synthetic_instances(probes["offsets"], mean, scale), **probes),
    }
    fields["arrays"] = {name: entry for name, entry in entries.items() if not isinstance(entry, bytes)}
    fields["texts"] = {name: _unpack(entry) for name, entry in entries.items() if isinstance(entry, bytes)}
    return fields


def _field_entry(value: Any) -> NDArray[Any] | bytes:
    if isinstance(value, str):
        return _pack([value])
    return np.array(value, np.int64 if isinstance(value, tuple) else None)


def _field_value(entry: NDArray[Any] | bytes) -> Any:
    return _unpack(entry)[0] if isinstance(entry, bytes) else entry.tolist()


def _narrowed(weight: NDArray[Any]) -> NDArray[Any]:
    """A matrix goes back to float16 if that loses nothing, as for one that was rounded to it."""
    if weight.dtype != np.float32 or weight.ndim < 2:
        return weight
    with np.errstate(over="ignore"):
        narrow = weight.astype(np.float16)
    return narrow if np.array_equal(narrow, weight) else weight


def _widened(weight: NDArray[Any]) -> NDArray[Any]:
    return weight.astype(np.float32) if weight.dtype == np.float16 else weight


def _pack(texts: Iterable[str]) -> bytes:
    packed = []
    for text in texts:
        if "\0" in text:
            raise ValueError(f"{text!r} has a NUL character")
        packed.append(text.encode() + b"\0")
    return b"".join(packed)


def _unpack(entry: bytes) -> tuple[str, ...]:
    return tuple(entry.decode().split("\0")[:-1])
