"""Which of a table's columns say what. A column that might matter is never passed over in silence."""

import re
from typing import NamedTuple

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.readers.tables import Table, find_column, plain

FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}

# Of plain names. Ids are by preference, since a sheet may have several.
_IDS = ("id", "bag", "bagid", "slide", "slideid", "image", "file", "filename", "path")
_OPINION = re.compile(r"(candidates?|labels|diagnosis)\d*|(reader|pathologist|rater|annotator)(\d+|[abcdef])")
_TRUTH = re.compile("truelabel|truth|label")
_GROUP = re.compile("(group|patient|case|subject)(id)?")
_READER = re.compile("(reader|pathologist|rater|annotator)(id)?")  # who spoke, which plays no part
_COUNTER = re.compile(r"index|class|instance(id)?|unnamed:\d+")


class Roles(NamedTuple):
    id: str
    opinions: list[str]  # columns that name candidates
    flags: list[str]  # columns that are a class each
    truth: str | None
    group: str | None
    ignored: list[str]


def describes_bag(column: str) -> bool:
    return any(pattern.fullmatch(plain(column)) for pattern in (_OPINION, _TRUTH, _GROUP))


def names_bag(column: str) -> bool:
    return plain(column) in _IDS


def refuse_non_features(features: Table) -> None:
    """Numbers that name a thing would train and predict without complaint."""
    for name in features.columns:
        if describes_bag(name) or names_bag(name) or _COUNTER.fullmatch(plain(name)):
            raise InputError(f"column {name!r} does not look like a feature: give --exclude {name!r}")


def find_roles(table: Table, key: str | None = None, label: str | None = None) -> Roles:
    """`key` and `label` are the columns that the user named. Given a `key`, there need be no candidates."""
    header, needed = list(table.columns), key is None
    key = key or find_column(table, _IDS)
    if key is None:
        raise InputError(f"has no column named id, slide_id, bag or image: its first row is {header[:8]}")
    free = [name for name in header if name not in (key, label)]
    opinions, truths, groups, readers = (
        [name for name in free if pattern.fullmatch(plain(name))]
        for pattern in (_OPINION, _TRUTH, _GROUP, _READER)
    )
    others = [
        name for name in free if name not in (*opinions, *truths, *groups, *readers) and not names_bag(name)
    ]
    # `label` is a reader's opinion beside a column that is surely the truth, or where nothing else is one.
    if label is None and "label" in map(plain, truths) and truths[1:] and not opinions:
        label = truths.pop([plain(name) for name in truths].index("label"))
    for role, found in (
        ("the true label", truths),
        ("the group", groups),
        ("labels", [label, *opinions] if label else []),
    ):
        if found[1:]:
            raise InputError(
                f"columns {found[0]!r} and {found[1]!r} could both give {role}: rename or drop one"
            )
    truth, group = next(iter(truths), label), next(iter(groups), None)
    if label or opinions:
        return Roles(key, [label] if label else opinions, [], truth, group, others)

    flags = [
        name
        for name in others
        if table[name].str.lower().isin(list(FLAGS)).all() and table[name].ne("").any()
    ]
    # Beside a label, columns of 0 and 1 are classes only if the labels are among them: else they are clinical data.
    if flags[1:] and (set(table[truth]) <= {"", *flags} if truth else flags == others):
        return Roles(key, [], flags, truth, group, [name for name in others if name not in flags])
    if truth and plain(truth) == "label":
        return Roles(key, [truth], [], truth, group, others)
    if not needed:
        return Roles(key, [], [], truth, group, others)
    if len(header) == 2 and others:
        return Roles(key, others, [], None, None, [])
    raise InputError(
        f"needs a column named candidates or label, or one of 0 and 1 for each class: it has {header[:8]}"
    )
