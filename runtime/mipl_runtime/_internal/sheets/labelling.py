"""What a sheet says of each bag, and giving that to `Bags`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mipl_runtime._internal.bags import (
    UNKNOWN,
    Bags,
    SheetSchema,
    as_texts,
    fold,
    group_by_barcode,
    merge_groups,
    unite_readings,
)
from mipl_runtime._internal.base import MAX_CLASSES, InputError, check_limit, naming

NO_NAME = "(no name)"  # the reader of a row that names none, in a sheet that names others
FACTS = ("group", "site")  # each is a text for a bag: a field of `Entry`, and with an s of `Bags`


@dataclass
class Entry:
    """All that a sheet's rows say of one bag."""

    readings: dict[str, list[str]] = field(default_factory=dict)  # the classes that each reader named
    label: str | None = None
    group: str | None = None
    site: str | None = None
    side: str | None = None

    def add(self, reader: str, named: list[str]) -> None:
        if named:
            reader = reader or NO_NAME
            self.readings[reader] = list(dict.fromkeys(self.readings.get(reader, []) + named))

    def candidates(self) -> list[str]:
        return list(dict.fromkeys(name for named in self.readings.values() for name in named))


@dataclass(frozen=True)
class Sheet:
    name: str
    entries: dict[str, Entry]  # by id, in the sheet's order
    gives_candidates: bool
    readers: Sequence[str] = ()
    declared: Sequence[str] = ()  # by a class map, in its order
    model_classes: Sequence[str] | None = None
    schemas: Sequence[SheetSchema] = ()

    def only(self, ids: Iterable[str]) -> "Sheet":
        return replace(self, entries={bag: self.entries[bag] for bag in ids if bag in self.entries})

    def classes(self) -> list[str]:
        named = {name for entry in self.entries.values() for name in entry.candidates()}
        return sorted({fold(name): name for name in (*self.declared, *named)}.values())

    def check_learnable(self, labels: Iterable[str | None] = ()) -> None:
        truths = {entry.label for entry in self.entries.values()} | set(labels)
        classes = set(map(fold, self.classes()))
        if unnamed := {name for name in truths if name and fold(name) not in classes}:
            raise InputError(
                f"true label {min(unnamed)!r} is no bag's candidate, so it cannot be learned: mend it or blank it, "
                "or name another column with --truth-column"
            )


def label_bags(bags: Bags, sheets: Sequence[Sheet], bag_by: str | None) -> Bags:
    """Later sheets overrule earlier ones, and then groups become bags if that is asked for.

    Bags with no entry are left out; or if the sheets were read for a model, kept with every class a candidate.
    """
    for sheet in sheets:
        with naming(sheet.name):
            bags = _apply(sheet, bags)
    bags = group_by_barcode(bags)
    bags = merge_groups(bags) if bag_by == "group" else replace(bags, bag_by=bags.bag_by or bag_by)
    if bags.candidates is not None and any(sheet.gives_candidates for sheet in sheets):
        bags = replace(bags, candidates=bags.candidates | ~bags.candidates.any(axis=1, keepdims=True))
    return bags


def _apply(sheet: Sheet, bags: Bags) -> Bags:
    if sheet.gives_candidates and sheet.model_classes is None:
        listed = [bag in sheet.entries for bag in bags.ids.tolist()]
        bags = bags if all(listed) else bags.select(listed)
    entries = [sheet.entries.get(bag) or Entry() for bag in bags.ids.tolist()]
    fields: dict[str, Any] = {"class_order": tuple(sheet.declared) or bags.class_order}
    for role in FACTS:
        if any(texts := [getattr(entry, role) or "" for entry in entries]):
            fields[f"{role}s"] = as_texts(texts)
    bags = replace(bags, schemas=(*bags.schemas, *sheet.schemas), **fields)
    truths = [entry.label for entry in entries]
    if not sheet.gives_candidates and not any(truths):
        return bags
    keeps_own = bags.labels is not None if sheet.gives_candidates else bags.candidates is not None
    if keeps_own and bags.classes is None and sheet.model_classes is not None:
        bags = bags.with_classes(tuple(sheet.model_classes))
    if not any(truths) and bags.labels is not None:  # a sheet with no true labels keeps the file's own
        own = bags.class_names()
        truths = [None if label == UNKNOWN else own[label] for label in bags.labels.tolist()]

    classes = _classes(sheet, bags, truths)
    check_limit(len(classes), MAX_CLASSES, "classes")
    numbers = {fold(name): index for index, name in enumerate(classes)}
    named = {name for entry in entries for name in entry.candidates()} | {name for name in truths if name}
    position = {name: numbers[fold(name)] for name in named if fold(name) in numbers}
    if unknown := named - position.keys():
        owner = "bags'" if sheet.model_classes is None else "model's"
        raise InputError(f"class {min(unknown)!r} is not one of the {owner}: {list(classes)}")
    labels = np.array([position[name] if name else UNKNOWN for name in truths], np.int64)
    bags = replace(bags, classes=as_texts(classes), labels=labels if any(truths) else None)
    if not sheet.gives_candidates:
        return bags
    readers = {reader: index for index, reader in enumerate(sheet.readers)}
    mentions = [
        (bag, readers.get(reader, 0), position[name])
        for bag, entry in enumerate(entries)
        for reader, names in entry.readings.items()
        for name in names
    ]
    owners, speakers, meant = np.array(mentions, np.int64).reshape(-1, 3).T
    candidates = np.zeros((len(bags), len(classes)), np.bool_)
    candidates[owners, meant] = True
    flags = meant[:, None] == np.arange(len(classes)) if readers else None
    readings = None if flags is None else unite_readings(owners, speakers, flags, as_texts(readers))
    return replace(bags, candidates=candidates, readings=readings)


def _classes(sheet: Sheet, bags: Bags, truths: Sequence[str | None]) -> Sequence[str]:
    if not sheet.gives_candidates and bags.candidates is not None:
        return bags.class_names()
    if sheet.model_classes is not None:
        return sheet.model_classes
    if not sheet.gives_candidates:
        return sorted({*filter(None, truths), *sheet.declared})
    sheet.check_learnable(truths)
    return sheet.classes()
