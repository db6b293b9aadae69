"""Columns that were read as features, but give the label away or describe no tissue."""

import re
import shlex

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Bags, fold, plain, quoted, steady_columns
from mipl_runtime._internal.base import Indices, InputError, Mask
from mipl_runtime._internal.sheets import ID, LONE_LABEL, is_called

_COUNTER = re.compile(
    r"index|split|fold|instance(id)?|tile|patch|unnamed:\d+|(image|object|table|tile|patch)(number|id|index)"
    r"|(.*parent|number|object)object(number)?|metadata.+"  # CellProfiler's
)
_POSITION = re.compile(r"(.*(location|areashape)cent(er|re)|centroid|tile|patch)[xyz](µm|μm|px)?|[xy]coord")
_AXES = (("x", "y"), ("row", "col"))
_SMALLEST_TILE = 16  # pixels
_NEARLY_ALL = 0.95  # readers miss the true class now and then
_CHANCE = 0.01  # that bags with no leak are refused


def check_table_features(bags: Bags) -> None:
    """For bags that have their labels. Such numbers would train and predict without complaint."""
    if bags.columns is None:
        return
    features = np.asarray(bags.instances)
    named = [name for name in bags.columns if is_called(name, ID, _COUNTER, _POSITION)]
    positions = {plain(name): index for index, name in enumerate(bags.columns)}
    for pair in filter(lambda pair: set(pair) <= positions.keys(), _AXES):
        points = np.nan_to_num(features[:, [positions[name] for name in pair]]).clip(-(2**31), 2**31)
        steps = points - points[:1]
        is_whole = len(points) > 3 and (steps == steps.round()).all()
        if is_whole and np.gcd.reduce(steps.astype(np.int64), None) >= _SMALLEST_TILE:
            named += [bags.columns[positions[name]] for name in pair]
    if named:
        raise InputError(
            f"columns {quoted(named)} count or place the instances, and are no features: give {_excluding(named)}"
        )
    leaks = [name for name in bags.columns if is_called(name, LONE_LABEL)]
    if leaks := leaks or [bags.columns[index] for index in _giveaways(bags)]:
        raise InputError(f"columns {quoted(leaks)} give the label away: give {_excluding(leaks)}")


def _excluding(names: list[str]) -> str:
    return " ".join(f"--exclude {shlex.quote(name)}" for name in names[:20])


def check_label_codes(bags: Bags) -> None:
    """For training bags whose features have no names. Feature files are not read for it."""
    if bags.columns is None and not bags.store.on_disk and (found := _giveaways(bags)):
        gone = [int(number) - 1 for number in bags.excluded if number.isdecimal()]
        numbers = np.delete(np.arange(bags.width + len(gone)), gone)[found] + 1
        raise InputError(
            f"features {numbers[:20].tolist()}, counted from 1, give the label away: --exclude their columns"
        )


def _giveaways(bags: Bags) -> list[int]:
    """Of the columns that never change within a bag."""
    if bags.candidates is None or not len(filled := np.flatnonzero(np.diff(bags.offsets))):
        return []
    steady = steady_columns(np.asarray(bags.instances), bags.offsets)
    steady = {column: values for column, values in steady.items() if (values != values[0]).any()}
    sets = [bags.candidates[filled]]
    if bags.labels is not None:
        labels = bags.labels[filled, None]
        sets.append(np.where(labels == UNKNOWN, sets[0], labels == np.arange(sets[0].shape[1])))
    # A patient's slides share their age and their label, which is no more evidence than one slide.
    own = np.unique(filled if bags.groups is None else bags.groups[filled], return_index=True)[1]
    classes, found = {name for name in map(fold, bags.class_names()) if not name.isdecimal()}, []
    for column, firsts in steady.items():
        values, codes = np.unique(firsts, return_inverse=True)
        is_flag = bags.columns and fold(bags.columns[column]) in classes and set(values) == {0, 1}
        is_code = len(values) <= max(2 * sets[0].shape[1], 4, len(own) / 4)
        if is_flag or (is_code and min(_chance(codes, flags, own) for flags in sets) * len(steady) < _CHANCE):
            found.append(column)
    return found


def _chance(codes: Indices, sets: Mask, counted: Indices) -> float:
    """That the bags of each code would all have a class in common, or the bags of one of two codes all have one
    that the rest lack, if the codes said nothing. It is 1 where they do not."""
    shares, counts = sets[counted].mean(axis=0), np.bincount(codes[counted], minlength=codes.max() + 1)
    hits = np.stack([np.bincount(codes, flags) for flags in sets.T], axis=1)
    rates = hits / np.bincount(codes)[:, None]
    common = (rates == 1) | ((rates >= _NEARLY_ALL) & (shares < 0.7))
    blanks = int((~common.any(axis=1)).sum())  # one code of several may stand for "not known"
    if blanks <= (len(counts) > 2) and 2 * counts[common.any(axis=1)].sum() >= len(counted):
        rarest = np.where(common, shares, 1).min(axis=1)
        return float(len(counts) ** blanks * np.prod(rarest ** np.maximum(counts - 1, 0)))
    if len(counts) == 2:
        for code, marked in zip(*np.nonzero(common), strict=True):
            if hits[code, marked] >= _NEARLY_ALL * hits[:, marked].sum():
                return float(shares[marked] ** counts[code] * (1 - shares[marked]) ** counts[1 - code])
    return 1.0
