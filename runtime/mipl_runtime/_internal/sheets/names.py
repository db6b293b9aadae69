"""Finding columns by the names that people give them, and saying what was left out."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from mipl_runtime._internal.bags import fold, plain, quoted
from mipl_runtime._internal.base import InputError

_PUNCTUATION = re.compile(r"(?<=\d),(?=\d{3}\b)|(?<=[a-z])[-_.](?=\d)|\.$|\s")  # as in 1,200 and P-12


def find_column(header: Iterable[str], given: str) -> str | None:
    """The column that a user gave by its name, or by its number from 1, as the header spells it."""
    named = [column for column in header if column]
    if found := [column for column in named if plain(column) == plain(given)]:
        return found[0]
    return named[int(given) - 1] if given.isdecimal() and 1 <= int(given) <= len(named) else None


def require_column(header: Iterable[str], given: str) -> str:
    columns = list(header)
    if (found := find_column(columns, given)) is None:
        raise InputError(f"has no column named {given}: its header is {columns[:12]}")
    return found


def name_key(name: str) -> str:
    """Patients, sites and readers are the same whatever their case, spacing and punctuation."""
    return _PUNCTUATION.sub("", fold(name))


def usual_spellings(names: Iterable[str], key: Callable[[str], str] = fold) -> dict[str, str]:
    """For each name, the commonest among those with its `key`."""
    counts, usual = Counter(names), dict[str, str]()
    for name in sorted(counts, key=lambda name: (-counts[name], len(name))):
        usual.setdefault(key(name), name)
    return {name: usual[key(name)] for name in counts}


class ListingWarning(UserWarning):
    """Its message names the first few, and `in_full` names all."""

    in_full: str


def warn_of(source: object, what: str, names: Sequence[str], remedy: str = "") -> None:
    if names:
        ending = f"; {remedy}" if remedy else ""
        warning = ListingWarning(f"{source}: {what}: {quoted(names)}{ending}")
        warning.in_full = f"{what}: {quoted(names, None)}{ending}"
        warnings.warn(warning, stacklevel=1)
