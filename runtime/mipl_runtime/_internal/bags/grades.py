"""The order of classes that are grades."""

import re
from collections.abc import Sequence
from typing import Any

from mipl_runtime._internal.bags.texts import quoted
from mipl_runtime._internal.base import InputError

_LEVELS = (
    "normal negative none absent no benign",
    "minimal",
    "low mild weak well",
    "intermediate moderate moderately medium",
    "high severe strong marked poor poorly",
)
_RANKS = {word: rank for rank, words in enumerate(_LEVELS) for word in words.split()}
_NUMERALS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_ROMAN = {numeral: value for value, numeral in enumerate(_NUMERALS, 1)}
_TOKEN = re.compile(r"(?:^-)?\d+(?:\.\d+)?|[^\W\d_]+")


def natural_order(names: Sequence[str]) -> list[str] | None:
    """By the numbers, numerals, letters or words such as low and high in which the names differ, if they do."""
    tokens = {name: _TOKEN.findall(name.casefold()) for name in names}
    levels = {name: [_RANKS[word] for word in words if word in _RANKS] for name, words in tokens.items()}
    if {*map(len, levels.values())} == {1} and len({*map(tuple, levels.values())}) == len(names):
        return sorted(names, key=levels.__getitem__)

    # What every name says, such as "grade", tells nothing. A name with no number, such as "benign", comes first.
    common = set.intersection(*map(set, tokens.values()))
    keys: dict[str, tuple[Any, ...]] = {}
    for name, words in tokens.items():
        own = [word for word in words if word not in common or not word.isalpha()]
        values = tuple(_value(word) for word in own if word[-1].isdecimal() or len(word) < 5)
        if (is_lowest := 0 in map(_RANKS.get, own)) or (values and None not in values):
            keys[name] = () if is_lowest else values
    return sorted(names, key=keys.__getitem__) if len(set(keys.values())) == len(names) else None


def _value(token: str) -> float | None:
    if token[-1].isdecimal():
        return float(token)
    return _ROMAN.get(token) or (ord(token) if len(token) == 1 else None)


def order_grades(names: Sequence[str], *, from_file: bool) -> list[str]:
    """A bag file's order counts, unless it is merely the alphabet's and the names tell a better one."""
    if from_file and list(names) != sorted(names):
        return list(names)
    if (order := natural_order(names)) is not None:
        return order
    if from_file or len(names) < 3:
        return list(names)
    raise InputError(
        f"the names {quoted(names)} do not tell their order: list them from the lowest grade to the highest "
        "in a --class-map"
    )
