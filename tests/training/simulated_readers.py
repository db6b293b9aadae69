"""Bags with simulated readings."""

import numpy as np

from mipl_runtime import Bags


def confusions_of(reliability, classes=4):
    return np.where(np.eye(classes, dtype=bool), reliability, (1 - reliability) / (classes - 1))


def with_readings(bags, positions, readers, named, names):
    """A bag's candidates are all that its readers named, or every class if nobody read it."""
    candidates = np.zeros_like(bags.candidates)
    np.logical_or.at(candidates, positions, named)
    return Bags.from_arrays(
        bags.instances,
        bags.offsets,
        ids=bags.ids,
        classes=bags.classes,
        labels=bags.labels,
        candidates=candidates | ~candidates.any(axis=1, keepdims=True),
        reading_bags=positions,
        reading_readers=readers,
        reading_named=named,
        reader_names=names,
    )


def with_votes(bags, confusions, *, each, seed=0):
    """`each` of the readers, whose `confusions` are [R, true class, said class], read every bag."""
    random = np.random.default_rng(seed)
    positions = np.repeat(np.arange(len(bags)), each)
    readers = random.random((len(bags), len(confusions))).argsort(axis=1)[:, :each].ravel()
    named = random.multinomial(1, confusions[readers, bags.labels[positions]])
    return with_readings(bags, positions, readers, named, [f"r{index}" for index in range(len(confusions))])
