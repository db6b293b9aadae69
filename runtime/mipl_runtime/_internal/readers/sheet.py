"""The label sheet: what the readers thought of each bag."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Bags, check_spelling
from mipl_runtime._internal.base import MAX_CLASSES, InputError, check_limit, naming, open_input
from mipl_runtime._internal.readers.roles import FLAGS, Roles, find_roles
from mipl_runtime._internal.readers.tables import Table, clean, read_text_table

_EXTENSION = re.compile(
    r"\.(h5|hdf5|pt|npy|npz|svs|ndpi|mrxs|scn|czi|bif|vsi|dcm|tiff?|png|jpe?g)$", re.IGNORECASE
)
_NAMED_IDS = 10
_BLANKS = {"na", "n/a", "#n/a", "nan", "null", "-", "?"}  # what people and programs write for nothing


@dataclass
class Entry:
    """All that a sheet's rows say of one bag."""

    candidates: list[str] = field(default_factory=list)
    label: str | None = None
    group: str | None = None


def read_sheet(path: Path, ids: Sequence[str]) -> dict[str, Entry]:
    """The entries of those `ids` that the sheet lists, in the sheet's order."""
    open_input(path).close()
    with naming(path):
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError("is a workbook: save the sheet as CSV UTF-8")
        table = read_text_table(path)
        roles = find_roles(table)
        if roles.ignored:
            warnings.warn(f"{path}: columns that are not used: {str(roles.ignored)[1:-1]}", stacklevel=1)
        return gather(table, roles, ids, path)


def apply_sheet(bags: Bags, path: Path, classes: Sequence[str] | None) -> Bags:
    entries = read_sheet(path, bags.ids.tolist())
    with naming(path):
        return annotate(bags, entries, classes)


def annotate(bags: Bags, entries: dict[str, Entry], classes: Sequence[str] | None) -> Bags:
    """Bags with no entry are left out; or given a model's `classes`, kept with all of them as candidates."""
    if classes is None and len(entries) < len(bags):
        bags = bags.select(np.isin(bags.ids, list(entries)))
    used = sorted({name for entry in entries.values() for name in entry.candidates})
    # A sheet with no true labels keeps the file's own.
    if bags.labels is not None and not any(entry.label for entry in entries.values()):
        names = bags.class_names()
        for name, label in zip(bags.ids.tolist(), bags.labels.tolist(), strict=True):
            if name in entries and label != UNKNOWN:
                entries[name].label = names[label]
    truths = sorted({entry.label for entry in entries.values() if entry.label})
    if classes is None:
        check_learnable(entries.values())
    check_limit(len(used), MAX_CLASSES, "classes")
    position = {clean(name): index for index, name in enumerate(classes or used)}
    if unknown := [name for name in (*used, *truths) if name not in position]:
        raise InputError(f"class {unknown[0]!r} is not one of the model's: {list(position)}")

    listed = [entries.get(name, Entry(list(position))) for name in bags.ids.tolist()]
    candidates = np.zeros((len(bags), len(position)), np.bool_)
    for flags, entry in zip(candidates, listed, strict=True):
        flags[[position[name] for name in entry.candidates]] = True
    labels = np.array([UNKNOWN if entry.label is None else position[entry.label] for entry in listed])
    grouped = any(entry.group for entry in listed)
    return replace(
        bags,
        classes=np.array(classes or used, np.str_),
        candidates=candidates,
        labels=labels if (labels != UNKNOWN).any() else None,
        groups=np.array([entry.group or "" for entry in listed]) if grouped else bags.groups,
    )


def check_learnable(entries: Collection[Entry]) -> None:
    used = {name for entry in entries for name in entry.candidates}
    if unnamed := {entry.label for entry in entries if entry.label} - used:
        raise InputError(
            f"true label {min(unnamed)!r} is no bag's candidate, so it cannot be learned: mend it or blank it"
        )


