"""The `SheetSchema` of a sheet: from the options, or else from the documented names in its header.

The rows can make a choice too doubtful to go on with. They never turn it into another.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mipl_runtime._internal.bags import SheetSchema, fold, plain, quoted
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.sheets import header
from mipl_runtime._internal.sheets.header import is_called, only_one
from mipl_runtime._internal.sheets.joining import SheetRows
from mipl_runtime._internal.sheets.names import name_key

# No reader writes one of these for a class.
_TICKS = ("x", "checked", "\u2714\ufe0f", *"\u2022\u25cf\u2713\u2714\u221a\u2611\u2612\u2705")
_YES = ("1", "1.00", "true", "yes", "y", "wahr", "vrai", "ja", "oui", "sí", *_TICKS)
_NO = ("0", "0.00", "false", "no", "n", "unchecked", "\u2610", "falsch", "faux", "nein", "non", "")
FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)  # by folded cell

_GROUPS_OR_CLASSES = ("case", "animal", "person", "mouse", "rat")
_COUNT = re.compile(r"\d*\.?\d+")
_CODE = re.compile(r"[^\W\d]+[\s_-]?\d[\w./-]*")  # such as P-012

Columns = Mapping[str, Sequence[str]]


def resolve(rows: SheetRows, given: SheetSchema, classes: Collection[str]) -> SheetSchema:
    """`given` has the columns that options name. Any `classes` that are known already are folded."""
    free = [name for name in rows.columns if name not in ("", *rows.keys, *given.columns())]

    def called(*patterns: re.Pattern[str]) -> list[str]:
        return [name for name in free if is_called(name, *patterns) and name not in (*labels, *flags)]

    labels, flags = list(given.labels), list[str]()
    labels = labels or _check_labels(rows.columns, called(header.LABELS))
    # `label` is a reading beside a column that is surely the truth, or where nothing else is one.
    label = [name for name in free if plain(name) == "label"]
    if not labels and (given.truth or called(header.TRUTH) != label):
        labels = label
    truth = given.truth or only_one(called(header.TRUTH), "truth")
    if labels[1:] and _are_flags(rows.columns, labels, truth, classes):
        labels, flags = [], labels
    elif not labels:
        lone = truth if label else only_one(called(header.LONE_LABEL), "label")
        taken = called(header.ID, *header.ROLE_NAMES.values())
        taken = [name for name in taken if fold(name) not in (*classes, *_GROUPS_OR_CLASSES)]
        others = [name for name in free if name not in (*taken, lone)]
        flags = _find_flags(rows.columns, others, truth or lone, classes)
        if lone and not flags:
            labels = label = [lone]
    if len(labels) == 1 and (given.labels or labels == label):
        truth = truth or labels[0]

    schema = replace(given, labels=tuple(labels), flags=tuple(flags), truth=truth)
    found = {role: called(pattern) for role, pattern in header.ROLE_NAMES.items()}
    if not given.reader:
        found["reader"] = _check_readers(rows, schema, found["reader"], are_chosen=bool(given.labels))
    if not given.group:
        found["group"] = _check_groups(rows, schema, found["group"])
    roles: dict[str, Any] = {role: getattr(schema, role) or only_one(found[role], role) for role in found}
    used = {*labels, *flags, *roles.values()}
    return replace(schema, unused=tuple(name for name in free if name not in used), **roles)


def column_readers(schema: SheetSchema) -> list[str]:
    """The columns of labels that are each one reader's."""
    if len(schema.labels) == 1:
        return [name for name in schema.labels if is_called(name, header.ONE_READER)]
    return [name for name in schema.labels if not is_called(name, header.LIST_ITEM)]


def _check_labels(columns: Columns, found: list[str]) -> list[str]:
    """Beside `diagnosis 1`, a column `reader 1` may hold the reader's name."""
    own = [name for name in found if is_called(name, header.ONE_READER)]
    rest = [name for name in found if not is_called(name, header.ONE_READER, header.LIST_ITEM)]
    ours, theirs = ({cell for row in _filled_rows(columns, names) for cell in row} for names in (own, rest))
    if ours and theirs and ours.isdisjoint(theirs):
        raise InputError(
            f"columns {own[0]!r} and {rest[0]!r} have no class in common: name the readings with --label-column"
        )
    return found


def _check_readers(rows: SheetRows, schema: SheetSchema, found: list[str], *, are_chosen: bool) -> list[str]:
    """A column `pathologist` says who spoke, unless each reader has a column: then it says who signed the case."""
    has_own_columns = len(column_readers(schema)) > 1
    written = {fold(cell) for name in schema.labels for cell in set(rows.columns[name])}
    for name in found:
        pairs = {(bag, cell) for bag, cell in zip(rows.bags, rows.columns[name], strict=True) if cell}
        classes = sum(fold(cell) in written and not cell.isdecimal() for _, cell in pairs)
        if len(pairs) > len({bag for bag, _ in pairs}):
            is_doubtful = has_own_columns
        else:
            is_doubtful = 2 * classes > len(pairs) and not (has_own_columns and are_chosen)
        if is_doubtful:
            raise InputError(
                f"column {name!r} could name readers or classes: give it to --reader-column, --label-column or "
                "--truth-column, or rename it to leave it out"
            )
    return [] if has_own_columns else found


