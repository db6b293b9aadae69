"""What Table I of the paper says of a data set, and what is wrong with it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Bags, Readings, as_texts, in_pieces, quoted
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.diagnostics import diagnose_training_bags, fingerprint_bags


def describe_bags(bags: Bags) -> dict[str, str]:
    facts = {"bags": f"{len(bags):,}", "instances": f"{len(bags.instances):,}"}
    if not len(bags):
        return facts
    sizes = np.diff(bags.offsets)
    facts["instances a bag"] = f"{sizes.min():,} to {sizes.max():,}, mean {sizes.mean():,.2f}"
    facts["features"] = f"{bags.width:,}"
    if names := bags.class_names():
        between = "; " if "," in "".join(names) else ", "
        facts["classes"] = f"{len(names)}: {between.join(names)}"
    facts["candidates a bag"] = (
        "none" if bags.candidates is None else f"{bags.candidates.sum() / len(bags):.2f}"
    )
    facts["true labels"] = "none" if bags.labels is None else f"{(bags.labels != UNKNOWN).sum():,}"
    optional = {
        "groups": bags.groups is not None and f"{len(np.unique(bags.groups)):,}",
        "sites": bags.sites is not None and ", ".join(sorted(set(bags.sites.tolist()) - {""}))[:200],
        "slides": bags.slides is not None and f"{len(bags.slides.ids):,}",
        "readers": bags.readings is not None and _readers(bags.readings),
        "extractor": bags.extractor and bags.extractor[:200],
        "columns": bags.columns and quoted(bags.columns),
        "tile size": bags.tile_microns and f"{bags.tile_microns:g} micrometres",
        "generator": bags.generator and _settings(bags.generator),
    }
    return facts | {name: value for name, value in optional.items() if value}


def _settings(generator: str) -> str:
    """Its name, and then its settings as --set takes them."""
    try:
        settings = dict(json.loads(generator))
        name = settings.pop("name")
    except (ValueError, TypeError, KeyError, RecursionError):  # a bag file's author may write anything
        return generator[:200]
    return f"{name}: {', '.join(f'{key}={value!s:.40}' for key, value in settings.items())}"


def _readers(readings: Readings) -> str:
    names = readings.names[np.unique(readings.readers)].tolist()
    shown = ", ".join(names[:10]) + (", ..." if names[10:] else "")
    return f"{len(names):,}: {shown}; {len(readings):,} readings"


def diagnose(bags: Bags) -> Iterator[str]:
    """What does not stop a run, but may spoil it."""

    def listing(what: str, names: Iterable[object]) -> Iterator[str]:
        if listed := ", ".join(map(repr, names)):
            yield f"{what}: {listed}"

    if not len(bags):
        return
    ids = bags.ids.tolist()
    yield from listing(
        "ids that come more than once", (name for name, count in Counter(ids).items() if count > 1)
    )
    low, high, twins = np.full(bags.width, np.inf), np.full(bags.width, -np.inf), defaultdict(list)
    for rows in in_pieces(bags.instances):
        low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
    for name, fingerprint in zip(ids, fingerprint_bags(bags).tolist(), strict=True):
        twins[fingerprint].append(name)
    for bag in range(len(bags)):
        try:
            bags.coords_of(bag)
        except InputError as error:
            yield str(error)
    yield from listing("bags with the same instances", (names for names in twins.values() if names[1:]))
    yield from listing("features that never vary, from 0", np.flatnonzero(low == high).tolist())
    yield from diagnose_training_bags(bags, most_named=None)
    if (candidates := bags.candidates) is not None:
        classes = as_texts(bags.class_names())
        yield from listing("classes that are never a candidate", classes[~candidates.any(axis=0)].tolist())
        yield from listing("classes that are always a candidate", classes[candidates.all(axis=0)].tolist())
        if bags.labels is not None:
            missed = (bags.labels != UNKNOWN) & ~candidates[np.arange(len(bags)), bags.labels]
            yield from listing("bags whose true label is not a candidate", bags.ids[missed].tolist())
