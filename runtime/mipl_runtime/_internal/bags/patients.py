"""Which slides are one patient's, and one bag for each group's slides."""

import re
import warnings
from dataclasses import replace

import numpy as np

from mipl_runtime._internal.bags.arrays import UNKNOWN
from mipl_runtime._internal.bags.collection import Bags
from mipl_runtime._internal.bags.readings import unite_readings
from mipl_runtime._internal.bags.slides import Slides
from mipl_runtime._internal.bags.texts import as_texts, quoted
from mipl_runtime._internal.base import MAX_BAG_SIZE, Indices, InputError, Texts, check_limit

_BARCODE = re.compile(r"TCGA[-._](\w\w)[-._](\w{4})", re.IGNORECASE)


def barcode_patient(name: str) -> str | None:
    """The first twelve letters of a TCGA barcode."""
    return f"TCGA-{match[1]}-{match[2]}".upper() if (match := _BARCODE.search(name)) else None


def group_by_barcode(bags: Bags) -> Bags:
    """If they have no groups, and their ids name their patients. Any other bag is a group of its own."""
    is_too_short = bags.ids.dtype.kind == "U" and bags.ids.itemsize < 4 * len("TCGA-00-0000")
    if bags.groups is not None or is_too_short or "tcga" not in " ".join(ids := bags.ids.tolist()).lower():
        return bags
    patients = list(map(barcode_patient, ids))
    groups = as_texts(patient or name for patient, name in zip(patients, ids, strict=True))
    return replace(bags, groups=groups) if any(patients) else bags


def merge_groups(bags: Bags) -> Bags:
    """In the order of each group's first bag, with candidates united. A bag with no group stays on its own."""
    if bags.groups is None:
        if len(bags) == 1:
            return bags
        raise InputError(
            "bags are made by group, as --bag-by or the model's training asks, but no groups are given: name the "
            "column of patients with --group-column, or give --bag-by slide if each slide is a whole patient"
        )
    numbers: dict[str, int] = {}
    pairs = zip(bags.groups.tolist(), bags.ids.tolist(), strict=True)
    owners = np.array([numbers.setdefault(group or name, len(numbers)) for group, name in pairs], np.int64)
    names, skipped = as_texts(numbers), bags.skipped
    order = np.argsort(owners, kind="stable")
    if (order != np.arange(len(bags))).any():
        bags, owners = bags.select(order), owners[order]
    firsts = np.searchsorted(owners, np.arange(len(names)))
    offsets = np.append(bags.offsets[firsts], bags.offsets[-1])
    check_limit(np.diff(offsets).max(), MAX_BAG_SIZE, "instances in one group")

    slides = bags.slides or Slides(bags.ids, bags.offsets, np.arange(len(bags)))
    sites = [] if bags.sites is None else np.split(bags.sites, firsts[1:])
    if (readings := bags.readings) is not None:
        readings = unite_readings(owners[readings.bags], readings.readers, readings.named, readings.names)
    return replace(
        bags,
        offsets=offsets,
        ids=names,
        groups=names,
        sites=as_texts(" + ".join(sorted(set(own.tolist()) - {""})) for own in sites) if sites else None,
        bag_by="group",
        candidates=None if bags.candidates is None else np.logical_or.reduceat(bags.candidates, firsts),
        labels=None if bags.labels is None else _agreed_labels(bags.labels, firsts, names),
        readings=readings,
        slides=replace(slides, bags=owners[slides.bags]),
        skipped=tuple(entry._replace(position=len(names) + index) for index, entry in enumerate(skipped)),
    )


def by_slide(bags: Bags) -> Bags:
    """The instances alone, with each slide as a bag."""
    parts = bags.slides or bags
    return Bags(bags.instances, parts.offsets, parts.ids, coords=bags.coords)


def keep_slides(bags: Bags, kept: Indices) -> Bags:
    """Only the slides at these rising positions. A bag that loses all of its own is left empty."""
    assert bags.slides is not None
    rest, owners = by_slide(bags).select(kept), bags.slides.bags[kept]
    return replace(
        bags,
        instances=rest.instances,
        coords=rest.coords,
        offsets=rest.offsets[np.searchsorted(owners, np.arange(len(bags) + 1))],
        slides=Slides(rest.ids, rest.offsets, owners),
    )


def _agreed_labels(labels: Indices, firsts: Indices, groups: Texts) -> Indices:
    highest = np.maximum.reduceat(labels, firsts)
    lowest = np.minimum.reduceat(np.where(labels == UNKNOWN, labels.max(), labels), firsts)
    if (differ := lowest < highest).any():
        warnings.warn(
            f"groups with no true label, since those of their slides differ: {quoted(groups[differ])}",
            stacklevel=1,
        )
    return np.where(differ, UNKNOWN, highest)
