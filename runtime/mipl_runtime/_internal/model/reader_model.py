"""p(readings | y): what each reader says of a bag of each class. docs/trust.md describes the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.bags import Readings
from mipl_runtime._internal.base import Doubles, Floats, InputError, as_numbers, counted

_CONFUSIONS, _CORRELATION, _NAMES = "readers.confusions", "readers.correlation", "readers.names"
_CLASSIFIER_ERROR = "readers.classifier_error"
# A class whose probability has underflowed can still be outvoted into first place.
_SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class ReaderModel:
    names: tuple[str, ...]  # [R]
    # [R + 1, k, k]: p(the reader says c | the class is y) at [reader, y, c]. The last is the crowd's, which
    # stands for any reader who is not in `names`.
    confusions: Floats
    correlation: float = 0.0  # between two readers' errors on one bag
    classifier_error: float = 0.0  # the share of bags of which the classifier's probabilities say nothing

    @classmethod
    def stored_in(
        cls, arrays: Mapping[str, NDArray[Any]], texts: Mapping[str, Sequence[str]], class_count: int
    ) -> Self | None:
        """From a checkpoint's or a model file's optional content."""
        if _CONFUSIONS not in arrays:
            return None
        names, confusions = tuple(texts.get(_NAMES, ())), arrays[_CONFUSIONS]
        correlation = arrays.get(_CORRELATION, np.empty(0))
        shapes = (len(names) + 1, class_count, class_count), (1,)
        if (confusions.shape, correlation.shape) != shapes or not (confusions > 0).all():
            raise InputError("is damaged: its readers' confusions do not fit its readers and classes")
        error = arrays.get(_CLASSIFIER_ERROR, np.zeros(1))
        if error.shape != (1,) or not 0 <= error[0] <= 1:
            raise InputError("is damaged: its classifier's error is not a share")
        return cls(names, confusions, float(correlation[0]), float(error[0]))

    @property
    def arrays(self) -> dict[str, Floats]:
        numbers = {_CORRELATION: self.correlation, _CLASSIFIER_ERROR: self.classifier_error}
        return {_CONFUSIONS: self.confusions} | {
            name: np.array([value], np.float32) for name, value in numbers.items()
        }

    @property
    def texts(self) -> dict[str, tuple[str, ...]]:
        return {_NAMES: self.names}

    def log_likelihood(self, readings: Readings, bag_count: int) -> Doubles:
        """[B, k], for each class y, if readers were independent given y. A hedge is any of its classes."""
        positions = {name: position for position, name in enumerate(self.names)}
        own = np.array([positions.get(name, len(self.names)) for name in readings.names.tolist()], np.int64)
        rows, said = np.nonzero(readings.named)
        by_reading = np.zeros(readings.named.shape)
        np.add.at(by_reading, rows, self.confusions[own[readings.readers[rows]], :, said])
        by_bag = np.zeros((bag_count, self.confusions.shape[1]))
        np.add.at(by_bag, readings.bags, np.log(by_reading))
        return by_bag

    def support(self, readings: Readings, bag_count: int) -> Doubles:
        """The log-likelihood, discounted because readers err on the same bags. Each bag's largest is 0.

        n readings with correlation r tell as much as n / (1 + (n - 1) r) independent ones.
        """
        others = np.maximum(np.bincount(readings.bags, minlength=bag_count) - 1, 0)
        support = self.log_likelihood(readings, bag_count) / (1 + others[:, None] * self.correlation)
        relative: Doubles = support - support.max(axis=1, keepdims=True)
        return relative

    def posterior(self, probabilities: ArrayLike, readings: Readings) -> Floats:
        """p(y | z, readings), [B, k]. A bag that nobody read keeps its probabilities.

        The classifier is one more voter: however sure it is, its error bounds how many readers it can outweigh.
        """
        prior = np.maximum(np.asarray(probabilities, np.float64), _SMALLEST_PROBABILITY)
        read = np.unique(readings.bags)
        prior[read] = (1 - self.classifier_error) * prior[read] + self.classifier_error / prior.shape[1]
        log_joint = np.log(prior) + self.support(readings, len(prior))
        joint = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
        posterior: Floats = (joint / joint.sum(axis=1, keepdims=True)).astype(np.float32)
        return posterior


def posterior_from_votes(readers: ReaderModel | None, probabilities: ArrayLike, readings: Readings) -> Floats:
    """`ReaderModel.posterior` for a caller's own arguments."""
    if readers is None:
        raise InputError("the model knows no readers: train it with --readers")
    if not isinstance(readings, Readings):
        raise InputError(
            "readings must be those of `Bags` that were read with a sheet that names its readers"
        )
    given = as_numbers(probabilities, "probabilities", "[B, k]")
    class_count = readers.confusions.shape[1]
    if {given.shape[1], readings.named.shape[1]} != {class_count}:
        raise InputError(
            f"probabilities and readings must have the model's {class_count} classes, in its order"
        )
    if (last := readings.bags.max(initial=-1)) >= len(given):
        raise InputError(
            f"there are readings of bag {last}, but probabilities of only {counted(len(given), 'bag')}"
        )
    return readers.posterior(given, readings)
