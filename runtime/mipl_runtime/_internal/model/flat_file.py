"""`model.mipl`: a flat list of named arrays and texts, which the C library opens too. docs/edge.md has the format."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.model.description import Description

Entries = dict[str, NDArray[Any] | bytes]  # `bytes` are texts


def coverage_entries(model: Description) -> Entries:
    """What the kernels must know to say whether they cover the model."""
    entries: Entries = {"precision": _pack([model.precision])}
    for name, value in asdict(model.architecture).items():
        entries[f"architecture.{name}"] = _field_entry(value)
    return entries


def _field_entry(value: Any) -> NDArray[Any] | bytes:
    if isinstance(value, str):
        return _pack([value])
    return np.array(value, np.int64 if isinstance(value, tuple) else None)


def _pack(texts: Iterable[str]) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)
