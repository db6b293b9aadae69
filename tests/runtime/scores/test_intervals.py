"""Intervals against SciPy's, against a jackknife that is written out, and against the truth of simulated cohorts."""

from operator import sub
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

from mipl_runtime._internal.scores import Groups, cohort_text, score_cohort
from mipl_runtime._internal.scores.intervals import t_quantile
from mipl_runtime._internal.scores.measures import balanced_accuracy

GRADES = (0.45, 0.3, 0.15, 0.1)


def simulate(random, groups, size, signal, correlation, shares):
    """Scores of two models, and their differences. The errors of a group's bags have this `correlation`."""
    group, classes = np.repeat(np.arange(groups), random.geometric(1 / size, groups)), len(shares)
    labels = random.choice(classes, groups, p=shares)[group]
    noise = np.sqrt(correlation) * random.standard_normal((groups, classes))[group]
    noise += np.sqrt(1 - correlation) * random.standard_normal(noise.shape)
    bags = SimpleNamespace(labels=labels, candidates=np.eye(classes, dtype=bool)[labels], groups=group)
    first, second = (
        score_cohort(
            softmax(signal * (signal * bags.candidates + own), axis=1),
            bags,
            "abcd"[:classes],
            ordinal=classes > 2,
        ).overall
        for own in (noise, noise + 0.4 * random.standard_normal(noise.shape))
    )
    return first | {
        f"difference in {name}": second[name] - first[name] for name in first.keys() & second.keys()
    }


@pytest.mark.parametrize(
    "cohort",
    [
        (20, 1, 2.33, 0, (0.5, 0.5)),  # 20 bags at an accuracy of 0.95
        (6, 10, 2, 0.9, (0.5, 0.5)),
        (40, 2, 1.5, 0.5, GRADES),
    ],
)
def test_intervals_hold_the_truth_95_times_in_100(cohort):
    random = np.random.default_rng(0)
    truth = simulate(random, 30_000 // cohort[1], *cohort[1:])
    draws = [simulate(random, *cohort) for _ in range(150)]
    for name, true in truth.items():
        low, high = np.transpose(
            [draw[name].interval for draw in draws if name in draw and draw[name].interval]
        )
        assert np.mean((low <= true.value) & (true.value <= high)) >= 0.92, name  # 150 draws are out by 0.03


@pytest.mark.parametrize(("rare", "recall"), [(2, 0.5), (3, 0.3), (5, 0.7)])
def test_balanced_accuracy_allows_for_a_rare_class_that_is_all_right_or_all_wrong_by_chance(rare, recall):
    random, labels = np.random.default_rng(0), np.repeat(range(3), (30, 30, rare))
    recalls, groups = np.array([0.95, 0.95, recall]), Groups.named(None, len(labels))
    draws = [
        balanced_accuracy(right, labels, groups)
        for right in random.random((400, len(labels))) < recalls[labels]
    ]
    for estimates, truth in ((draws, recalls.mean()), (map(sub, draws[::2], draws[1::2]), 0)):
        low, high = np.transpose([one.interval for one in estimates])
        assert np.mean((low <= truth) & (truth <= high)) >= 0.93


@pytest.mark.parametrize(("right", "count"), [(19, 20), (20, 20), (0, 7), (33, 80), (900, 1000)])
def test_a_share_of_single_bags_gets_wilsons_interval(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilsoncc")
    assert Groups.named(None, count).mean(np.arange(count) < right).interval == pytest.approx(tuple(expected))


def test_students_quantile_is_scipys():
    assert [t_quantile(df) for df in (4, 9, 99)] == pytest.approx(stats.t.ppf(0.975, [4, 9, 99]), rel=1e-3)


def test_variances_are_those_of_leaving_each_group_out():
    random = np.random.default_rng(1)
    groups, labels = random.permutation(300) % 30, random.integers(3, size=300)
    probabilities = softmax((1.5 * np.eye(3)[labels] + random.standard_normal((300, 3))).round(1), axis=1)
    bags = SimpleNamespace(labels=labels, candidates=None, groups=groups)
    overall = score_cohort(probabilities, bags, "abc", ordinal=True).overall
    references = {
        "balanced_accuracy": lambda truth, own: metrics.balanced_accuracy_score(truth, own.argmax(axis=1)),
        "kappa": lambda truth, own: metrics.cohen_kappa_score(truth, own.argmax(axis=1), weights="quadratic"),
        "mean_auroc": lambda truth, own: metrics.roc_auc_score(truth, own, multi_class="ovr"),
        "mean_auprc": lambda truth, own: metrics.average_precision_score(np.eye(3)[truth], own),
    }
    for name, score in references.items():
        without = np.array(
            [score(labels[groups != group], probabilities[groups != group]) for group in range(30)]
        )
        falls = overall[name].value - without
        assert np.abs(overall[name].deviations - falls).max() < 0.15 * np.abs(falls).max(), name


def test_a_few_groups_get_no_interval():
    labels = np.arange(300) % 2
    bags = SimpleNamespace(labels=labels, candidates=None, groups=np.arange(300) % 3)
    scores = score_cohort(np.eye(2, dtype=np.float32)[labels], bags, "ab")
    assert not any(estimate.interval for estimate in scores.overall.values())
    assert "no intervals, as fewer than 5 groups" in cohort_text({"value": scores}, "")
