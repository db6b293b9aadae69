"""Thresholds, and the page for a cohort with no labels."""

import base64
import csv
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from mipl_runtime._internal.diagnostics import CohortShift, NovelTile
from mipl_runtime._internal.reports import Section, csv_bytes, write_cohort_report
from mipl_runtime._internal.reports.decisions import Question, choose_threshold, operating_point
from mipl_runtime._internal.scores import Groups, score_cohort


def test_a_calibrated_models_threshold_is_at_the_top_of_youdens_index():
    random = np.random.default_rng(0)
    chances = random.beta(0.5, 2, 20_000)
    positive = random.random(len(chances)) < chances
    false, true, _ = roc_curve(positive, chances)
    called = chances >= choose_threshold(positive)
    assert called[positive].mean() - called[~positive].mean() == pytest.approx((true - false).max(), abs=0.01)


def test_neither_a_folds_labels_nor_any_prediction_moves_its_threshold():
    random = np.random.default_rng(0)
    positive, folds = random.random(90) < 0.4, np.arange(90) % 3 + 1
    chances = np.float32(0.3 * positive + 0.7 * random.random(90))
    first, second = (
        operating_point(Question("", 0, False, own, labels, own > 0.5), Groups(None), folds).thresholds
        for own, labels in ((chances, positive), (chances / 2, positive & (folds != 1)))
    )
    assert first[1] == second[1]
    assert first[2] != second[2]


def test_a_table_keeps_its_numbers_and_no_formula():
    estimate = Groups.named(None, 20).mean(np.arange(20) < 19)
    header, row = csv.reader(
        io.StringIO(csv_bytes([["=name", "gap", "share"], ["@a,b", -0.25, estimate]]).decode())
    )
    assert header == ["'=name", "gap", "share", "share_low", "share_high"]
    assert row[0] == "'@a,b"
    assert list(map(float, row[1:])) == pytest.approx([-0.25, 0.95, *estimate.interval], abs=1e-6)


def test_with_no_labels_the_page_has_the_shift_the_shares_and_the_tiles(tmp_path):
    probabilities = np.float32([[0.8, 0.2]] * 3 + [[0.4, 0.6]])
    scores = score_cohort(
        probabilities, SimpleNamespace(labels=None, candidates=None, groups=None), ["a", "<b>"]
    )
    tiles = [
        NovelTile("p1", "s1", 3, 256.0, 0.0, 0.999, np.zeros((4, 4, 3), np.uint8)),
        NovelTile("p2", "p2", 0, np.nan, np.nan, 0.99, None),
    ]
    section = Section("new", "Predicted.", "Not seen.", {"model": scores})
    shift, novelty = CohortShift(True, "The source differs."), np.float32([0.9, 0.8, 0.95, 0.7])
    write_cohort_report(tmp_path / "page.html", section, shift, novelty, tiles)
    page = (tmp_path / "page.html").read_text()
    assert '<p class="warning">The source differs.' in page
    assert re.findall('alt="(.*?)"', page) == ["Novelty of the bags", "A tile", "Predicted class shares"]
    assert "<b>" not in page
    (shares,) = re.findall('base64,([^"]*)" download="predicted-classes.csv"', page)
    assert base64.b64decode(shares).decode().splitlines()[1] == "a,3,0.750000,0.800000"
