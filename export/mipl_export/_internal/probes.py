"""Synthetic bags with PyTorch's results for them. They hold no training instance."""

import numpy as np

from mipl_export._internal.reference import probes_for
from mipl_runtime._internal.base import offsets_from_sizes
from mipl_runtime._internal.model import Probes, synthetic_instances
from mipl_training._internal.fitting import Checkpoint
from mipl_training._internal.methods import AttentionModel

_STORED_SIZES = (1, 4, 5, 2, 3, 6, 17, 150)
_CHECKED_VALUES = 1 << 21  # roughly, instances times features, or times classes if they are more


def stored_probes(checkpoint: Checkpoint) -> Probes:
    """The few bags that travel in the model file, for every backend to pass when it loads."""
    return _make_probes(checkpoint, _STORED_SIZES, seed=0)


def checked_probes(checkpoint: Checkpoint) -> Probes:
    """Up to 2,000 bags, mostly small: rounding shows in the rare bag whose scores happen to be close."""
    architecture = checkpoint.model.architecture
    row_values = max(architecture.width, architecture.class_count)
    count = int(np.clip(_CHECKED_VALUES // (4 * row_values), 100, 2000))
    return _make_probes(
        checkpoint, (*_STORED_SIZES, *np.resize([2, 3, 4, 5, 6], count - len(_STORED_SIZES))), seed=1
    )


def _make_probes(checkpoint: Checkpoint, sizes: tuple[int, ...], seed: int) -> Probes:
    assert isinstance(checkpoint.model, AttentionModel)
    architecture, scaling = checkpoint.model.architecture, checkpoint.model.encoder.scaling
    random = np.random.default_rng(seed)
    offsets = offsets_from_sizes(sizes)
    instances = synthetic_instances(offsets, scaling.mean.numpy(), scaling.scale.numpy(), seed)
    candidates = random.random((len(sizes), architecture.class_count)) < 0.4
    candidates[np.arange(len(sizes)), random.integers(architecture.class_count, size=len(sizes))] = True
    candidates[len(_STORED_SIZES) // 2] = True
    return probes_for(checkpoint, instances, offsets, candidates)
