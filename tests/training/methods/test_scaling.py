"""A wild value must not set the scale or spoil training, and rare values that tell must be left alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from mipl_training._internal.methods.scaling import Scaling
from tests.support import accuracy, make_bags, train

OFFSETS = np.arange(201) * 20


def fitted(instances, per_feature=True):
    scaling = Scaling(instances.shape[1])
    scaling.fit(np.float32(instances), OFFSETS, per_feature=per_feature)
    return scaling


def normal(seed=0):
    return np.random.default_rng(seed).standard_normal((4000, 3))


@pytest.mark.parametrize("per_feature", [True, False])
@pytest.mark.parametrize("code", [-9999, 999, 3e38, -3e38])
@pytest.mark.parametrize("places", [(7, slice(None)), (3999, 1), slice(0, 20), (slice(None, None, 300), 2)])
def test_wild_values_hardly_move_the_statistics(places, code, per_feature):
    instances = normal()
    instances[places] = code
    scaling = fitted(instances, per_feature)
    assert_allclose(scaling.mean, 0, atol=0.06)
    assert_allclose(scaling.scale, 1, atol=0.06)


def test_only_training_clips():
    instances = normal()
    instances[7, 1] = -9999
    scaling, rows = fitted(instances), torch.tensor(np.float32(instances))
    trained, predicted = scaling.train()(rows), scaling.eval()(rows)
    assert (trained != predicted).nonzero().tolist() == [[7, 1]]
    assert trained[7, 1] == predicted[:, 1].sort().values[1]
    assert predicted[7, 1] < -9000


def signal_in_every_bag():
    instances = 1e-4 * normal()
    instances[::20] += 5
    return instances


@pytest.mark.parametrize(
    "instances",
    [
        signal_in_every_bag(),
        np.exp(normal()),
        np.maximum(normal() - 2.8, 0),
        normal() > 3,
        np.ones((4000, 3)),
    ],
    ids=["rare signal", "heavy tail", "sparse", "rare flags", "constant"],
)
def test_tame_values_give_the_plain_statistics(instances):
    scaling, deviation = fitted(instances), instances.std(axis=0)
    assert scaling.limits is None
    assert_allclose(scaling.mean, instances.mean(axis=0), rtol=1e-5)
    assert_allclose(scaling.scale, 1 / np.where(deviation, deviation, 1), rtol=1e-5)


@pytest.mark.parametrize(
    "chosen",
    [
        {"method": "promipl", "epochs": 15},
        {"method": "promipl-plus", "epochs": 8},
        {"method": "cdl", "epochs": 8, "embedding_width": 32},
        {"method": "fastmipl", "epochs": 6, "draws": 2, "learning_rate": 0.02, "dropout": 0.0},
        {"method": "miplgp", "epochs": 1, "inducing_points": 100},
        {"method": "proden-mean", "epochs": 30},
        {"method": "pl-aggd-maxmin", "epochs": 2},
    ],
    ids=lambda chosen: chosen["method"],
)
def test_a_wild_instance_costs_no_accuracy(chosen):
    clean, test = make_bags(100), make_bags(300, seed=1)
    instances = clean.instances.copy()
    instances[40] = -1e12
    expected = accuracy(train(clean, **chosen), test)
    assert expected > 0.5
    assert accuracy(train(replace(clean, instances=instances), **chosen), test) > expected - 0.05
