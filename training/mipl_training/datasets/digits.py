"""`digits`: the data set that needs no download, built from scikit-learn's 8 x 8 handwritten digits."""

import numpy as np

from mipl_runtime.arrays import offsets_from_sizes
from mipl_runtime.bags import Bags
from mipl_training.datasets.recipe import draw_bag, uniform_candidates

_CLASSES = (0, 2, 4, 6, 8)
_GROUPS = 10
_BAGS_PER_CLASS_AND_GROUP = 10


def build_digits() -> Bags:
    """500 bags with one simulated false label each.

    The images are dealt into ten groups and each bag draws on one group only. Splits keep groups whole,
    so no image is shared between training and test bags.
    """
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    image_group = np.empty(len(digits), np.int64)
    image_group[np.lexsort((random.random(len(digits)), digits))] = np.arange(len(digits)) % _GROUPS
    groups, labels, _ = np.indices((_GROUPS, len(_CLASSES), _BAGS_PER_CLASS_AND_GROUP)).reshape(3, -1)
    members = [
        draw_bag(
            np.flatnonzero((image_group == group) & (digits == _CLASSES[label])),
            np.flatnonzero((image_group == group) & ~np.isin(digits, _CLASSES)),
            random,
        )
        for group, label in zip(groups, labels, strict=True)
    ]
    return Bags.from_arrays(
        images[np.concatenate(members)] / 16,
        offsets_from_sizes([len(bag) for bag in members]),
        candidates=uniform_candidates(labels, len(_CLASSES), 1, random),
        labels=labels,
        classes=_CLASSES,
        groups=groups,
    )
