"""What `mipl-infer` says beyond a label, in each output format."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mipl_export._internal.export import convert
from mipl_runtime import Bags, InputError
from mipl_runtime._internal.model import calibration_scores, conformal_sets
from tests.support import CLASSES, make_bags, write_cohort

BAGS = make_bags(12, seed=3, sizes=(2, 8))
CALIBRATION = tuple(np.linspace(0, 4, 19))


@pytest.fixture
def checkpoint(exported, command):
    checkpoint = replace(exported("class-wise")[0], calibration=CALIBRATION, extractor="uni")
    Path("model.onnx").write_bytes(convert(checkpoint).to_bytes())
    return checkpoint


def spoiled():
    """Bag 1 is empty, bag 4 has NaN, bag 5 overflows, and bag 7 has no candidates."""
    instances, offsets, candidates = BAGS.instances.copy(), BAGS.offsets.copy(), BAGS.candidates.copy()
    offsets[2], instances[offsets[4]], instances[offsets[5]], candidates[7] = offsets[1], np.nan, 3e38, False
    candidates[0] = np.arange(4) == (BAGS.labels[0] + 1) % 4
    np.savez(
        "bags.npz", instances=instances, offsets=offsets, candidates=candidates, ids=BAGS.ids, classes=CLASSES
    )
    return candidates


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "npz"])
def test_every_format_holds_the_same_predictions(checkpoint, command, suffix):
    candidates, good = spoiled(), [0, 3, 6, 8, 9, 10, 11]
    assert "bags.npz: bag 'bag-001' is empty" in command("mipl-infer", "bags.npz").refusal()
    finished = command(
        "mipl-infer", "bags.npz", "--skip-bad", "--explain", "--coverage", 0.9, "-o", f"out.{suffix}"
    )
    assert "skipped bag 'bag-005': overflows" in finished.err
    if suffix == "npz":
        columns = dict(np.load("out.npz"))
        sets = [columns["classes"][flags].tolist() for flags in columns["label_set"][good]]
        tops = [row[row >= 0].tolist() for row in columns["top_instances"][good]]
    else:
        reader = {"csv": pandas.read_csv, "parquet": pandas.read_parquet}.get(suffix)
        table = (
            reader(f"out.{suffix}")
            if reader
            else pandas.DataFrame(map(json.loads, Path("out.jsonl").read_text().splitlines()))
        )
        columns = {name: table[name].to_numpy() for name in table} | {
            "error": table["error"].fillna("").to_numpy()
        }
        for name, prefix in (("probabilities", "p_"), ("posterior", "q_")):
            columns[name] = table[[prefix + label for label in CLASSES]].to_numpy()
        sets, tops = (
            [cell.split(";") if suffix == "csv" else list(cell) for cell in columns[name][good]]
            for name in ("label_set", "top_instances")
        )

    valid = BAGS.select(good)
    expected = checkpoint.predict(valid.instances, valid.offsets, candidates=candidates[good], attention=True)
    assert columns["id"].tolist() == BAGS.ids.tolist()
    reasons = {bag: reason[:12] for bag, reason in enumerate(columns["error"]) if reason}
    assert reasons == {1: "is empty", 4: "has NaN in i", 5: "overflows th", 7: "has an empty"}
    assert np.isnan(columns["probabilities"][list(reasons)]).all()
    assert_allclose(columns["probabilities"][good], expected.probabilities, atol=1e-5)
    assert_allclose(columns["posterior"][good], expected.posterior, atol=1e-5)
    assert_array_equal(columns["candidate"][good], np.array(CLASSES)[expected.posterior.argmax(axis=1)])
    assert list(columns["doubted"][good]) == [True] + [False] * 6
    assert sets == [
        np.array(CLASSES)[row >= np.exp(-CALIBRATION[17])].tolist() for row in expected.probabilities
    ]
    for top, weights, label in zip(
        tops, np.split(expected.attention, valid.offsets[1:-1]), expected.labels, strict=True
    ):
        assert list(map(int, top)) == np.argsort(-weights[:, label])[:5].tolist()


def test_a_folder_and_a_sheet_give_posteriors_accuracy_and_heat_maps(checkpoint, command):
    write_cohort(BAGS.select(range(3)), Path("cohort"), extractor="UNI")
    Path("sheet.csv").write_text(
        f"id,candidates,label\nbag-001.svs,tumour;mucosa,{CLASSES[BAGS.labels[1]]}\n"
    )
    finished = command("mipl-infer", "cohort", "--labels", "sheet.csv", "--explain")
    unlisted, listed, _ = csv.DictReader(io.StringIO(finished.out))
    assert float(unlisted["q_stroma"]) == pytest.approx(float(unlisted["p_stroma"]), abs=1e-6)
    assert float(listed["q_tumour"]) + float(listed["q_mucosa"]) == pytest.approx(1)
    assert "accuracy 1.0000 on the 1 bag with a true label" in finished.err
    assert Image.open("heat-maps/bag-002.png").format == "PNG"


def test_results_are_not_written_through_a_runs_link(checkpoint, command):
    for name in ("held-out.npz", "mine.npz"):
        BAGS.save(name)
    Path("bags.npz").symlink_to("held-out.npz")
    assert "is a link" in command("mipl-infer", "mine.npz", "-o", "bags.npz").refusal()


def test_calibration_scores_by_hand():
    candidates = [[1, 1, 0], [1, 1, 0], [0, 1, 1]]
    bags = Bags.from_arrays(np.ones((3, 1)), range(4), candidates=candidates, labels=[0, -1, 0])
    scores = calibration_scores(np.float32([[0.5, 0.25, 0.25], [0.5, 0.125, 0.375], [0.25, 0.5, 0.25]]), bags)
    assert scores == pytest.approx(-np.log([0.5, 0.25, 0.125]))
    sizes = [conformal_sets([[0.55, 0.3, 0.15]], scores, level).sum() for level in (0.25, 0.5, 0.51, 0.75)]
    assert sizes == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("count", "level", "cause"),
    [
        (8, 0.9, "needs 9 calibration bags, and the model has 8"),
        (0, 0.9, "--calibrate"),
        (50, 90, "between 0 and 1"),
    ],
)
def test_a_level_that_cannot_be_supported_is_refused(count, level, cause):
    with pytest.raises(InputError, match=cause):
        conformal_sets([[1, 0]], range(count), level)


@pytest.mark.parametrize("labelled", [True, False])
def test_sets_cover_even_a_miscalibrated_model(labelled):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        logits = random.standard_normal((119, 5))
        labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        probabilities = np.exp(4 * logits) / np.exp(4 * logits).sum(axis=1, keepdims=True)
        candidates = np.eye(5, dtype=bool)[labels[:19]] | (random.random((19, 5)) < 0.1)
        bags = Bags.from_arrays(
            np.ones((19, 1)), range(20), candidates=candidates, labels=labels[:19] if labelled else None
        )
        sets = conformal_sets(probabilities[19:], calibration_scores(probabilities[:19], bags), 0.9)
        covered.append(sets[range(100), labels[19:]].mean())
    assert 0.888 < np.mean(covered) < (0.912 if labelled else 1)
