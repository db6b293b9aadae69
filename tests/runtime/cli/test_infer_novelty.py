"""`mipl-infer --novelty`, and the warning that comes without it."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest

from mipl_export._internal.export import convert
from mipl_training._internal.fitting import finished_checkpoint
from tests.support import make_bags, write_cohort

WARNING = "are unlike the training bags"


@pytest.fixture
def checkpoint(exported, command):
    checkpoint = finished_checkpoint(exported()[0].model, make_bags())
    Path("model.onnx").write_bytes(convert(checkpoint).to_bytes())
    return checkpoint


def spoiled(count, strange):
    """The last `strange` bags are in other units."""
    bags = make_bags(count, seed=8)
    bags.instances[bags.offsets[count - strange] :] *= 255
    return bags


def test_the_columns_come_only_when_asked_for(checkpoint, command):
    bags = spoiled(30, 1)
    write_cohort(bags, Path("cohort"))
    Path("cohort/bag-003.h5").write_bytes(b"cut off")
    finished = command("mipl-infer", "cohort", "--skip-bad", "--novelty")
    rows = list(csv.DictReader(io.StringIO(finished.out)))
    assert (rows.pop(3)["novelty"], WARNING in finished.err) == ("", False)
    expected = np.delete(checkpoint.predict(bags.instances, bags.offsets, novelty=True).novelty, 3)
    np.testing.assert_allclose([float(row["novelty"]) for row in rows], expected, atol=1e-6)
    assert [row["unfamiliar"].lower() in ("1", "true") for row in rows] == [False] * 28 + [True]
    assert "novelty" not in command("mipl-infer", "cohort", "--skip-bad").out


@pytest.mark.parametrize(
    ("count", "strange", "said"),
    [(1, 1, "1 of 1"), (10, 2, None), (40, 10, "10 of 40"), (5000, 50, None), (5000, 5000, "256 of 256")],
)
def test_a_file_with_far_too_many_unfamiliar_bags_draws_a_warning(checkpoint, command, count, strange, said):
    spoiled(count, strange).save("bags.npz")
    spoiled(50, 0).save("sound.npz")
    finished = command("mipl-infer", "sound.npz", "bags.npz", "-o", "out.csv")
    lines = [line.partition(" bags checked")[0] for line in finished.err.splitlines() if WARNING in line]
    assert (finished.code, lines) == (0, [f"warning: bags.npz: {said}"] if said else [])


def test_a_model_that_cannot_tell_is_refused_only_when_asked(checkpoint, exported, command):
    shutil.copy(exported()[1], "old.onnx")
    spoiled(10, 10).save("bags.npz")
    both = ("mipl-infer", "bags.npz", "--model", "model.onnx", "--model", "old.onnx")
    assert command(*both).code == 0
    assert "old.onnx: this model cannot tell unfamiliar bags" in command(*both, "--novelty").refusal()
