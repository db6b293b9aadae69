"""`digits`: the data set that needs no download, built from scikit-learn's 8 x 8 handwritten digits."""

from dataclasses import replace

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_training._internal.datasets.candidates import uniform_candidates
from mipl_training._internal.datasets.recipe import Recipe, benchmark_bags

_RESERVED = ("1", "3", "5", "7", "9")


def build_digits() -> Bags:
    """500 bags of the five even digits, with one simulated false label each."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    bags = benchmark_bags(images / 16, digits.astype(np.str_), _RESERVED, Recipe(), random)
    assert bags.labels is not None
    return replace(bags, candidates=uniform_candidates(bags.labels, len(bags.class_names()), 1, random))