def _check_groups(rows: SheetRows, schema: SheetSchema, found: list[str]) -> list[str]:
    """Columns that divide the bags alike, such as a patient's name and number, are no rivals."""
    if linked := [name for name in rows.links if is_called(name, header.PATIENT)]:
        return linked[:1]
    found = [name for name in found if any(rows.columns[name])]
    if any(is_called(name, header.PATIENT) for name in found):
        found = [name for name in found if not is_called(name, header.STUDY)]
    elif rows.links:
        found += rows.links
    elif not any(is_called(name, header.STUDY) for name in found):
        others = rows.columns.keys() - {"", *rows.keys, *schema.columns()}
        likely = [name for name in sorted(others) if _may_be_patients(rows, name, is_rival=bool(found))]
        if likely and not found:
            raise InputError(
                f"column {likely[0]!r} may hold patients, whose slides no split may divide: give it to "
                f"--group-column, or if it does not, give that option the ids' column, {rows.keys[0]!r}"
            )
        found += likely
    divisions: dict[tuple[int, ...], str] = {}
    for name in found:
        numbers: dict[str, int] = {}
        division = tuple(numbers.setdefault(name_key(cell), len(numbers)) for cell in rows.columns[name])
        divisions.setdefault(division, name)
    return list(divisions.values())


def _may_be_patients(rows: SheetRows, column: str, *, is_rival: bool) -> bool:
    """Such as `Biopsy no`, with many values that bags share. Codes under any name are enough to doubt a `Group`."""
    pairs = {(bag, name_key(cell)) for bag, cell in zip(rows.bags, rows.columns[column], strict=True) if cell}
    distinct, count = {code for _, code in pairs}, len(set(rows.bags))
    is_named = header.NUMBERED.fullmatch(column) or (is_rival and all(map(_CODE.fullmatch, distinct)))
    is_shared = max(min(count / 4, 8), 2) < len(distinct) < len(pairs)
    has_role = is_called(column, header.ID) or header.describes_bag(column)
    return bool(is_named) and is_shared and 0.9 * count < len(pairs) < 1.1 * count and not has_role


def _find_flags(columns: Columns, others: list[str], truth: str | None, known: Collection[str]) -> list[str]:
    """Columns of yes and no may also be clinical data, or readers of two classes."""
    if (declared := [name for name in others if fold(name) in known])[1:]:
        return declared
    words = {name: [fold(cell) for cell in columns[name] if cell] for name in others}
    binary = [
        name
        for name, cells in words.items()
        if 0 < len(cells) <= 2 * sum(cell in FLAGS for cell in cells) and not header.UNNAMED.fullmatch(name)
    ]
    said = [{FLAGS.get(cell, True) for cell in row} for row in _filled_rows(columns, binary)]
    if truth:
        have_columns = {fold(cell) in map(fold, binary) for cell in set(columns[truth]) if cell}
        if len(have_columns) > 1 and binary[1:]:
            raise InputError(
                f"only some names under {truth!r} have a column: list the classes in a --class-map"
            )
        are_flags = True in have_columns
    else:
        are_flags = {False} not in said or (binary == others and {True} not in said)
    if not are_flags or not binary[1:]:
        return []
    users = Counter(word for name in binary for word in set(words[name]))
    always = [name for name in binary if columns[name][5:] and all(map(FLAGS.get, map(fold, columns[name])))]
    if odd := [name for name in binary if name in always or all(users[word] == 1 for word in words[name])]:
        raise InputError(
            f"column {odd[0]!r} may be a class, but is not ticked like the rest of {quoted(binary)}: "
            "list the classes in a --class-map"
        )
    return binary


def _are_flags(columns: Columns, named: Sequence[str], truth: str | None, classes: Collection[str]) -> bool:
    """Whether several columns of labels are classes, or else readers.

    Classes are never all alike in a row, and readers agree on more than one word, and more often than by chance.
    All that lies between is refused, so one more row cannot turn the one into the other.
    """
    rows = _filled_rows(columns, named)
    binary = [row for row in rows if set(row) <= FLAGS.keys()]
    words = {cell for row in rows for cell in row}
    agreed = {row[0] for row in rows if len(set(row)) == 1}.difference(_TICKS)
    if any(is_called(name, header.ONE_READER) for name in named):
        return False
    if 2 * len(binary) < len(rows):
        sums = {round(sum(map(float, row)), 1) for row in rows} if all(map(_COUNT.fullmatch, words)) else ()
        never_agree = (
            named[2:] and not agreed and (len(words) == 2 or len(sums) == 1)
        )  # other ticks, or votes
        if rows[3:] and (len(words) == 1 or never_agree) and not words <= set(classes):
            raise InputError(
                f"columns {quoted(named)} look like a column for each class, but hold {quoted(sorted(words))}: "
                "write 1 and 0, or if they are readers, list their classes in a --class-map"
            )
        return False
    known = {*classes, *map(fold, columns[truth] if truth else ())}
    are_known = all(fold(name) in known for name in named)
    if are_known or words.issubset(known if agreed else classes):
        return are_known
    if words >= {"x", "y"} and words.isdisjoint(_NO):  # two classes, and not two ways to tick
        return False
    agreed |= {cell for row in rows for cell in row if cell not in FLAGS and row.count(cell) > 1}
    if not agreed:
        return True
    ticks = [(sum(FLAGS[cell] for cell in row), len(row)) for row in binary]
    share = sum(yes for yes, _ in ticks) / sum(filled for _, filled in ticks)
    beyond_chance = sum(yes * (yes - 1) - share**2 * filled * (filled - 1) for yes, filled in ticks)
    if len(agreed) == 1 or (binary == rows and beyond_chance < 0):
        raise InputError(
            f"columns {quoted(named)} could be classes, or readers of the classes {quoted(sorted(words))}: "
            "list the classes in a --class-map"
        )
    return False


def _filled_rows(columns: Columns, names: Sequence[str]) -> list[list[str]]:
    """Folded, and without empty cells."""
    rows = zip(*(columns[name] for name in names), strict=True)
    return [[fold(cell) for cell in row if cell] for row in rows if any(row)]
