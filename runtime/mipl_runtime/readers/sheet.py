"""The label sheet: what the readers thought of each bag."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from mipl_runtime import limits
from mipl_runtime.bags import UNKNOWN, Bags
from mipl_runtime.errors import InputError, naming
from mipl_runtime.files import open_input
from mipl_runtime.readers.tables import Table, clean, find_column, plain, read_text_table

# By preference, where a sheet has several.
ID_COLUMNS = ("id", "bag", "bag_id", "slide", "slide_id", "image", "file", "filename", "file_name", "path")
CANDIDATE_COLUMNS = ("candidates", "candidate", "labels", "diagnosis")
TRUTH_COLUMNS = ("true_label", "truth", "label")
GROUP_COLUMNS = ("group", "patient", "patient_id", "case_id")

_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_EXTENSION = re.compile(
    r"\.(h5|hdf5|pt|npy|npz|svs|ndpi|mrxs|scn|czi|bif|vsi|dcm|tiff?|png|jpe?g)$", re.IGNORECASE
)
_NAMED_IDS = 10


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
        return gather(read_text_table(path), ids, path)


def apply_sheet(bags: Bags, path: Path, classes: Sequence[str] | None) -> Bags:
    entries = read_sheet(path, bags.ids.tolist())
    with naming(path):
        return annotate(bags, entries, classes)


def annotate(bags: Bags, entries: dict[str, Entry], classes: Sequence[str] | None) -> Bags:
    """Bags with no entry are left out; or given a model's `classes`, kept with all of them as candidates."""
    if classes is None and len(entries) < len(bags):
        bags = bags.select(np.isin(bags.ids, list(entries)))
    used = sorted({name for entry in entries.values() for name in (*entry.candidates, entry.label) if name})
    limits.check_limit(len(used), limits.MAX_CLASSES, "classes")
    position = {clean(name): index for index, name in enumerate(classes or used)}
    if unknown := [name for name in used if name not in position]:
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


def gather(table: Table, ids: Sequence[str], source: Path) -> dict[str, Entry]:
    """Several rows for one id, such as one for each reader, have their candidates united."""
    key, truth, group = (find_column(table, names) for names in (ID_COLUMNS, TRUTH_COLUMNS, GROUP_COLUMNS))
    if key is None:
        raise InputError(
            f"has no column named id, slide_id, bag or image: its first row is {list(table.columns)[:8]}"
        )
    opinions, flags = _opinion_columns(table, key, truth)
    if truth in opinions and not _one_label_each(table, key, str(truth)):
        truth = None  # a column `label` that holds sets, or readers who differ, is not the truth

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
            named = [name for column in opinions for name in _split(row[column])]
            named += [column for column in flags if _FLAGS[row[column].lower()]]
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
    _check_spelling({name for entry in entries.values() for name in (*entry.candidates, entry.label) if name})
    for found, what in (
        (list(strangers), "ids that match no bag"),
        ([name for name in ids if name not in entries], "bags with no row, or no candidates"),
    ):
        if found:
            more = f" and {len(found) - _NAMED_IDS:,} more" if found[_NAMED_IDS:] else ""
            warnings.warn(
                SheetWarning(
                    f"{source}: {what}: {str(found[:_NAMED_IDS])[1:-1]}{more}", f"{what}: {str(found)[1:-1]}"
                ),
                stacklevel=1,
            )
    return entries


class SheetWarning(UserWarning):
    def __init__(self, message: str, in_full: str) -> None:
        super().__init__(message)
        self.in_full = in_full


def refuse_non_features(features: Table) -> None:
    """Numbers that name a thing would train and predict without complaint."""
    names = (
        *ID_COLUMNS,
        *CANDIDATE_COLUMNS,
        *TRUTH_COLUMNS,
        *GROUP_COLUMNS,
        "index",
        "class",
        "instance",
        "instance_id",
    )
    if suspect := find_column(features, names):
        raise InputError(f"column {suspect!r} does not look like a feature: give --exclude {suspect!r}")


def _opinion_columns(table: Table, key: str, truth: str | None) -> tuple[list[str], list[str]]:
    """The columns that name candidates, or else those that flag a class each."""
    if named := find_column(table, CANDIDATE_COLUMNS):
        return [named], []
    others = [
        name for name in table.columns if plain(name) not in (*ID_COLUMNS, *TRUTH_COLUMNS, *GROUP_COLUMNS)
    ]
    if readers := [name for name in others if re.fullmatch(r"reader_?(\d+|[a-z])", plain(name))]:
        return readers, []
    flags = [name for name in others if table[name].str.lower().isin(list(_FLAGS)).all()]
    # Beside a label, 0 and 1 columns are classes only if the labels are among them: else they are clinical data.
    if flags == others and len(flags) > 1 and (truth is None or set(table[truth]) <= {"", *flags}):
        return [], flags
    if truth:
        return [truth], []
    if list(table.columns) == [key, *others[:1]] and others:
        return others, []
    raise InputError(
        f"needs a column named candidates or label, or one of 0 and 1 for each class: it has {list(table.columns)[:8]}"
    )


def _one_label_each(table: Table, key: str, column: str) -> bool:
    given = table[table[column] != ""]
    return bool(given.groupby(key)[column].nunique().le(1).all()) and all(
        len(_split(cell)) == 1 for cell in set(given[column])
    )


def _split(cell: str) -> list[str]:
    """At semicolons or bars, else at commas. Brackets and quotes are how pandas writes a list."""
    listed = cell[:1] + cell[-1:] in ("[]", "{}")
    parts = re.split("[;|]" if re.search("[;|]", cell) else ",", cell[1:-1] if listed else cell)
    return [name for part in parts if (name := part.strip().strip("'\"") if listed else part.strip())]


def _check_spelling(names: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (other := seen.setdefault("".join(name.casefold().split()), name)) != name:
            raise InputError(
                f"classes {other!r} and {name!r} differ only in case or spaces: spell them alike"
            )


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