def gather(table: Table, roles: Roles, ids: Sequence[str], source: Path) -> dict[str, Entry]:
    """Several rows for one id, such as one for each reader, have their candidates united."""
    key, truth, group = roles.id, roles.truth, roles.group
    cells = {cell for column in roles.opinions for cell in table[column]}
    # One separator for the whole sheet, so that "carcinoma, NOS" is the same in every row.
    separator = "[;|]" if any(re.search("[;|]", cell) for cell in cells) else ","
    if truth in roles.opinions and (doubt := _not_one_label(table, key, str(truth), separator)):
        warnings.warn(f"{source}: {truth} gives candidates, but no true labels, since {doubt}", stacklevel=1)
        truth = None

    spellings = _spellings(ids)
    entries: dict[str, Entry] = {}
    strangers: dict[str, None] = {}
    for number, row in table.to_dict("index").items():
        with naming(f"row {number}"):
            name = _match(row[key], spellings)
            if name is None:
                strangers[row[key]] = None
                continue
            entry = entries.setdefault(name, Entry())
            named = [name for column in roles.opinions for name in _split(row[column], separator)]
            named += [column for column in roles.flags if FLAGS[row[column].lower()]]
            if blank := [
                name
                for name in (*named, row.get(truth, ""), row.get(group, ""))
                if name.casefold() in _BLANKS
            ]:
                raise InputError(f"{blank[0]!r} looks like a blank: leave the cell empty, or rename it")
            entry.candidates = list(dict.fromkeys(entry.candidates + named))
            for attribute, column in (("label", truth), ("group", group)):
                if column and row[column]:
                    if getattr(entry, attribute) not in (None, row[column]):
                        raise InputError(
                            f"{name!r} has {column} {row[column]!r} here and {getattr(entry, attribute)!r} above"
                        )
                    setattr(entry, attribute, row[column])

    if not entries:
        raise InputError(f"none of its ids, such as {table[key].iloc[0]!r}, is a bag's, such as {ids[0]!r}")
    entries = {name: entry for name, entry in entries.items() if entry.candidates}
    if not entries:
        raise InputError("gives no bag any candidates")
    if group and (groupless := [name for name, entry in entries.items() if not entry.group]):
        raise InputError(f"{groupless[0]!r} has no {group}: give every bag one, or remove the column")
    _check_classes({name for entry in entries.values() for name in (*entry.candidates, entry.label) if name})
    check_spelling({entry.group for entry in entries.values() if entry.group}, "groups")
    for found, what in (
        (list(strangers), "ids that match no bag"),
        ([name for name in ids if name not in entries], "bags with no row, or no candidates"),
    ):
        if found:
            more = f" and {len(found) - _NAMED_IDS:,} more" if found[_NAMED_IDS:] else ""
            warnings.warn(
                _SheetWarning(
                    f"{source}: {what}: {str(found[:_NAMED_IDS])[1:-1]}{more}", f"{what}: {str(found)[1:-1]}"
                ),
                stacklevel=1,
            )
    return entries


class _SheetWarning(UserWarning):
    def __init__(self, message: str, in_full: str) -> None:
        super().__init__(message)
        self.in_full = in_full


def _check_classes(names: set[str]) -> None:
    """Each slip of the keyboard would be a class of its own."""
    check_spelling(names, "classes")
    seen: dict[str, str] = {}
    for name in sorted(names):
        if any(unicodedata.category(letter) == "Cc" for letter in name):
            raise InputError(f"class {name!r} holds a line break or another control character: remove it")
        if (other := seen.setdefault(unicodedata.normalize("NFKC", name).rstrip("."), name)) != name:
            raise InputError(
                f"classes {other!r} and {name!r} differ only by a full stop or in the form of their letters: "
                "spell them alike"
            )


def _not_one_label(table: Table, key: str, column: str, separator: str) -> str | None:
    given = table[table[column] != ""]
    counts = given.groupby(key, sort=False)[column].nunique()
    if (counts > 1).any():
        return f"the rows of {counts.index[counts > 1][0]!r} differ"
    return next(
        (f"it holds the set {cell!r}" for cell in given[column] if len(_split(cell, separator)) > 1), None
    )


def _split(cell: str, separator: str) -> list[str]:
    """Brackets and quotes are how pandas and NumPy write a list."""
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        quoted = [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)]
        bare = cell[1:-1]
        parts = quoted or re.split("[,;|]" if re.search("[,;|]", bare) else r"\s", bare)
    else:
        parts = re.split(separator, cell)
    return [name for part in parts if (name := part.strip())]


def _spellings(ids: Sequence[str]) -> dict[str, list[str]]:
    """The bags that each way of naming one could mean: with or without folders and an extension."""
    spellings = defaultdict(list)
    for name in ids:
        whole = clean(name)
        for spelling in {
            PurePosixPath(whole).name,
            _EXTENSION.sub("", whole),
            _EXTENSION.sub("", PurePosixPath(whole).name),
        }:
            spellings[spelling].append(name)
    return spellings | {clean(name): [name] for name in ids}


def _match(cell: str, spellings: dict[str, list[str]]) -> str | None:
    path = cell.replace("\\", "/").removeprefix("./")
    stem = _EXTENSION.sub("", path)
    matches = spellings.get(cell) or spellings.get(path) or spellings.get(stem)
    if not matches and stem != path:  # the path of a file, for a bag that is known by the file's name alone
        matches = [name for name in spellings.get(PurePosixPath(stem).name, []) if "/" not in name]
    if matches and matches[1:]:
        raise InputError(f"{cell!r} could be {matches[0]} or {matches[1]}: give its whole name")
    return matches[0] if matches else None
