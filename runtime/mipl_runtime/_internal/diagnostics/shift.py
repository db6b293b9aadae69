"""Whether a cohort as a whole is unlike the training bags, which needs no labels.

A bag's novelty is its quantile among familiar bags, so a familiar cohort's mean novelty is near one half. That
mean is the Mann-Whitney statistic between the cohort and those bags. A move that all the bags share may leave it
there, and shows in the distance of centre.py.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Floats, Mask, Texts, counted
from mipl_runtime._internal.diagnostics.centre import mean_by_group

_CRITICAL_Z = 2.326  # one-sided, at 1%
_LEAST_MEAN = 0.6  # in a very large cohort, a shift too small to matter would be significant
# By chance about one familiar bag in 200 is flagged, and the two spare ones keep a short file from a false alarm.
_ALARMING_SHARE, _SPARE_BAGS = 0.1, 2


class CohortShift(NamedTuple):
    differs: bool
    verdict: str  # as a sentence


class NovelTile(NamedTuple):
    bag: str
    slide: str
    instance: int  # from 0 within the bag
    x: float  # NaN if it is not known
    y: float
    novelty: float  # that it alone would give its bag
    pixels: NDArray[np.uint8] | None  # [h, w, 3], if the slide is at hand


def measure_shift(
    novelty: Floats,
    unfamiliar: Mask,
    groups: Texts | None,
    reference_bags: int,
    distance: float | None = None,
) -> CohortShift:
    """`reference_bags` is the number of familiar bags that the quantiles are of, and `distance` is `Centre`'s."""
    count, flagged = len(novelty), int(unfamiliar.sum())
    by_patient = novelty if groups is None else mean_by_group(novelty[:, None], groups)
    # One patient's slides are alike, so patients are counted. The reference is taken to have as many slides each.
    references = max(1.0, reference_bags * len(by_patient) / count)
    error = math.sqrt((1 / len(by_patient) + 1 / references) / 12)
    is_shifted = by_patient.mean(dtype=np.float64) > max(0.5 + _CRITICAL_Z * error, _LEAST_MEAN)
    differs = is_shifted or flagged >= min(count, _ALARMING_SHARE * count + _SPARE_BAGS)
    figures = (
        f"the mean novelty is {novelty.mean():.2f}, against 0.50 for familiar bags, "
        f"and {flagged:,} of {counted(count, 'bag')} {'is' if flagged == 1 else 'are'} unfamiliar"
    )
    if distance is not None:
        # Another mix of the same kinds of patient stays within the training patients' spread, so that is the measure.
        differs = differs or distance > _CRITICAL_Z
        figures = f"their average lies {distance:.1f} standard deviations from the training bags', {figures}"
    if not differs:
        return CohortShift(False, f"No shift from the training bags was found: {figures}.")
    return CohortShift(
        True,
        f"The source of these bags differs from that of the training bags: {figures}. The predictions may "
        "still be right, but the model's scores, confidence and label-set coverage do not carry over. Check the "
        "features' units and source, and have some of these bags read for `mipl-train --recalibrate`.",
    )
