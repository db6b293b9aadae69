"""`model.onnx` of version 2 must keep opening, whole, with the results that it gave. Never regenerate the files."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mipl_runtime import Bags, Classifier, read_bags

FOLDER = Path(__file__).parents[2] / "fixtures" / "v2"
BAGS = read_bags(FOLDER.with_name("v1") / "bags.npz")


@pytest.fixture(scope="module")
def expected():
    return json.loads((FOLDER / "onnx.json").read_text())


@pytest.mark.parametrize(
    ("name", "backend", "tolerance"),
    [
        ("promipl", "native", 1e-5),
        ("promipl", "onnxruntime", 1e-5),
        ("fp16", "onnxruntime", 5e-3),
        ("int8", "native", 0.05),
        ("int8", "onnxruntime", 0.05),
    ],
)
@pytest.mark.parametrize("max_instances", [None, 3])
def test_it_gives_its_checkpoints_results(expected, name, backend, tolerance, max_instances):
    classifier = Classifier.load(FOLDER / f"{name}.onnx", backend=backend, max_instances=max_instances)
    result = classifier.predict(BAGS.instances, BAGS.offsets, candidates=BAGS.candidates, novelty=True)
    assert_allclose(result.probabilities, expected["probabilities"], rtol=0, atol=tolerance)
    assert_allclose(result.posterior, expected["posterior"], rtol=0, atol=tolerance)
    assert_allclose(result.novelty, expected["novelty"], rtol=0, atol=1e-4)


def test_its_readers_and_calibration(expected):
    classifier = Classifier.load(FOLDER / "promipl.onnx")
    assert (classifier.readers, classifier.calibrated_on) == (("A", "B", "C"), "posterior")
    assert classifier.label_sets(expected["probabilities"], 0.8).tolist() == expected["label_sets"]
    votes = {
        "candidates": [[1, 1, 0, 0]],
        "reading_bags": [0, 0],
        "reading_readers": [0, 1],
        "reading_named": np.eye(2, 4, dtype=bool),
    }
    bag = Bags.from_arrays(
        BAGS.instances, [0, len(BAGS.instances)], classes=classifier.classes, reader_names=["A", "C"], **votes
    )
    assert_allclose(classifier.posterior([[0.25] * 4], bag.readings), expected["after_votes"], atol=1e-6)
