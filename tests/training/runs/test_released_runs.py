"""A run that an earlier release left unfinished ends as it would have in that release.

Each fixture was stopped after 4 of 8 epochs on all of fixtures/v1/bags.npz. Never regenerate one.
"""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from mipl_runtime import read_bags
from mipl_training import load_checkpoint

FIXTURES = Path(__file__).parents[2] / "fixtures"
EXPECTED = json.loads((FIXTURES / "v1-unfinished/expected.json").read_text())


@pytest.mark.parametrize("method", EXPECTED)
def test_a_version_1_run_resumes(command, method):
    Path("run").mkdir()
    shutil.copy(FIXTURES / f"v1-unfinished/{method}.pt", "run/unfinished.pt")
    resumed = command("mipl-train", FIXTURES / "v1/bags.npz", "--split", "all", "--out", "run", "--resume")
    assert resumed.code == 0, resumed.err
    record, bags = json.loads(Path("run/metrics.json").read_text()), read_bags(FIXTURES / "v1/bags.npz")
    assert record["epochs_by_route"] == {"cpu": 8}
    assert_allclose(record["losses"], EXPECTED[method]["losses"], rtol=1e-4)
    prediction = load_checkpoint("run/model.pt").predict(bags.instances, bags.offsets)
    assert_allclose(prediction.probabilities, EXPECTED[method]["probabilities"], atol=1e-4)
