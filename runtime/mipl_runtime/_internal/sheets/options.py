"""How the user wants bags and their sheets to be read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mipl_runtime._internal.bags import SheetSchema
from mipl_runtime._internal.base import InputError

WORKBOOKS = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_bags`, which are also options of every command."""

    labels: Sequence[Path] = ()
    id_column: str | None = None
    label_column: Sequence[str] = ()
    truth_column: str | None = None
    reader_column: str | None = None
    group_column: str | None = None
    site_column: str | None = None
    class_map: Path | None = None
    bag_by: str | None = None
    bag_column: str | None = None
    exclude: Sequence[str] = ()
    alias: Sequence[str] = ()
    skip_bad: bool = False

    def __post_init__(self) -> None:
        if self.bag_by not in (None, "group", "slide"):
            raise InputError(f"bags can be made by 'group' or 'slide', not by {self.bag_by!r}")

    def given(self, *but: str) -> list[str]:
        """The options that were given, apart from these fields, as a command line spells them."""
        names = [field.name for field in fields(self) if getattr(self, field.name) and field.name not in but]
        return ["--" + name.replace("_", "-") for name in names]

    def named_columns(self, split: "PublishedSplit | None") -> SheetSchema:
        given = {role.name: getattr(self, f"{role.name}_column", None) for role in fields(SheetSchema)}
        roles: dict[str, Any] = {role: column for role, column in given.items() if column}
        return SheetSchema(
            "", labels=tuple(self.label_column), split=split.column if split else None, **roles
        )

    def check_has_sheet(self, split: "PublishedSplit | None" = None) -> None:
        """For bags that are no table, and so have no columns of their own."""
        if self.bag_column:
            raise InputError(
                "is not a table, so --bag-column does not apply: a sheet's ids go by --id-column"
            )
        needing = self.given("labels", "bag_by", "exclude", "alias", "skip_bad")
        if split and split.column:
            needing.append("--split-column")
        if split and split.sheet:
            needing = [option for option in needing if option != "--id-column"]
        if needing and not self.labels:
            raise InputError(f"is not a table, so it has no columns to name: {needing[0]} goes with --labels")

    def files(self) -> list[Path]:
        """What is read beside the bags, and so must not be written over."""
        sheets = [*self.labels, self.class_map]
        return [file_and_worksheet(sheet)[0] for sheet in sheets if sheet is not None]


@dataclass(frozen=True)
class PublishedSplit:
    """Where it is written which bags are for training and which for testing."""

    column: str | None = None  # of the label sheet
    sheet: Path | None = None  # lists the test bags, or every bag with its side
    is_test: bool = False  # the sheet was given as the test bags


def file_and_worksheet(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx:Slides` is a worksheet of a workbook."""
    if match := re.fullmatch(r"(.*\.xls[xm]):(.+)", path.name, re.IGNORECASE):
        return path.with_name(match[1]), match[2]
    return path, None
