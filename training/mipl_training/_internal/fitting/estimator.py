"""A scikit-learn estimator over any of the methods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, InputError, check_candidates
from mipl_runtime._internal.readers import Problems, pack
from mipl_training._internal.fitting.checkpoint import finished_checkpoint
from mipl_training._internal.fitting.devices import choose_device
from mipl_training._internal.fitting.trainer import Trainer
from mipl_training._internal.methods import resolve_settings


class MiplClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Bags are a list of [n, d] arrays. Candidates are [B, k] flags, or [B] ordinary labels.

    None leaves a setting at the method's default, and `settings` holds any other, such as {"layers": 2}.
    After `fit`, `checkpoint_.save("model.pt")` writes what `mipl-export` takes.
    """

    def __init__(
        self,
        method: str = "promipl",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        device: str = "auto",
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.seed = seed
        self.device = device
        self.settings = settings

    def fit(self, bags: Sequence[ArrayLike], candidates: ArrayLike) -> Self:
        given = _targets(candidates)
        classes = np.unique(given) if given.ndim == 1 else np.arange(given.shape[1])
        flags = given[:, None] == classes if given.ndim == 1 else given
        training = _packed(bags, candidates=flags, classes=classes)
        chosen = {name: getattr(self, name) for name in ("method", "epochs", "learning_rate", "seed")}
        chosen = {
            name: value.item() if isinstance(value, np.generic) else value  # a search's grid gives NumPy's
            for name, value in (chosen | (self.settings or {})).items()
            if value is not None
        }
        trainer = Trainer(training, resolve_settings(training, **chosen), choose_device(self.device))
        self.checkpoint_ = finished_checkpoint(trainer.run(), training)
        self.classes_, self.n_features_in_ = classes, training.width
        return self

    def predict_proba(self, bags: Sequence[ArrayLike]) -> Floats:
        check_is_fitted(self)
        packed = _packed(bags)
        return self.checkpoint_.predict(packed.instances, packed.offsets).probabilities

    def predict(self, bags: Sequence[ArrayLike]) -> NDArray[Any]:
        best = self.predict_proba(bags).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels

    def score(
        self, bags: Sequence[ArrayLike], candidates: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """How often the prediction is a candidate. With ordinary labels, that is accuracy."""
        given = _targets(candidates)
        if given.ndim == 1:
            return float(super().score(bags, given, sample_weight))
        best = self.predict_proba(bags).argmax(axis=1)
        hits = check_candidates(given, len(best), len(self.classes_))[np.arange(len(best)), best]
        return float(
            np.average(hits, weights=None if sample_weight is None else np.asarray(sample_weight, float))
        )


def _targets(candidates: ArrayLike) -> NDArray[Any]:
    with suppress(ValueError):  # from rows of unequal length
        given = np.asarray(candidates)
        if given.ndim == 2 or (given.ndim == 1 and all(map(np.isscalar, given))):
            return given
    raise InputError(
        "candidates must be [B, k] flags or [B] labels: sklearn's MultiLabelBinarizer makes flags of sets"
    )


def _packed(bags: Sequence[ArrayLike], **optional: ArrayLike) -> Bags:
    if len(bags) == 0:
        raise InputError("there are no bags")
    problems: Problems = {}
    instances, offsets = pack([str(index) for index in range(len(bags))], bags, problems)
    if problems:
        raise InputError("bag {} {}".format(*next(iter(problems.items()))))
    return Bags.from_arrays(instances, offsets, **optional)
