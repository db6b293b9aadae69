"""Scores against scikit-learn's, and intervals against a bootstrap that is written out."""

from math import log
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from mipl_runtime._internal.scores import (
    cohort_text,
    confusion_lists,
    differences,
    kept_apart,
    score_cohort,
    score_predictions,
)
from mipl_runtime._internal.scores.measures import roc_curve

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")


def known(labels=None, candidates=None, groups=None):
    arrays = {"labels": labels, "candidates": candidates, "groups": groups}
    return SimpleNamespace(
        **{name: None if value is None else np.asarray(value) for name, value in arrays.items()}
    )


def cohort(seed, count, classes, levels=1000):
    """Few `levels` give many ties."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    votes = 1 + random.integers(levels, size=(count, classes)) + levels // 2 * np.eye(classes)[labels]
    return np.float32(votes / votes.sum(axis=1, keepdims=True)), labels


def test_scores_by_hand():
    probabilities = np.float32([[0.9, 0.1, 0], [0.92, 0.04, 0.04], [0.25, 0.25, 0.5], [0, 1, 0]])
    bags = known([0, 1, 2, 1], np.bool_([[1, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]))
    assert score_predictions(probabilities, bags) == pytest.approx(
        {
            "accuracy": 0.75,
            "balanced_accuracy": 2.5 / 3,
            "calibration_error": (2 * abs(0.91 - 0.5) + abs(0.5 - 1) + 0) / 4,
            "candidate_likelihood": log(0.9 * 0.08 * 0.75) / 4,
            "candidate_rate": 0.75,
        }
    )
    assert confusion_lists(probabilities, bags.labels) == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]


@given(st.integers(0, 999), st.integers(3, 40), st.integers(2, 5), st.sampled_from([2, 1000]))
def test_scores_are_scikit_learns(seed, count, classes, levels):
    probabilities, labels = cohort(seed, count, classes, levels)
    scores = score_cohort(
        probabilities, known(np.r_[-1, labels[1:]], groups=["one"] * count), "abcde"[:classes]
    )
    probabilities, labels = probabilities[1:], labels[1:]
    predicted = probabilities.argmax(axis=1)
    assert scores.overall["balanced_accuracy"].value == pytest.approx(
        metrics.balanced_accuracy_score(labels, predicted)
    )
    assert (scores.confusion() == metrics.confusion_matrix(labels, predicted, labels=range(classes))).all()
    assert [one.position for one in scores.by_class] == sorted(set(labels))
    for one in scores.by_class:
        truth = labels == one.position, probabilities[:, one.position]
        assert one.auprc.value == pytest.approx(metrics.average_precision_score(*truth))
        if truth[0].all():
            assert one.auroc is None
        else:
            assert one.auroc.value == pytest.approx(metrics.roc_auc_score(*truth))
            np.testing.assert_allclose(
                roc_curve(*truth[::-1]), metrics.roc_curve(*truth, drop_intermediate=False)[:2]
            )


def test_each_resample_is_scored_as_its_whole_groups_would_be():
    probabilities, labels = cohort(0, 60, 3, levels=4)
    groups = np.random.default_rng(1).permutation(60) % 14
    scores = score_cohort(probabilities, known(labels, groups=groups), "abc")
    for resample, drawn in enumerate(np.random.default_rng(0).integers(14, size=(8, 14))):
        bags = np.concatenate([np.flatnonzero(groups == group) for group in drawn])
        truth, own = labels[bags], probabilities[bags]
        expected = {
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, own.argmax(axis=1)),
            "mean_auroc": metrics.roc_auc_score(truth, own, multi_class="ovr"),
            "mean_auprc": metrics.average_precision_score(np.eye(3)[truth], own),
        }
        assert {name: scores.overall[name].resampled[resample] for name in expected} == pytest.approx(
            expected
        )


def test_copies_of_a_patients_bag_do_not_narrow_the_interval():
    probabilities, labels = cohort(2, 50, 2)
    copies = np.repeat(range(50), 9)

    def width(scores):
        return np.ptp(scores.overall["accuracy"].interval)

    once = score_cohort(probabilities, known(labels), "ab")
    accuracy = once.overall["accuracy"].value
    assert width(once) == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 50), rel=0.15)
    assert width(
        score_cohort(probabilities[copies], known(labels[copies], groups=copies), "ab")
    ) == pytest.approx(width(once))
    assert width(score_cohort(probabilities[copies], known(labels[copies]), "ab")) < width(once) / 2


def test_without_labels_methods_are_compared_by_a_paired_interval():
    probabilities, labels = cohort(3, 40, 3)
    bags = known(candidates=np.eye(3, dtype=bool)[labels])
    worse = np.float32(np.where(bags.candidates, 0.99 * probabilities, probabilities))
    methods = {
        name: score_cohort(each, bags, "abc") for name, each in (("one", probabilities), ("two", worse))
    }
    assert differences(methods)["two"]["candidate_likelihood"].interval == pytest.approx(
        [log(0.99)] * 2, abs=1e-6
    )
    text = cohort_text(methods, "Kept apart")
    assert ("worse" in text, "not accuracy" in text, "AUROC" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("divisions", "words"),
    [
        ([(["a"], ["b"]), (["b"], ["a"])], "by group"),
        ([(["a"], ["b"]), (["a", "b"], ["b"])], "by bag only: 1 groups, such as 'b'"),
        ([(["a"], None)], "by bag only, as no groups"),
    ],
)
def test_what_was_kept_apart_is_read_off_the_groups(divisions, words):
    assert words in kept_apart(divisions)
