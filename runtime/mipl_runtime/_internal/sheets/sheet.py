"""The label sheet: what the readers thought of each bag."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from mipl_runtime._internal.bags import Bags, SheetSchema, barcode_patient, fold, plain, quoted
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.sheets.ambiguous_names import looks_blank
from mipl_runtime._internal.sheets.class_names import read_cells, read_class_map
from mipl_runtime._internal.sheets.grid import NO_RESULT
from mipl_runtime._internal.sheets.header import SIDE, UNNAMED, read_table
from mipl_runtime._internal.sheets.joining import SheetRows, join_sheets
from mipl_runtime._internal.sheets.labelling import FACTS, NO_NAME, Entry, Sheet
from mipl_runtime._internal.sheets.matching import Matcher
from mipl_runtime._internal.sheets.names import name_key, require_column, usual_spellings, warn_of
from mipl_runtime._internal.sheets.options import PublishedSplit, ReadOptions
from mipl_runtime._internal.sheets.roles import FLAGS, column_readers, resolve
from mipl_runtime._internal.sheets.split_sheet import LISTED, read_sides, read_split_sheet, stack_sides

_NO_GROUP = ("none", "ditto", "same", "as above", "\u3003")
_WITH_EXPONENT = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def read_sheet(
    options: ReadOptions,
    ids: Sequence[str],
    classes: Sequence[str] | None = None,
    *,
    split: PublishedSplit | None = None,
    own: Bags | None = None,
    elsewhere: Collection[str] | None = None,
) -> Sheet:
    """What the sheets say of these `ids`. With a model's `classes` they need give no candidates.

    The bags may have labels of their `own`, or come from a table: the columns found `elsewhere`, in that,
    need not be here too.
    """
    matcher, given = Matcher(ids), options.named_columns(split)
    named = [*given.columns(), given.id or "id"]
    tables = [stack_sides(read_table(path, named), with_sides=False) for path in options.labels]
    has_candidates = bool(elsewhere) or (own is not None and own.candidates is not None)
    if split and split.sheet:
        with_labels = bool(tables) or not (has_candidates or elsewhere is not None)
        tables.append(read_split_sheet(split.sheet, matcher, with_labels=with_labels, is_test=split.is_test))
        given = replace(given, split=SIDE)
    name = " and ".join(dict.fromkeys(table.name for table in tables))
    rows = join_sheets(tables, matcher, given)
    with naming(name):
        spellings = {
            column: require_column(rows.columns, column)
            for column in given.columns()
            if column not in (elsewhere or ()) or plain(column) in map(plain, rows.columns)
        }
    sheet = interpret(rows, replace(given.renamed(spellings), sheet=name), ids, options, classes, own)

    unused = [column for schema in sheet.schemas for column in schema.unused]
    by_group = options.bag_by == "group"
    is_understood = not unused or by_group or given.columns()
    needs_none = classes is not None or has_candidates or (by_group and not unused)
    if options.labels and not sheet.gives_candidates and not (is_understood and needs_none):
        raise InputError(
            f"{name}: has no column named candidates or label among {quoted(tables[0].header())}: name each "
            "reader's column with --label-column, or if each column is a class, list those in a --class-map"
        )
    return sheet


def interpret(
    rows: SheetRows,
    given: SheetSchema,
    ids: Sequence[str],
    options: ReadOptions,
    classes: Sequence[str] | None,
    own: Bags | None = None,
) -> Sheet:
    """`given` has the columns that the options name. Several rows for one bag have their candidates united."""
    name, class_map = given.sheet, read_class_map(options.class_map) if options.class_map else None
    known = [*(own.class_names() if own is not None and own.classes is not None else ()), *(classes or ())]
    with naming(name):
        schema = resolve(rows, given, {*map(fold, known), *(class_map.meanings if class_map else ())})
    if own is not None and own.labels is not None and given.labels and schema.truth in schema.labels:
        schema = replace(schema, truth=given.truth)  # one reader does not overrule a bag file's true labels
    _check_cells(rows, schema)
    columns = filter(None, dict.fromkeys([*schema.labels, schema.truth]))
    written = [cell for column in columns for cell in rows.columns[column]]
    meanings = read_cells(name, written, schema.flags, known, class_map)
    entries = _entries(rows, schema, meanings)
    if schema.truth in schema.labels:  # a lone label is the true label too, unless any bag has several
        if hedged := next((bag for bag, entry in entries.items() if entry.candidates()[1:]), None):
            warnings.warn(
                f"{name}: {schema.truth} gives no true labels, since {hedged!r} has several", stacklevel=1
            )
            schema = replace(schema, truth=None)
        for entry in () if hedged else entries.values():
            entry.label = next(iter(entry.candidates()), None)

    gives_candidates = bool(schema.labels or schema.flags)
    with naming(name):
        if gives_candidates and not any(entry.candidates() for entry in entries.values()):
            raise InputError("gives no bag any candidates")
        _check_unused(rows, schema, {fold(named) for names in meanings.values() for named in names})
        if schema.group:
            _check_groups(entries, schema.group, is_given=bool(given.group), of_all=not gives_candidates)
    if gives_candidates:
        labelled = {bag for bag, entry in entries.items() if entry.candidates()}
        if options.bag_by == "group":  # a patient's reading may stand beside only one of the slides
            groups = {entries[bag].group for bag in labelled} - {None}
            labelled |= {bag for bag, entry in entries.items() if entry.group in groups}
        warn_of(name, "bags with no row, or no candidates", [bag for bag in ids if bag not in labelled])
        if classes is None:
            labelled |= {bag for bag, entry in entries.items() if entry.side in (LISTED, "test")}
            entries = {bag: entry for bag, entry in entries.items() if bag in labelled}
    elif schema.group or schema.truth:
        warn_of(name, "bags with no row", [bag for bag in ids if bag not in entries])
    readers = dict.fromkeys(reader for entry in entries.values() for reader in entry.readings)
    return Sheet(
        name,
        entries,
        gives_candidates,
        readers=list(readers) if readers.keys() - {NO_NAME} else [],
        declared=class_map.classes if class_map else [],
        model_classes=classes,
        schemas=[schema.renamed(spellings, within=one) for one, spellings in rows.sheets],
    )


def _check_cells(rows: SheetRows, schema: SheetSchema) -> None:
    for column in schema.columns():
        is_flag = column in schema.flags
        for cell in dict.fromkeys(rows.columns[column]):
            if cell == NO_RESULT:
                cause = "is a formula with no result: open the workbook in a spreadsheet and save it"
            elif is_flag and fold(cell) not in FLAGS:
                cause = f"holds {cell!r}, which is neither a tick nor a blank: write 1 or 0"
            elif column == schema.group and (looks_blank(cell) or fold(cell) in _NO_GROUP):
                cause = f"holds {cell!r}, which looks like a blank: give every bag its group"
            elif column == schema.group and _WITH_EXPONENT.fullmatch(cell):
                cause = f"holds {cell!r}, which may have lost digits: save the column as text"
            else:
                continue
            raise InputError(f"{rows.places[rows.columns[column].index(cell)]}: column {column!r} {cause}")


def _entries(rows: SheetRows, schema: SheetSchema, meanings: dict[str, list[str]]) -> dict[str, Entry]:
    def names_in(column: str | None) -> list[str]:
        cells = rows.columns[column] if column else [""] * len(rows.bags)
        return list(map(usual_spellings(cells, name_key).__getitem__, cells))

    columns, own_columns, speakers = rows.columns, column_readers(schema), names_in(schema.reader)
    facts = {role: names_in(column) for role in FACTS if (column := getattr(schema, role))}
    if schema.split:
        facts["side"] = read_sides(schema.split, names_in(schema.split))
    if schema.truth and schema.truth not in schema.labels:
        for place, cell in zip(rows.places, columns[schema.truth], strict=True):
            if meanings[cell][1:]:
                raise InputError(f"{place}: the true label {cell!r} means more than one class")
        facts["label"] = ["".join(meanings[cell]) for cell in columns[schema.truth]]
    entries = {bag: Entry() for bag in rows.bags}
    for row, bag in enumerate(rows.bags):
        entry = entries[bag]
        for column in schema.labels:
            reader = speakers[row] or (column if column in own_columns else "")
            entry.add(reader, meanings[columns[column][row]])
        for column in schema.flags:
            if FLAGS[fold(columns[column][row])]:
                entry.add(speakers[row], meanings[column])
        for fact, values in facts.items():
            if (value := values[row]) and value != (earlier := getattr(entry, fact) or value):
                raise InputError(
                    f"{rows.places[row]}: {bag!r} has {fact} {value!r} here and {earlier!r} above"
                )
            setattr(entry, fact, value or getattr(entry, fact))
    return entries


def _check_unused(rows: SheetRows, schema: SheetSchema, classes: set[str]) -> None:
    for before, column in pairwise(rows.columns):
        if unnamed := UNNAMED.fullmatch(column):
            cells = rows.columns[column]
            if unnamed[1] in (*schema.columns(), *rows.keys):
                raise InputError(f"has more than one column named {unnamed[1]!r}: give each its own name")
            goes_on = before in schema.labels and 2 * sum(map(bool, cells)) >= len(cells)
            if not unnamed[1] and (goes_on or not classes.isdisjoint(map(fold, cells))):
                raise InputError(
                    f"may have classes under no name {column}: name the column, or part a list by ;"
                )
    empty = [column for column in schema.labels if not any(rows.columns[column])]
    warn_of(schema.sheet, "columns that are empty", empty)


def _check_groups(entries: dict[str, Entry], column: str, *, is_given: bool, of_all: bool) -> None:
    of_patients: dict[str, str] = {}
    for bag, entry in entries.items():
        if not entry.group and (entry.candidates() or (of_all and not entry.side)):
            raise InputError(f"{bag!r} has no {column}: give every bag one, or name another --group-column")
        patient = None if is_given else barcode_patient(bag)
        if patient and entry.group and of_patients.setdefault(patient, entry.group) != entry.group:
            raise InputError(
                f"column {column!r} divides the slides of patient {patient}, so it or the barcodes could give "
                "the group: rename the column to go by the barcodes, or name it with --group-column"
            )
