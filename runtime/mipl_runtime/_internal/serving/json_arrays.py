"""A tensor's JSON to an array and back, a piece at a time.

Taken whole, it would need a Python object for every number, and would hold the GIL until its end. That
stops the event loop even from another thread.
"""

import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import MAX_WIDTH, InputError, first_line

_PIECE_BYTES = 1 << 17  # about a millisecond's work
_PIECE_VALUES = 1 << 13
_NESTED = re.compile(rb"\[\s*\[")
_ROW_END = re.compile(rb"\]\s*,")
_VALUE_END = re.compile(rb",")

_FLOATS = msgspec.json.Decoder(list[float | list[float]])
_INTEGERS = msgspec.json.Decoder(list[int | list[int]])
_FLAGS = msgspec.json.Decoder(list[bool | int | list[bool | int]])


def decode_json(decoder: msgspec.json.Decoder[Any], text: bytes | memoryview, what: str) -> Any:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{what} cannot be read: {first_line(error)}") from None


def read_array(text: memoryview, name: str, datatype: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`text` is well-formed JSON, which should be a list of values or of rows. Floats come as float64."""
    decoder: msgspec.json.Decoder[Any] = _FLAGS if datatype == "BOOL" else _INTEGERS
    if dtype.kind == "f":
        decoder, dtype = _FLOATS, np.dtype(np.float64)
    try:
        if len(text) <= _PIECE_BYTES or text[0] != ord("["):
            return np.array(decode_json(decoder, text, f"the data of {name}"), dtype)
        parts, items = [], 0
        for piece in _pieces(text, name):
            values = decode_json(decoder, piece, f"the data of {name}, counted from its item {items},")
            parts.append(np.array(values, dtype))
            items += len(values)
            _let_others_run()
        return np.concatenate(parts)
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError(f"{name} has rows of unequal length, or a value beyond {datatype}") from None


def write_array(array: NDArray[Any]) -> list[Any] | msgspec.Raw:
    """Its values, flat, in a form that msgspec encodes quickly."""
    values = array.ravel()
    if len(values) <= _PIECE_VALUES:
        numbers: list[Any] = values.tolist()
        return numbers
    parts = [b"["]
    for start in range(0, len(values), _PIECE_VALUES):
        piece = msgspec.json.encode(values[start : start + _PIECE_VALUES].tolist())
        parts += [piece[1:-1], b","]
        _let_others_run()
    parts[-1] = b"]"
    return msgspec.Raw(b"".join(parts))


def _pieces(text: memoryview, name: str) -> Iterator[bytes]:
    """Short lists that together have the items of the list `text`."""
    item_end = _ROW_END if _NESTED.match(text) else _VALUE_END
    start, closing = 1, len(text) - 1
    while start < closing:
        found = item_end.search(text, start + _PIECE_BYTES)
        comma = found.end() - 1 if found else closing
        piece = b"".join([b"[", text[start:comma], b"]"])
        if piece.count(b",", _PIECE_BYTES) > MAX_WIDTH:
            raise InputError(f"{name} has rows of unequal length, or one of over {MAX_WIDTH:,} values")
        yield piece
        start = comma + 1


def _let_others_run() -> None:
    time.sleep(0)  # hands over the GIL now, where Python would keep it for 5 ms
