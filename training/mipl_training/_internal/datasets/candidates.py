"""Simulated candidate sets, for bags whose true labels are known."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.base import Indices, InputError, Mask

Simulation = Literal["uniform", "confusion"]


def simulate_candidates(bags: Bags, simulation: Simulation, false_labels: float, seed: int) -> Bags:
    """`bags` with new candidate sets: each true label, and `false_labels` others a bag on average."""
    if bags.labels is None or (bags.labels == UNKNOWN).any():
        raise InputError("candidates can only be simulated for bags with true labels")
    class_count = len(bags.class_names())
    if not 0 <= false_labels <= class_count - 1:
        raise InputError(
            f"--false-labels must be from 0 to {class_count - 1} with {class_count} classes, not {false_labels:g}"
        )
    random = np.random.default_rng(seed)
    if simulation == "uniform":
        return replace(
            bags, readings=None, candidates=uniform_candidates(bags.labels, class_count, false_labels, random)
        )
    beliefs = _weak_beliefs(bags, bags.labels, class_count)
    return replace(
        bags, readings=None, candidates=confused_candidates(bags.labels, beliefs, false_labels, random)
    )


def uniform_candidates(
    labels: Indices, class_count: int, false_labels: float, random: np.random.Generator
) -> Mask:
    """False labels drawn evenly. With 1.25 of them, a quarter of the bags get two and the rest one."""
    priority = random.random((len(labels), class_count))
    priority[np.arange(len(labels)), labels] = -1
    fraction, whole = math.modf(false_labels)
    counts = whole + (random.permutation(len(labels)) < round(fraction * len(labels)))
    candidates: Mask = priority.argsort(axis=1).argsort(axis=1) <= counts[:, None]
    return candidates


def confused_candidates(
    labels: Indices, beliefs: np.ndarray, false_labels: float, random: np.random.Generator
) -> Mask:
    """A false label's chance is in proportion to `beliefs` [B, k], so clear bags get few and unclear ones many.

    This is priority sampling: the largest of belief over a uniform draw win, which makes the total exact.
    """
    priority = np.maximum(beliefs, 1e-30) / (1 - random.random(beliefs.shape))
    priority[np.arange(len(labels)), labels] = np.inf
    chosen = np.argsort(-priority, axis=None, kind="stable")[: round(len(labels) * (1 + false_labels))]
    candidates = np.zeros(beliefs.shape, np.bool_)
    candidates.flat[chosen] = True
    return candidates


def _weak_beliefs(bags: Bags, labels: Indices, class_count: int) -> np.ndarray:
    """A linear classifier's probabilities [B, k], from each bag's mean instance."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    if len(np.unique(labels)) < 2:
        raise InputError("confusion needs bags of two classes or more")
    sums = np.add.reduceat(np.asarray(bags.instances), bags.offsets[:-1], dtype=np.float64)
    means = scale(sums / np.diff(bags.offsets)[:, None])
    classifier = LogisticRegression(C=1 / bags.width, max_iter=1000).fit(means, labels)
    beliefs = np.zeros((len(bags), class_count))
    beliefs[:, classifier.classes_] = classifier.predict_proba(means)
    # Without the root, a class's usual rival is in nearly all of its sets, and nothing tells the two apart.
    return np.sqrt(beliefs)
