"""Scores against scikit-learn's, and the words for them."""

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
    describe_split,
    differences,
    score_cohort,
    score_predictions,
)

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
        probabilities,
        known(np.r_[-1, labels[1:]], groups=["one"] * count),
        "abcde"[:classes],
        ordinal=seed % 2 == 0,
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
    if "kappa" in scores.overall:
        weights = "quadratic" if scores.ordinal else None
        expected = metrics.cohen_kappa_score(labels, predicted, labels=range(classes), weights=weights)
        assert scores.overall["kappa"].value == pytest.approx(expected, abs=1e-12)


def test_only_the_bags_that_count_are_scored_and_each_site_alone():
    probabilities, labels = cohort(5, 60, 3)
    sites, scored = np.array(["north", "south", ""] * 20), np.arange(60) >= 12
    scores = score_cohort(probabilities, known(labels), "abc", sites=sites, scored=scored)
    right = probabilities.argmax(axis=1) == labels
    assert (scores.bags, scores.overall["accuracy"].value) == (48, right[12:].mean())
    assert {site: own.overall["accuracy"].value for site, own in scores.by_site.items()} == {
        site: right[scored & (sites == site)].mean() for site in sites
    }
    bags = known(labels, np.eye(3, dtype=bool)[labels])
    assert not score_cohort(probabilities, bags, "abc", probabilities, scored=np.zeros(60, bool)).overall


def test_a_lone_readers_labels_give_agreement_and_not_accuracy():
    probabilities, labels = cohort(6, 30, 3)
    candidates = np.eye(3, dtype=bool)[labels]
    table = cohort_text({"value": score_cohort(probabilities, known(labels, candidates), "abc")}, "")
    assert "agreement with the reader" in table
    assert "accuracy" not in table.split("\n\n")[0]
    candidates[0] = True
    assert "\naccuracy" in cohort_text(
        {"value": score_cohort(probabilities, known(labels, candidates), "abc")}, ""
    )


def test_copies_of_a_patients_bag_do_not_narrow_the_interval():
    probabilities, labels = cohort(2, 50, 2)
    copies = np.repeat(range(50), 9)

    def width(scores):
        return np.ptp(scores.overall["accuracy"].interval)

    once = score_cohort(probabilities, known(labels), "ab")
    assert width(
        score_cohort(probabilities[copies], known(labels[copies], groups=copies), "ab")
    ) == pytest.approx(width(once), rel=0.01)
    assert width(score_cohort(probabilities[copies], known(labels[copies]), "ab")) < width(once) / 2.5


def test_without_labels_methods_are_compared_by_a_paired_interval():
    probabilities, labels = cohort(3, 40, 3)
    bags = known(candidates=np.eye(3, dtype=bool)[labels])
    worse = np.float32(np.where(bags.candidates, 0.8 * probabilities, probabilities))
    methods = {
        name: score_cohort(each, bags, "abc") for name, each in (("one", probabilities), ("two", worse))
    }
    assert differences(methods)["two"]["candidate_likelihood"].value == pytest.approx(log(0.8))
    text = cohort_text(methods, "Split")
    assert ("worse" in text, "not accuracy" in text, "AUROC" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("divisions", "words"),
    [
        ([(["a"], ["b"]), (["b"], ["a"])], "by patient"),
        ([(["a"], ["b"]), (["a", "b"], ["b"])], "share 1 group,"),
        ([(["a"], None)], "by bag only, as no groups"),
    ],
)
def test_the_kind_of_split_is_read_off_the_groups(divisions, words):
    assert words in describe_split(divisions)
