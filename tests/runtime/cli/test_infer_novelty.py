"""`mipl-infer`'s columns of novelty, and its test of a whole cohort."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import mahalanobis

from mipl_export._internal.export import convert
from mipl_runtime import Bags, Classifier
from mipl_runtime._internal.diagnostics import BagMeans, Centre, measure_shift
from mipl_runtime._internal.model import Novelty
from mipl_training._internal.fitting import finished_checkpoint, fit_novelty
from tests.support import make_bags, write_cohort

WARNING = "The source of these bags differs"


@pytest.fixture
def checkpoint(exported, command):
    checkpoint = finished_checkpoint(exported()[0].model, make_bags())
    Path("model.onnx").write_bytes(convert(checkpoint).to_bytes())
    return checkpoint


def spoiled(count, strange, factor=3):
    """The last `strange` bags are in other units."""
    bags = make_bags(count, seed=8)
    bags.instances[bags.offsets[count - strange] :] *= factor
    return bags


def test_unfamiliar_bags_are_always_marked_and_novelty_comes_when_asked_for(checkpoint, command):
    bags = spoiled(30, 1)
    write_cohort(bags, Path("cohort"))
    Path("cohort/bag-003.h5").write_bytes(b"cut off")
    finished = command("mipl-infer", "cohort", "--skip-bad", "--novelty")
    rows = list(csv.DictReader(io.StringIO(finished.out)))
    assert (rows.pop(3)["novelty"], "No shift" in finished.err) == ("", True)
    expected = np.delete(checkpoint.predict(bags.instances, bags.offsets, novelty=True).novelty, 3)
    np.testing.assert_allclose([float(row["novelty"]) for row in rows], expected, atol=1e-6)
    rows = list(csv.DictReader(io.StringIO(command("mipl-infer", "cohort", "--skip-bad").out)))
    assert "novelty" not in rows[0]
    assert [row["unfamiliar"] for row in rows if not row["error"]] == ["False"] * 28 + ["True"]


@pytest.mark.parametrize(("count", "strange", "differs"), [(1, 1, True), (10, 2, False), (40, 10, True)])
def test_a_file_with_far_too_many_unfamiliar_bags_is_named(checkpoint, command, count, strange, differs):
    spoiled(count, strange).save("bags.npz")
    make_bags(400, seed=9).save("usual.npz")
    finished = command("mipl-infer", "usual.npz", "bags.npz", "-o", "out.csv")
    lines = [line.partition(WARNING)[0] for line in finished.err.splitlines() if WARNING in line]
    assert (finished.code, lines) == (0, ["warning: bags.npz: "] * differs)


def test_a_shift_that_flags_few_bags_is_found_by_an_ensemble_too(checkpoint, exported, command):
    other = finished_checkpoint(exported("class-wise")[0].model, make_bags(seed=1))
    Path("other.onnx").write_bytes(convert(other).to_bytes())
    spoiled(40, 40, factor=1.12).save("bags.npz")
    for models in ((), ("--model", "model.onnx", "--model", "other.onnx")):
        finished = command("mipl-infer", "bags.npz", *models)
        assert WARNING in finished.err
        assert "standard deviations from" in finished.err
        assert sum(row["unfamiliar"] == "True" for row in csv.DictReader(io.StringIO(finished.out))) < 6


@pytest.mark.parametrize("slides", [1, 5])
def test_the_test_is_mann_whitneys_on_patients(slides):
    random, fired = np.random.default_rng(0), []
    for move in np.repeat([0, 0.5], 200):
        familiar, cohort = random.normal(size=30), random.normal(move, size=40)
        novelty = np.float32((cohort[:, None] > familiar).mean(axis=1)).repeat(slides)
        groups = np.arange(40).astype(str).repeat(slides)
        differs = measure_shift(novelty, np.zeros(len(novelty), bool), groups, 30 * slides).differs
        chance = stats.mannwhitneyu(cohort, familiar, alternative="greater").pvalue
        assert differs == (chance < 0.01) or 0.008 < chance < 0.012
        fired.append(differs)
    assert sum(fired[:200]) <= 6 < sum(fired[200:])


def tissue(patients, seed, shares=(3, 1, 1), stain=0.0):
    """Each patient has two alike slides of 30 tiles, of which 4 are of their class. A stain moves every tile alike."""
    random, kinds = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 40))
    tiles = random.normal(size=(patients, 60, 40)) + 0.1 * random.normal(size=(patients, 1, 40))
    tiles[:, ::8] += kinds[random.choice(3, patients, p=np.divide(shares, sum(shares))), None]
    groups = np.arange(patients).astype(str).repeat(2)
    return Bags.from_arrays(
        (tiles + stain * kinds[3]).reshape(-1, 40), 30 * np.arange(len(groups) + 1), groups=groups
    )


def test_a_move_that_all_bags_share_is_found_and_another_case_mix_is_not():
    fired = []
    for seed in range(0, 80, 4):
        arrays = fit_novelty(tissue(40, seed))
        novelty, centre = Novelty(arrays), Centre.stored_in(arrays, 40)
        for bags in (tissue(40, seed + 1), tissue(40, seed + 2, (1, 2, 3)), tissue(40, seed + 3, stain=0.12)):
            scores = novelty.score(bags.instances, bags.offsets)
            distance = centre.distance(BagMeans.sample(bags, np.arange(len(bags))))
            given = scores, scores > 0.995, bags.groups, novelty.reference_bags
            fired.append([measure_shift(*given).differs, measure_shift(*given, distance).differs])
    by_novelty, by_both = np.reshape(fired, (20, 3, 2)).sum(axis=0).T
    assert by_both[0] <= 1
    assert by_both[1] == by_novelty[1]
    assert by_novelty[2] < 10 < 19 <= by_both[2]


def test_familiar_tiles_are_ranked_too():
    scores = Novelty(fit_novelty(tissue(40, 0))).score_instances(tissue(1, 1).instances)
    assert len(set(scores)) > 0.9 * len(scores)


def test_the_distance_of_narrow_features_is_mahalanobis():
    training, cohort = make_bags(300), make_bags(60, seed=1)
    cohort.instances[:, 2] *= 1.8
    ours, theirs = (BagMeans.sample(bags, np.arange(len(bags)), 300) for bags in (training, cohort))
    inverse = np.linalg.inv(np.cov(ours.means.T))
    square = mahalanobis(ours.means.mean(axis=0), theirs.means.mean(axis=0), inverse) ** 2
    chance = np.trace(inverse @ np.cov(theirs.means.T)) * (1 / 300 + 1 / 60)
    distance = Centre.stored_in(fit_novelty(training), 6).distance(theirs)
    assert distance == pytest.approx(np.sqrt(square - chance), rel=0.01)


def test_a_model_that_cannot_tell_is_refused_only_when_asked(checkpoint, exported, command):
    shutil.copy(exported()[1], "old.onnx")
    spoiled(10, 10).save("bags.npz")
    both = ("mipl-infer", "bags.npz", "--model", "model.onnx", "--model", "old.onnx")
    assert command(*both).code == 0
    assert "old.onnx: this model cannot tell unfamiliar bags" in command(*both, "--novelty").refusal()


def test_a_report_needs_no_labels_and_shows_the_most_novel_tile_first(checkpoint, command):
    bags = make_bags(12, seed=8)
    bags.instances[bags.offsets[1], 0] = -9999  # so that the results have a row fewer than the bags
    bags.instances[bags.offsets[9] + 2] *= 3
    write_cohort(bags, Path("cohort"))
    Path("cohort/bag-003.h5").write_bytes(b"cut off")
    finished = command("mipl-infer", "cohort", "--skip-bad", "--report", "site.html")
    assert finished.code == 0, finished.err
    page = Path("site.html").read_text()
    assert "No shift from the training bags" in page
    assert re.search(r"bag-\d+", page)[0] == "bag-009"

    bags = bags.select([9])
    scores = Classifier.load("model.onnx").novelty.score_instances(bags.instances)
    assert (scores > 0.995).nonzero()[0].tolist() == [2]
