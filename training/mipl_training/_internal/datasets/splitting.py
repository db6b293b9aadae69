"""Keeping together the bags that must not be on two sides of a split: a patient's, and those that are identical."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mipl_runtime._internal.bags import Bags, by_slide
from mipl_runtime._internal.base import Indices, InputError, counted
from mipl_runtime._internal.diagnostics import TrainingFingerprints, find_copies, fingerprint_bags
from mipl_runtime._internal.scores import describe_split
from mipl_runtime._internal.sheets import name_key


def split_units(bags: Bags) -> Indices:
    """[B], from 0: each bag's group, with the groups that share a slide or its rounded copy made one."""
    group = np.arange(len(bags)) if bags.groups is None else np.unique(bags.groups, return_inverse=True)[1]
    sizes, counts = np.unique(_slide_sizes(bags), return_counts=True)
    owners, slides = _slides_of_sizes(bags, sizes[counts > 1])
    ones, copies = find_copies(slides)
    links = group[owners[ones]], group[owners[copies]]
    if np.array_equal(*links):
        return group

    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(ones)), links), shape=(group.max() + 1,) * 2)
    units: Indices = csgraph.connected_components(graph, directed=False)[1].astype(np.int64)[group]
    return units


def describe_units(bags: Bags, units: Indices) -> str:
    """Such as "3 groups", for a refusal."""
    count, kind = int(units.max()) + 1, "bag" if bags.groups is None else "group"
    given = len(bags) if bags.groups is None else len(np.unique(bags.groups))
    text = f"one {kind}" if count == 1 else counted(count, kind)
    return text if count == given else f"{text}, once those with identical features are counted as one,"


def draw_split(bags: Bags, share: float, seed: int, *, lenient: bool = False) -> tuple[Indices, Indices]:
    """About `share` of the bags, and the rest. Each of `split_units` goes to one side. True labels play no part.

    Bags that are all one unit are refused, or if `lenient`, are divided as well as they can be.
    """
    units = split_units(bags)
    if lenient and not units.any():
        units = split_units(replace(bags, groups=None))
        units = units if units.any() else np.arange(len(bags))
    sizes = np.bincount(units)
    if len(sizes) < 2:
        raise InputError(
            f"{describe_units(bags, units)} cannot be divided: "
            "only mipl-train --split all, without --calibrate, can use it"
        )
    order = np.random.default_rng(seed).permutation(len(sizes))
    cut = 1 + np.abs(np.cumsum(sizes[order])[:-1] - share * len(bags)).argmin()
    in_training = np.isin(units, order[:cut])
    return np.flatnonzero(in_training), np.flatnonzero(~in_training)


def check_split(training: Bags, test: Bags) -> None:
    """Refuse test bags that share a group with training bags, or that are training bags under any id."""
    if training.groups is not None and test.groups is not None:
        known = set(map(name_key, np.unique(training.groups).tolist()))  # two files may spell a patient apart
        if shared := [group for group in np.unique(test.groups).tolist() if name_key(group) in known]:
            raise InputError(
                f"group {shared[0]!r} is also among the training bags, which would flatter the scores: "
                "put all of its bags on one side"
            )
    sizes = np.intersect1d(_slide_sizes(training), _slide_sizes(test))
    (_, trained), (owners, tested) = (_slides_of_sizes(bags, sizes) for bags in (training, test))
    if len(tested) and (again := np.flatnonzero(TrainingFingerprints.of(training).find(tested))).size:
        name, twins = (
            str(tested.ids[again[0]]),
            fingerprint_bags(trained) == fingerprint_bags(tested)[again[0]],
        )
        twin = str(trained.ids[twins.argmax()]) if twins.any() else name
        raise InputError(
            f"bag {name!r} is also among the training bags{'' if twin == name else f', as {twin!r}'}, which would "
            f"flatter the scores: {counted(len(np.unique(owners[again])), 'such bag')} must be taken out of one side"
        )


def describe_sides(bags: Bags, divisions: Sequence[tuple[Indices, Indices]], unit: str) -> str:
    """What these splits of `bags` separate. A published split may have identical bags on both sides."""
    groups = bags.groups
    sentence = describe_split(
        (
            (None, None) if groups is None else (groups[training], groups[test])
            for training, test in divisions
        ),
        unit,
    )
    kinds = split_units(replace(bags, groups=None))
    if twins := max(int(np.isin(kinds[test], kinds[training]).sum()) for training, test in divisions):
        sentence += f" As published, a split has {counted(twins, 'test bag')} identical to training bags."
    return sentence


def _slide_sizes(bags: Bags) -> Indices:
    return np.diff((bags.slides or bags).offsets)


def _slides_of_sizes(bags: Bags, sizes: Indices) -> tuple[Indices, Bags]:
    """Each slide that may have one of these `sizes`: its bag's position, and itself under that bag's id.

    Other files stay unread.
    """
    owners = np.arange(len(bags)) if bags.slides is None else bags.slides.bags
    slides = replace(by_slide(bags), ids=bags.ids[owners])
    if not bags.store.on_disk:
        return owners, slides
    chosen = np.flatnonzero(np.isin(np.diff(slides.offsets), sizes))
    return owners[chosen], slides.select(chosen)
