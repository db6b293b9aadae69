"""Benchmark bags from labelled instances, by the recipe of MNIST-MIPL (Tang, Zhang and Zhang, 2024)."""

import numpy as np

from mipl_runtime.arrays import Indices, Mask

SIZES = (35, 48)
POSITIVE_SHARE = 0.08


def draw_bag(
    positives: Indices,
    negatives: Indices,
    random: np.random.Generator,
    sizes: tuple[int, int] = SIZES,
    positive_share: float = POSITIVE_SHARE,
) -> Indices:
    """A few instances of the bag's class, shuffled among instances of the reserved classes."""
    size = int(random.integers(sizes[0], sizes[1] + 1))
    count = max(1, round(positive_share * size))
    parts = [
        random.choice(pool, wanted, replace=len(pool) < wanted)
        for pool, wanted in ((positives, count), (negatives, size - count))
    ]
    return random.permutation(np.concatenate(parts))


def uniform_candidates(
    labels: Indices, class_count: int, false_labels: int, random: np.random.Generator
) -> Mask:
    """Simulated candidate sets: the true label, and `false_labels` others drawn evenly."""
    priority = random.random((len(labels), class_count))
    priority[np.arange(len(labels)), labels] = -1
    candidates: Mask = priority.argsort(axis=1).argsort(axis=1) <= false_labels
    return candidates
