"""`model.onnx` outside this project: the page's recipe, other runtimes, and the ways that callers build `rows`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from benchmarks.peers import import_openvino
from mipl_runtime import Classifier
from tests.support import make_bags, offsets_of, open_in_onnxruntime

ROOT = Path(__file__).parents[2]
(RECIPE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/other-runtimes.md").read_text(), re.DOTALL)


def in_onnxruntime(path, inputs):
    return open_in_onnxruntime(path).run(None, inputs)


def in_openvino(path, inputs):
    compiled = (
        import_openvino()
        .Core()
        .compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    )
    return compiled(inputs).to_tuple()


def in_tract(path, inputs):
    import tract

    runnable = tract.onnx().load(path).into_model().into_runnable()
    return [output.to_numpy() for output in runnable.run(list(inputs.values()))]


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino, in_tract])
@pytest.mark.parametrize(
    ("name", "precision"), [("six-feature", "fp32"), ("six-feature", "int8"), ("class-wise", "fp32")]
)
def test_the_recipe_and_the_whole_graph(exported, monkeypatch, tmp_path, runtime, name, precision):
    monkeypatch.chdir(tmp_path)
    shutil.copy(exported(name, precision)[1], "model.onnx")
    bags = make_bags(20, seed=4, sizes=(1, 9))
    expected = Classifier.load("model.onnx").predict(bags.instances, bags.offsets, candidates=bags.candidates)
    tolerance = 1e-5 if precision == "fp32" else 1e-3  # a code may round the other way

    recipe = {"bags": np.split(bags.instances.astype(float), bags.offsets[1:-1])}
    exec(RECIPE, recipe)
    assert_allclose(recipe["probabilities"], expected.probabilities, atol=tolerance)
    inputs = recipe["inputs"]
    assert_allclose(runtime("plain.onnx", inputs)[0], expected.probabilities, atol=tolerance)

    for rows in (inputs["rows"], inputs["rows"].clip(min=0)):
        results = runtime("model.onnx", inputs | {"rows": rows, "candidates": bags.candidates.copy()})
        assert_allclose(results[0], expected.probabilities, atol=tolerance)
        assert_allclose(results[1], expected.posterior, atol=tolerance)
        assert not results[2][inputs["rows"] < 0].any()


@pytest.fixture(scope="module")
def check_rows(exported):
    """Checks that the graph reads `rows` as the bags `members`, among so many instances."""
    checkpoint, path = exported()
    session = open_in_onnxruntime(path)
    instances = make_bags(20).instances

    def check(members, padding, count):
        width = max(map(len, members))
        rows = np.int32([[*bag, *[padding] * (width - len(bag))] for bag in members])
        inputs = {"instances": instances[:count], "rows": rows, "candidates": np.ones((len(rows), 4), bool)}
        expected = checkpoint.predict(
            instances[np.concatenate(members)], offsets_of([len(bag) for bag in members])
        )
        assert_allclose(session.run(["probabilities"], inputs)[0], expected.probabilities, atol=1e-4)

    return check


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_bags_may_come_in_any_order(check_rows, sizes, seed):
    random, offsets = np.random.default_rng(seed), offsets_of(sizes)
    in_order = np.split(np.arange(offsets[-1]), offsets[1:-1])
    check_rows([in_order[bag] for bag in random.permutation(len(sizes))], padding=0, count=offsets[-1])
    check_rows(np.split(random.permutation(offsets[-1]), offsets[1:-1]), padding=-1, count=offsets[-1])


@pytest.mark.parametrize(
    ("members", "count"),
    [
        ([[2, 1, 0]], 3),
        ([[1, 2], [3, 0]], 4),
        ([[0, 1, 2], [3, 0]], 4),  # an instance in two bags
        ([[0, 3, 0, 0]], 4),  # a resampled bag
        ([[0, 1], [2, 0]], 9),  # instances in no bag
    ],
)
def test_a_zero_that_is_meant_is_kept(check_rows, members, count):
    check_rows(members, padding=-1, count=count)


@pytest.mark.slow
def test_openvino_is_imported_without_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('the telemetry was imported')")
    program = (
        "import sys; sys.path.insert(0, sys.argv[1])\n"
        "from benchmarks.peers import import_openvino\n"
        "assert not hasattr(import_openvino(), 'convert_model')\n"
        "assert not any('telemetry' in name for name, module in sys.modules.items() if module and 'openvino' in name)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, check=True)
