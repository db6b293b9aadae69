"""Arrays of names: ids, groups, classes and readers."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.base import InputError, Texts

_FREE_PADDING = 64  # letters for each name
_INVISIBLE = "\0\u200b\u2060\ufeff"


def clean(text: str) -> str:
    """Without padding, and with accents composed: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", text).strip().strip(_INVISIBLE).strip()


@lru_cache(1 << 14)
def plain(name: str) -> str:
    """A column's name as it is looked up: "Slide ID" and "slide_id" are both slideid."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold())


@lru_cache(1 << 14)
def fold(text: str) -> str:
    """A name without what case, spacing and the form of its letters add. Pandas writes 1 as 1.0."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded[:-2] if folded.endswith(".0") and folded[:-2].lstrip("-").isdecimal() else folded


def as_texts(names: Iterable[str]) -> Texts:
    """NumPy pads every text to the longest. Where one long name would swell the rest, they stay Python's."""
    listed = list(names)
    lengths = list(map(len, listed))
    padding = len(listed) * max(lengths, default=0) - sum(lengths)
    wasteful = padding > max(sum(lengths), _FREE_PADDING * len(listed), 1 << 18)
    return np.array(listed, object if wasteful else np.str_)


def convert_texts(value: ArrayLike, name: str, count: int | None = None) -> Texts:
    """A user's array or list as text [count]. Numbers are spelled out."""
    if isinstance(value, list | tuple) and all(isinstance(entry, str) for entry in value):
        value = as_texts(map(str, value))
    array = np.asarray(value)
    if array.ndim != 1 or count not in (None, len(array)):
        raise InputError(f"{name} must have shape [{count or 'k'}], not {list(array.shape)}")
    if array.dtype.kind == "U":
        return array
    try:
        return as_texts(text.decode() if isinstance(text, bytes) else str(text) for text in array.tolist())
    except UnicodeDecodeError:
        raise InputError(f"{name} are bytes that are not UTF-8: save them as text") from None


def check_distinct_names(names: Iterable[str], what: str) -> None:
    """Two spellings of one name would silently be two classes, or two patients."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (other := seen.get(squeezed := fold(name).replace(" ", ""))) is not None:
            cause = "are the same" if other == name else "differ only in case or spaces, or by .0"
            raise InputError(f"{what} {other!r} and {name!r} {cause}: spell them alike, or name them apart")
        seen[squeezed] = name


def quoted(names: Iterable[str], most: int | None = 10) -> str:
    """The first few of `names`, for a message."""
    listed = list(names)
    shown = listed[:most]
    rest = f" and {len(listed) - len(shown):,} more" if len(shown) < len(listed) else ""
    return ", ".join(repr(str(name)) for name in shown) + rest
