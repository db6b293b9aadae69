"""Every backend against PyTorch, on trained models."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

from mipl_runtime import Classifier, InputError
from mipl_runtime._internal.backends import library
from mipl_runtime._internal.bags import Batch
from mipl_training._internal.methods import ATTENTION_METHODS
from tests.support import make_bags, offsets_of

NATIVE_MODELS = [
    "six-feature",
    "two-layers",
    "class-wise",
    "class-wise-standardized",
    "promipl-plus",
    "abmil",
]
OTHER_MODELS = ["image", *(name for name in ATTENTION_METHODS if name not in ("promipl", *NATIVE_MODELS))]


def on_gpu(backend, installed):
    """Without the gpu marker where its library is absent: --require-gpu asks for a GPU, not for every library."""
    mark = pytest.mark.gpu if installed else pytest.mark.skip(reason=f"needs {backend} for CUDA, and a GPU")
    return pytest.param((backend, "cuda"), marks=mark, id=f"{backend}-cuda")


ON_GPU = [
    on_gpu("native", True),
    on_gpu("onnxruntime", "CUDAExecutionProvider" in library().get_available_providers()),
    on_gpu("tensorrt", find_spec("tensorrt")),
]
REAL = [pytest.param((name, "cpu"), id=f"{name}-cpu") for name in ("native", "onnxruntime")] + ON_GPU
STAND_INS = [pytest.param((name, "stand-in"), id=f"{name}-stand-in") for name in ("onnxruntime", "tensorrt")]


@pytest.fixture(params=REAL + STAND_INS)
def load(request, exported):
    backend, device = request.param
    if device == "stand-in":
        request.getfixturevalue("fake_gpu")

    def load(name="six-feature", precision="fp32", **options):
        checkpoint, path = exported(name, precision)
        path.with_suffix(".engine").unlink(missing_ok=True)
        return checkpoint, Classifier.load(
            path, backend=backend, device=device.replace("stand-in", "cuda"), **options
        )

    load.backend = backend
    return load


def awkward_bags(width):
    """One instance, identical instances, near-equal ones, and sizes that neither training nor export saw."""
    sizes = [1, 7, 9, 2, 1, 33, 64, 65, 300, 3, 1, 8]
    random = np.random.default_rng(1)
    instances, offsets = make_bags(200, seed=1, width=width).instances[: sum(sizes)], offsets_of(sizes)
    instances[1:8] = instances[1]
    instances[8:17] = instances[8] * (1 + 1e-4 * random.standard_normal((9, width)))
    candidates = random.random((len(sizes), 4)) < 0.4
    candidates[:, 2] = True
    candidates[3] = True
    return instances, offsets, candidates


def assert_parity(checkpoint, classifier, instances, offsets, candidates, tolerance=1e-5):
    expected = checkpoint.predict(instances, offsets, candidates=candidates, attention=True)
    full = classifier.predict(instances, offsets, candidates=candidates, attention=True)
    plain = classifier.predict(instances, offsets)
    assert_allclose(full.probabilities, expected.probabilities, rtol=0, atol=tolerance)
    assert_allclose(plain.probabilities, expected.probabilities, rtol=0, atol=tolerance)
    assert_allclose(full.posterior, expected.posterior, rtol=0, atol=tolerance)
    # Standardising magnifies rounding most in the weights of near-equal instances, where it matters least.
    assert_allclose(full.attention, expected.attention, rtol=0, atol=20 * tolerance)
    assert_array_equal(plain.labels, plain.probabilities.argmax(axis=1))
    assert not full.posterior[~candidates].any()
    assert (plain.posterior, plain.attention) == (None, None)


@pytest.mark.parametrize("name", NATIVE_MODELS + OTHER_MODELS)
def test_matches_pytorch(load, name):
    if load.backend == "native" and name in OTHER_MODELS:
        with pytest.raises(InputError, match=r"does not cover this model.*--backend onnxruntime"):
            load(name)
        return
    checkpoint, classifier = load(name)
    assert_parity(checkpoint, classifier, *awkward_bags(classifier.width))


@pytest.mark.parametrize("budget", [1, 7, 64])
@pytest.mark.parametrize("name", ["six-feature", "class-wise"])
def test_bags_beyond_the_budget_are_streamed(load, name, budget):
    assert_parity(*load(name, max_instances=budget), *awkward_bags(6))


@pytest.mark.parametrize("name", ["demipl", "promipl-paper", "fastmipl"])
def test_other_methods_are_streamed(exported, name):
    checkpoint, path = exported(name)
    assert_parity(checkpoint, Classifier.load(path, device="cpu", max_instances=16), *awkward_bags(6))


@pytest.mark.parametrize("load", REAL, indirect=True)
def test_many_small_bags(load):
    bags = make_bags(100_000, seed=2, sizes=(1, 6))
    assert_parity(*load(), bags.instances, bags.offsets, bags.candidates, tolerance=1e-4)


@pytest.mark.parametrize("load", REAL, indirect=True)
def test_a_long_bag_among_short_ones(load):
    bags = make_bags(12_000, seed=3)
    offsets = np.array([0, 1, 9_000, 9_004, 49_000, 49_002])
    assert_parity(*load(), bags.instances[:49_002], offsets, bags.candidates[:5])


def test_a_bag_does_not_depend_on_its_neighbours(load):
    _, classifier = load()
    bags = make_bags(60, seed=4, sizes=(1, 40))
    together = classifier.predict(bags.instances, bags.offsets).probabilities

    @given(st.lists(st.integers(0, len(bags) - 1), min_size=1, max_size=20))
    def check(chosen):
        some = bags.select(chosen)
        assert_allclose(
            classifier.predict(some.instances, some.offsets).probabilities,
            together[chosen],
            rtol=0,
            atol=1e-5,
        )

    check()


def test_one_classifier_serves_several_threads(load):
    checkpoint, classifier = load(max_instances=500)
    calls = [make_bags(1 + 150 * (seed % 4), seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda bags: classifier.predict(bags.instances, bags.offsets), calls))
    for bags, result in zip(calls, results, strict=True):
        assert_allclose(
            result.probabilities,
            checkpoint.predict(bags.instances, bags.offsets).probabilities,
            rtol=0,
            atol=1e-5,
        )


def test_any_numeric_layout_gives_the_same_result(load):
    _, classifier = load()
    bags = make_bags(9)
    whole = np.rint(bags.instances)
    expected = classifier.predict(whole, bags.offsets, candidates=bags.candidates)
    frozen = whole.copy()
    frozen.flags.writeable = False
    strided = np.repeat(whole, 2, axis=0)[::2]
    layouts = [
        whole.astype(np.float64),
        whole.astype(">f4"),
        whole.astype(np.int64),
        np.asfortranarray(whole),
    ]
    for instances in [*layouts, strided, frozen, whole.tolist(), torch.tensor(whole)]:
        for offsets in (bags.offsets.astype(np.int32), bags.offsets.tolist(), bags.offsets.astype(np.uint16)):
            result = classifier.predict(instances, offsets, candidates=bags.candidates.astype(np.int8))
            assert_array_equal(result.posterior, expected.posterior)


def test_no_bags_give_empty_results(load):
    result = load()[1].predict(np.zeros((0, 6), np.float32), np.zeros(1, np.int64), attention=True)
    assert (result.probabilities.shape, result.labels.shape, result.attention.shape) == ((0, 4), (0,), (0, 1))


def spoil(name, index, value):
    def change(arguments):
        arguments[name] = arguments[name].astype(np.result_type(arguments[name], value))
        arguments[name][index] = value

    return change


BAD_INPUT = {
    r"bag 1 has NaN in instance 2, feature 4": spoil("instances", (5, 4), np.nan),
    r"bag 2 has infinity in instance 0, feature 0": spoil("instances", (7, 0), -np.inf),
    r"bag 3 has infinity in instance 30": spoil("instances", (40, 1), np.inf),
    r"bag 0 has 1e\+300, beyond float32": spoil("instances", (0, 0), np.float64(1e300)),
    r"bag 2 overflows the model": spoil("instances", 8, 3e38),
    r"bag 1 is empty": spoil("offsets", 2, 3),
    r"bag 1 has offsets that fall from 3 to 2": spoil("offsets", 2, 2),
    r"offsets must start at 0": spoil("offsets", 0, 1),
    r"offsets end at 51, but there are 50 instances": spoil("offsets", 4, 51),
    r"offsets must hold whole numbers": spoil("offsets", 1, 2.5),
    r"bag 2 has an empty candidate set": spoil("candidates", 2, False),
    r"bag 1 has candidates other than 0 and 1": spoil("candidates", (1, 0), 3),
    r"5 features, but the model takes 6": lambda given: given.update(
        instances=given["instances"][:, :5].copy()
    ),
    r"instances must have shape \[N, d\], not \[300\]": lambda given: given.update(
        instances=given["instances"].ravel()
    ),
    r"candidates must have shape \[4, 4\]": lambda given: given.update(candidates=given["candidates"][:3]),
    r"instances must hold real numbers": lambda given: given.update(instances=None),
    r"instances must be an array": lambda given: given.update(instances=[[1.0], [1.0, 2.0]]),
}


def assert_refuses_bad_input(predictor):
    for message, change in BAD_INPUT.items():
        good = {"instances": make_bags(20).instances[:50], "offsets": np.array([0, 3, 7, 10, 50])}
        arguments = {name: array.copy() for name, array in good.items()} | {
            "candidates": np.ones((4, 4), bool)
        }
        change(arguments)
        with pytest.raises(InputError, match=message):
            predictor.predict(**arguments)
        assert_allclose(predictor.predict(**good).probabilities.sum(axis=1), 1, atol=1e-6)


def test_bad_input_is_named_and_leaves_the_classifier_working(load):
    assert_refuses_bad_input(load(max_instances=8)[1])


def test_the_pytorch_reference_refuses_the_same(exported):
    assert_refuses_bad_input(exported()[0])


def test_fp16_arithmetic_keeps_the_labels(exported):
    """ONNX's reference evaluator really rounds to fp16, which ONNX Runtime's CPU provider does not."""
    checkpoint, path = exported("six-feature", "fp16")
    bags = make_bags(5000, seed=5)
    assert np.abs(bags.instances).max() > np.finfo(np.float16).max
    rows = Batch(slice(None), slice(None), bags.offsets).rows()
    inputs = {"instances": bags.instances, "rows": rows, "candidates": bags.candidates}
    (probabilities,) = ReferenceEvaluator(str(path)).run(["probabilities"], inputs)
    expected = checkpoint.predict(bags.instances, bags.offsets)
    assert (probabilities.argmax(axis=1) == expected.labels).mean() >= 0.999
    assert 1e-5 < np.abs(probabilities - expected.probabilities).max() < 0.05


@pytest.mark.parametrize("load", ON_GPU, indirect=True)
def test_fp16_on_a_gpu_keeps_the_labels(load):
    checkpoint, classifier = load("six-feature", "fp16")
    bags = make_bags(100_000, seed=5)
    result, expected = (one.predict(bags.instances, bags.offsets) for one in (classifier, checkpoint))
    assert (result.labels == expected.labels).mean() >= 0.999
    assert np.abs(result.probabilities - expected.probabilities).mean() < 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_arrays_on_the_gpu_stay_there(exported, device):
    checkpoint, path = exported()
    bags = make_bags(3000)
    arrays = [torch.tensor(array, device="cuda") for array in (bags.instances, bags.offsets, bags.candidates)]
    result = Classifier.load(path, device=device).predict(*arrays[:2], candidates=arrays[2])
    posterior = torch.from_dlpack(result.posterior)
    assert posterior.is_cuda
    expected = checkpoint.predict(bags.instances, bags.offsets, candidates=bags.candidates)
    assert_allclose(posterior.cpu(), expected.posterior, rtol=0, atol=1e-4)
