"""Label sets and accuracy from candidates alone, on simulated bags whose true probabilities are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

from mipl_runtime._internal.model import calibration_scores, conformal_sets, posterior_calibration_scores
from mipl_runtime._internal.scores import estimate_accuracy


def simulate(count, *, sharpness=1.0, seed=0):
    """A model of seven classes, which is calibrated at `sharpness` 1, and two false labels for each bag."""
    random = np.random.default_rng(seed)
    logits = 4 * random.standard_normal((count, 7))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    candidates = (random.random(logits.shape) + np.eye(7)[labels]).argsort(axis=1).argsort(axis=1) >= 4
    return SimpleNamespace(
        probabilities=softmax(sharpness * logits, axis=1).astype(np.float32),
        posterior=softmax(np.where(candidates, sharpness * logits, -np.inf), axis=1).astype(np.float32),
        candidates=candidates,
        truth=labels,
        labels=None,
        groups=None,
    )


def estimate(bags):
    return estimate_accuracy(bags.probabilities, bags.posterior, bags)


def test_posterior_scores_by_hand():
    probabilities = np.array([[0.8, 0.2], [0.4, 0.6]], np.float32)
    posterior = np.array([[0.5, 0.5], [0.75, 0.25]], np.float32)
    # From the most probable down, the posterior adds up to 0.5, 0.75, 1.5 and 2.
    assert posterior_calibration_scores(probabilities, posterior) == pytest.approx(-np.log([0.4, 0.2]))


def test_a_sure_posterior_gives_the_scores_of_true_labels():
    bags = simulate(50)
    expected = np.sort(-np.log(bags.probabilities[np.arange(50), bags.truth]))
    sure = np.eye(7, dtype=np.float32)[bags.truth]
    np.testing.assert_allclose(posterior_calibration_scores(bags.probabilities, sure), expected, atol=1e-6)


def test_sets_calibrated_on_the_posterior_cover_as_asked_with_few_labels():
    calibration, new = simulate(2000), simulate(4000, seed=1)
    scores = posterior_calibration_scores(calibration.probabilities, calibration.posterior)
    sets = conformal_sets(new.probabilities, scores, 0.9)
    assert sets[np.arange(4000), new.truth].mean() == pytest.approx(0.9, abs=0.02)
    strict = conformal_sets(
        new.probabilities, calibration_scores(calibration.probabilities, calibration), 0.9
    )
    assert sets.sum(axis=1).mean() < 2 < 6 < strict.sum(axis=1).mean()


@pytest.mark.parametrize("sharpness", [0.25, 1, 4])
def test_the_estimated_accuracy_does_not_depend_on_the_models_confidence(sharpness):
    bags = simulate(2000, sharpness=sharpness)
    accuracy = (bags.probabilities.argmax(axis=1) == bags.truth).mean()
    low, high = estimate(bags).interval
    assert estimate(bags).value == pytest.approx(accuracy, abs=0.02)
    assert low < accuracy < high
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 2000), rel=0.15)


def test_bags_whose_candidates_say_nothing_give_no_estimate():
    bags = simulate(100)
    bags.candidates[:] = True
    assert estimate(bags) is None


def test_very_many_bags_are_sampled():
    bags = simulate(40_000)
    assert estimate(bags).value == pytest.approx(
        (bags.probabilities.argmax(axis=1) == bags.truth).mean(), abs=0.01
    )
