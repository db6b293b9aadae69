"""A hundred bags of many features, which a network can learn by heart with either candidate."""

import numpy as np
import pytest

from mipl_runtime import Bags
from tests.support import accuracy, offsets_of, train


def easy_bags(count, seed):
    """32 features of noise, with 6 added to the class's own in every third instance. One false label of two."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    offsets = offsets_of(random.integers(4, 13, count))
    instances = random.standard_normal((offsets[-1], 32))
    for label, bag in zip(labels, np.split(instances, offsets[1:-1]), strict=True):
        bag[::3, label] += 6
    missing = (labels + random.integers(1, 3, count)) % 3
    return Bags.from_arrays(instances, offsets, candidates=np.arange(3) != missing[:, None], labels=labels)


@pytest.mark.parametrize("method", ["promipl", "promipl-plus"])
def test_the_defaults_learn_the_true_labels(method):
    training = easy_bags(105, 0)
    checkpoint = train(training, method=method)
    assert accuracy(checkpoint, training) >= 0.97
    assert accuracy(checkpoint, easy_bags(600, 1)) >= 0.98
