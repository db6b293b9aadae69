"""Files of every released format version must open, whole, with the results that they gave at the time.

Never regenerate a fixture. A new version adds a folder.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from mipl_export._internal.export import convert
from mipl_runtime import Classifier, read_bags
from mipl_training import load_checkpoint

FOLDER = Path(__file__).parent / "fixtures" / "v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_as_released(predictor, name):
    bags = read_bags(FOLDER / "bags.npz")
    result = predictor.predict(bags.instances, bags.offsets, candidates=bags.candidates)
    assert list(predictor.classes) == EXPECTED["bags"]["classes"]
    for field in ("probabilities", "posterior"):
        np.testing.assert_allclose(getattr(result, field), EXPECTED[name][field], rtol=0, atol=1e-5)


def test_the_bag_file():
    bags = read_bags(FOLDER / "bags.npz")
    assert {name: np.asarray(getattr(bags, name)).tolist() for name in EXPECTED["bags"]} == EXPECTED["bags"]


@pytest.mark.parametrize(
    "method", ["promipl", "promipl-plus", "demipl", "proden-mean", "pl-aggd-mean", "miplgp"]
)
def test_checkpoints(method):
    assert_as_released(load_checkpoint(FOLDER / f"{method}.pt"), method)


def test_a_checkpoint_still_exports(tmp_path):
    (tmp_path / "model.onnx").write_bytes(convert(load_checkpoint(FOLDER / "promipl.pt")).to_bytes())
    assert_as_released(Classifier.load(tmp_path / "model.onnx"), "promipl")


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_the_model_file(backend):
    classifier = Classifier.load(FOLDER / "promipl.onnx", backend=backend)
    assert_as_released(classifier, "promipl")
    assert classifier.extractor == "synthetic"
    assert classifier.label_sets([[0.5, 0.3, 0.15, 0.05]], 0.75).tolist() == [[True, True, True, False]]


def test_a_version_2_checkpoint_and_its_export(tmp_path):
    folder, bags = FOLDER.with_name("v2"), read_bags(FOLDER / "bags.npz")
    expected = json.loads((folder / "checkpoint.json").read_text())
    checkpoint = load_checkpoint(folder / "promipl.pt")
    np.testing.assert_allclose(checkpoint.calibration, expected["calibration"], atol=1e-6)
    np.testing.assert_allclose(checkpoint.reader_model.confusions[2], expected["confusions_of_c"], atol=1e-6)

    (tmp_path / "model.onnx").write_bytes(convert(checkpoint).to_bytes())
    classifier = Classifier.load(tmp_path / "model.onnx")
    assert classifier.calibrated_on == "posterior"
    for predictor in (checkpoint, classifier):
        assert predictor.readers == ("A", "B", "C")
        result = predictor.predict(bags.instances, bags.offsets, candidates=bags.candidates, novelty=True)
        for field in ("probabilities", "posterior", "novelty"):
            np.testing.assert_allclose(getattr(result, field), expected[field], rtol=0, atol=1e-4)
