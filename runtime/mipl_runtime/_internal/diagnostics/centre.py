"""Where the training patients lie on average, and how far a cohort's average lies from there.

Novelty says how far a bag lies out, and not which way. Another scanner or stain moves every bag a little in the
same direction, so the move survives in a cohort's average while the differences between its patients cancel.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Bags, store_of
from mipl_runtime._internal.base import Doubles, Floats, Indices, InputError, Texts

_PREFIX = "centre."  # of its arrays in a checkpoint or a model's file
_FEWEST_PATIENTS = 10  # on either side
_MOST_TRAINING_BAGS, _MOST_COHORT_BAGS, _MOST_INSTANCES = 512, 64, 128  # that are read
_AXES = 8
_LEAST_DEVIATION = 0.01  # of the instances' own, so that rounding is never a shift


class BagMeans(NamedTuple):
    """The mean instance of some bags."""

    means: Floats  # [B, d]
    groups: Texts  # [B]; empty for a bag that has none
    drawn_from: int  # this many bags, in a random order

    @classmethod
    def sample(cls, bags: Bags, positions: Indices, most: int = _MOST_COHORT_BAGS) -> Self:
        """From a random few of the bags at `positions`, and a random few of their instances."""
        random, store = np.random.default_rng(0), store_of(bags.instances)
        chosen = random.choice(positions, min(most, len(positions)), replace=False)
        means = np.empty((len(chosen), bags.width), np.float32)
        for mean, start, stop in zip(means, bags.offsets[chosen], bags.offsets[chosen + 1], strict=True):
            rows = np.empty((min(stop - start, _MOST_INSTANCES), bags.width), np.float32)
            store.gather(start + np.sort(random.choice(stop - start, len(rows), replace=False)), rows)
            mean[...] = rows.mean(axis=0, dtype=np.float64)
        return cls(
            means, np.full(len(chosen), "") if bags.groups is None else bags.groups[chosen], len(positions)
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Each part gives the same share of its bags."""
        total = sum(part.drawn_from for part in parts)
        share = min(len(part.means) / part.drawn_from for part in parts)
        kept = [(part, slice(round(share * part.drawn_from))) for part in parts]
        means = np.concatenate([part.means[own] for part, own in kept])
        return cls(means, np.concatenate([part.groups[own] for part, own in kept]), total)

    def by_patient(self) -> Doubles:
        return mean_by_group(self.means, self.groups)


class Centre(NamedTuple):
    """The training patients' means: their own mean, and their principal axes."""

    mean: Floats  # [d]
    scale: Floats  # [d], by which features are multiplied before the rest applies
    axes: NDArray[np.float16]  # [a, d]
    deviations: Floats  # [a + 1], along each axis, and then the most in any other direction
    patients: Floats  # [1]

    @classmethod
    def of(cls, bags: Bags, scale: Floats) -> Self | None:
        """None if the patients are too few."""
        patients = BagMeans.sample(bags, np.arange(len(bags)), _MOST_TRAINING_BAGS).by_patient()
        if len(patients) < _FEWEST_PATIENTS:
            return None
        mean = patients.mean(axis=0)
        _, lengths, axes = np.linalg.svd((patients - mean) * scale, full_matrices=False)
        deviations = np.r_[lengths, lengths[-1]][: _AXES + 1] / np.sqrt(len(patients) - 1)
        return cls(
            mean.astype(np.float32),
            scale,
            axes[:_AXES].astype(np.float16),
            np.maximum(deviations, _LEAST_DEVIATION).astype(np.float32),
            np.array([len(patients)], np.float32),
        )

    @classmethod
    def stored_in(cls, arrays: Mapping[str, NDArray[Any]], width: int) -> Self | None:
        """A model from an earlier release has none."""
        if _PREFIX + "mean" not in arrays:
            return None
        own = [arrays.get(_PREFIX + name, np.empty(0)) for name in cls._fields]
        count = own[3].size - 1
        shapes = [(width,), (width,), (count, width), (count + 1,), (1,)]
        if [array.shape for array in own] != shapes or not all((array > 0).all() for array in own[3:]):
            raise InputError("is damaged: the centre of its training bags cannot be read")
        return cls(*own)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {_PREFIX + name: array for name, array in self._asdict().items()}

    def distance(self, cohort: BagMeans) -> float | None:
        """Mahalanobis's, of the cohort's mean, less what chance adds to it. None if the patients are too few."""
        moves = (cohort.by_patient() - self.mean) * self.scale
        if len(moves) < _FEWEST_PATIENTS:
            return None
        along, others = moves @ self.axes.T, self.deviations[-1]
        whitened = (moves - along * (1 - others / self.deviations[:-1]) @ self.axes) / others
        chance = whitened.var(axis=0, ddof=1).sum() * (1 / len(moves) + 1 / self.patients[0])
        return float(np.sqrt(max((whitened.mean(axis=0) ** 2).sum() - chance, 0)))


def mean_by_group(values: Floats, groups: Texts) -> Doubles:
    """Of `values` [B, n]. A bag with no group stands alone."""
    named = groups != ""
    _, owners, counts = np.unique(groups[named], return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, owners, values[named])
    return np.concatenate([sums / counts[:, None], values[~named]])
