"""How far a backend's results are from PyTorch's, and how far they may be."""

from dataclasses import dataclass

import numpy as np

from mipl_runtime._internal.model.model_file import Precision, Probes
from mipl_runtime._internal.model.prediction import Backend

# The largest and the mean of the bags' differences. In fp16 the odd bag with near-equal scores strays far,
# since standardising magnifies their rounding, so there the mean does most of the guarding.
_ALLOWED: dict[Precision, tuple[float, float]] = {"fp32": (1e-4, 1e-4), "fp16": (0.25, 1e-2)}


@dataclass(frozen=True)
class Difference:
    """Over bags, of the largest difference in any of a bag's probabilities or its posterior."""

    largest: float
    mean: float

    def allowed(self, precision: Precision) -> bool:
        largest, mean = _ALLOWED[precision]
        return self.largest <= largest and self.mean <= mean


def measure_parity(backend: Backend, probes: Probes) -> Difference:
    """With and without candidates, since a backend may take another path for each."""
    plain = backend.predict(probes.instances, probes.offsets, None, False)
    full = backend.predict(probes.instances, probes.offsets, probes.candidates, True)
    assert full.posterior is not None
    results = np.hstack([plain.probabilities, full.probabilities, full.posterior])
    expected = np.hstack([probes.probabilities, probes.probabilities, probes.posterior])
    by_bag = np.abs(results - expected).max(axis=1)
    return Difference(float(by_bag.max()), float(by_bag.mean()))
