"""What `predict` returns, and what a backend is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mipl_ext import _cpu
from mipl_runtime._internal.base import BagError, Floats, Indices, Mask

OVERFLOWS = "overflows the model: its features are far outside the range that it was trained on"


# Not frozen: that would add a microsecond to a call that takes five.
@dataclass(slots=True, eq=False)
class Prediction:
    """Results in the order of the input. Arrays on the GPU in give DLPack arrays on the GPU out."""

    probabilities: Floats  # [B, k], p(y | z)
    labels: Indices  # [B], the most probable class
    posterior: Floats | None  # [B, k], q(y | z, s), if candidates were given
    attention: Floats | None  # [N, H], if asked for; each bag's weights sum to one in each head
    backend: str  # what ran this call
    device: str
    novelty: Floats | None = None  # [B], if asked for: the share of familiar bags that are less strange

    @property
    def unfamiliar(self) -> Mask | None:
        """[B], the bags whose novelty is so high that their answers should not be trusted."""
        return None if self.novelty is None else self.novelty > _cpu.Novelty.UNFAMILIAR


class Backend(Protocol):
    """One way to run a model. It checks its own input, and is safe to call from several threads."""

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool, /
    ) -> Prediction: ...


def check_finite(*results: Floats | None) -> None:
    """Finite features can still overflow inside the model. `results` have a row for each bag."""
    for result in results:
        if result is not None and not (finite := np.isfinite(result)).all():
            raise BagError(int(finite.all(axis=1).argmin()), OVERFLOWS)


def join_predictions(parts: Sequence[Prediction]) -> Prediction:
    def joined(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        if isinstance(values[0], str):
            return " and ".join(dict.fromkeys(word for value in values for word in value.split(" and ")))
        return values[0] if values[0] is None or len(values) == 1 else np.concatenate(values)

    return Prediction(*(joined(field.name) for field in fields(Prediction)))
