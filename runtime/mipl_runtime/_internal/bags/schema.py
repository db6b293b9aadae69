"""The record of which columns of a sheet were read, and as what."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from mipl_runtime._internal.bags.texts import quoted
from mipl_runtime._internal.base import InputError

_SINGLE, _LISTS = ("reader", "truth", "group", "site", "split"), ("labels", "flags", "unused")


@dataclass(frozen=True)
class SheetSchema:
    """Columns are named as the sheet's header spells them."""

    sheet: str
    header_row: int | None = None  # as a spreadsheet numbers it; a table may have none
    id: str | None = None  # a sheet that names no bag has `joined_on` instead
    joined_on: str | None = None
    labels: tuple[str, ...] = ()  # their cells name classes
    flags: tuple[str, ...] = ()  # each is a class, and its cells say yes or no
    reader: str | None = None
    truth: str | None = None
    group: str | None = None
    site: str | None = None
    split: str | None = None
    unused: tuple[str, ...] = ()

    def columns(self) -> list[str]:
        """Those that say something of a bag."""
        single = (getattr(self, role) for role in _SINGLE)
        return list(dict.fromkeys([*self.labels, *self.flags, *filter(None, single)]))

    def renamed(self, names: Mapping[str, str | None], within: "SheetSchema | None" = None) -> "SheetSchema":
        """With its columns as `names` has them, and without the others. `within` gives the sheet and its ids."""
        roles: dict[str, Any] = {role: names.get(getattr(self, role)) or None for role in _SINGLE}
        for role in _LISTS:
            roles[role] = tuple(dict.fromkeys(filter(None, map(names.get, getattr(self, role)))))
        return replace(within or self, **roles)

    def as_dict(self) -> dict[str, Any]:
        """The roles that have a column, ready for JSON."""
        return {
            role: list(given) if isinstance(given, tuple) else given
            for role, given in asdict(self).items()
            if given not in (None, ())
        }

    def __str__(self) -> str:
        roles = self.as_dict()
        sheet, row = roles.pop("sheet"), roles.pop("header_row", None)
        parts = [f"header in row {row}"] if row else []
        for role, given in roles.items():
            parts.append(f"{role.replace('_', ' ')} {quoted(given if isinstance(given, list) else [given])}")
        return f"{sheet}: {'; '.join(parts)}"


def parse_schema(text: str) -> SheetSchema:
    try:
        roles: dict[str, Any] = json.loads(text)
        roles |= {role: tuple(roles[role]) for role in _LISTS if role in roles}
        return SheetSchema(**roles)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError("schemas must each be the JSON object that promipl writes") from None
