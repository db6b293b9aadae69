"""Narrow precisions: what is stored, and every int8 backend against the same arithmetic in NumPy."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import bisect

from mipl_export._internal.export import convert
from mipl_export._internal.graph import build_graph
from mipl_export._internal.quantise import quantise, stored_weights
from mipl_ext import _cpu
from mipl_runtime import Bags, Classifier, InputError
from mipl_runtime._internal.model import Architecture, Layer, ModelFile
from mipl_training import load_checkpoint
from tests.cpp_ext.forward_reference import random_bags, random_weights, reference_predict
from tests.support import make_bags, open_in_onnxruntime

SIZES = [1, 2, 3, 4, 5, 6, 7, 17, 95, 96, 97, 200, *[3] * 30]
SHAPES = {
    "wide": {"features": 300},
    "six-features": {},
    "odd-two-layers": {"features": 37, "hidden": 70, "attention": 19, "classes": 3, "layers": 2},
    "class-wise": {"features": 17, "hidden": 33, "attention": 9, "class_wise": True},
    "smallest": {"features": 1, "hidden": 1, "attention": 1, "classes": 2, "posterior": 1},
}


def architecture_of(weights):
    hidden, features = weights["encoder.0.weight"].shape
    heads, attention = weights["attention.score.weight"].shape
    return Architecture(
        features,
        len(weights["classifier.bias"]),
        layers=(hidden,) * (1 + ("encoder.1.weight" in weights)),
        attention_width=attention,
        heads="class" if heads > 1 else "shared",
    )


def in_int8(weights):
    return stored_weights(weights, architecture_of(weights), "int8")


def native(stored, **options):
    return _cpu.Model(stored, standardize=True, **{"max_instances": 100_000} | options)


def int8_reference(stored, *bags):
    def linear(name, x):
        w = {
            key.rpartition(".")[2]: array.astype(float)
            for key, array in stored.items()
            if key.startswith(name)
        }
        if "weight" in w:
            return x @ w["weight"].T + w["bias"]
        weight = w["levels"] * w["steps"][:, None]
        if "up" not in w:
            return x @ weight.T + w["bias"]
        low, step = x.min(axis=1, keepdims=True), np.ptp(x, axis=1, keepdims=True) / 127 + 1e-20
        coded = low + step * np.rint((x - low) / step)
        down = w.get("down", stored["attention.tanh.down"])
        return coded @ weight.T + x @ down.T @ w["up"].T + w["bias"]

    return reference_predict(stored, *bags, linear=linear)


def assert_same_but_for_ties(actual, exact):
    """An input that lies half way between two codes may round either way, in the odd bag."""
    by_bag = np.abs(actual - exact).max(axis=1)
    assert np.quantile(by_bag, 0.7) < 2e-5
    assert by_bag.max() < 2e-2


@pytest.fixture(params=_cpu.instruction_sets())
def instruction_set(request):
    _cpu.use_instruction_set(request.param)
    yield
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])


@pytest.mark.usefixtures("instruction_set")
class TestEveryInstructionSet:
    @pytest.mark.parametrize("shape", SHAPES)
    def test_matches_numpy(self, shape):
        weights = random_weights(**SHAPES[shape])
        stored, bags = in_int8(weights), random_bags(weights, SIZES)
        probabilities, _, posterior, _ = native(stored).predict(*bags, False)
        exact_probabilities, _, exact_posterior, _ = int8_reference(stored, *bags)
        assert_same_but_for_ties(probabilities, exact_probabilities)
        assert_same_but_for_ties(posterior, exact_posterior)

    @settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
    @given(features=st.integers(1, 100), hidden=st.integers(1, 150), attention=st.integers(1, 70))
    def test_any_shape_matches_numpy(self, features, hidden, attention):
        weights = random_weights(features=features, hidden=hidden, attention=attention)
        stored, bags = in_int8(weights), random_bags(weights, range(1, 11))
        assert_same_but_for_ties(native(stored).predict(*bags, False)[0], int8_reference(stored, *bags)[0])

    def test_a_bag_depends_on_neither_its_neighbours_nor_the_threads(self):
        weights = random_weights(**SHAPES["odd-two-layers"])
        stored, (instances, offsets, _) = in_int8(weights), random_bags(weights, SIZES)
        instances[0] *= 1e4
        together = native(stored, threads=2).predict(instances, offsets, None, False)[0]
        model = native(stored, threads=1, max_instances=10)
        for bag, rows in enumerate(np.split(instances, offsets[1:-1])):
            assert_array_equal(
                model.predict(rows, np.array([0, len(rows)]), None, False)[0][0], together[bag]
            )

    @pytest.mark.parametrize("sign", [1, -1])
    def test_overflow_is_refused(self, sign):
        weights = random_weights(features=40) | {"input.scale": np.full(40, 100, "f4")}
        instances, offsets, _ = random_bags(weights, [3, 3])
        instances[4, 7] = sign * 3e38
        with pytest.raises(ValueError, match="overflow"):
            native(in_int8(weights)).predict(instances, offsets, None, False)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_graph_matches_numpy_in_standard_operators(shape):
    weights = random_weights(**SHAPES[shape])
    graph = build_graph(weights, architecture_of(weights), "int8")
    assert {node.domain for node in graph.graph.node} == {""}
    instances, offsets, candidates = random_bags(weights, [4] * 40)
    instances[0] = weights["input.mean"]  # a row with no range
    inputs = {
        "instances": instances,
        "rows": np.arange(160, dtype="i4").reshape(40, 4),
        "candidates": candidates,
    }
    session = open_in_onnxruntime(graph.SerializeToString())
    exact_probabilities, _, exact_posterior, _ = int8_reference(
        in_int8(weights), instances, offsets, candidates
    )
    probabilities, posterior = session.run(["probabilities", "posterior"], inputs)
    assert_same_but_for_ties(probabilities, exact_probabilities)
    assert_same_but_for_ties(posterior, exact_posterior)


@given(
    outputs=st.integers(1, 40),
    inputs=st.integers(1, 70),
    scale=st.sampled_from([0, 1e-6, 1, 1e3]),
    signs=st.booleans(),
)
def test_levels_keep_the_limits_and_restore_the_weight(outputs, inputs, scale, signs):
    random = np.random.default_rng(outputs * inputs)
    weight = random.standard_normal((outputs, inputs))
    weight = np.float32(scale * (np.sign(weight) if signs else weight))
    levels, steps, up, down = (
        quantise({Layer("a"): weight})[f"a.{part}"].astype(float)
        for part in ("levels", "steps", "up", "down")
    )
    for group in range(2 * -(-inputs // 16)):
        members = levels[:, [i for i in range(inputs) if i // 16 * 2 + i // 2 % 2 == group]]
        assert (
            127 * max(members.clip(min=0).sum(axis=1).max(), -members.clip(max=0).sum(axis=1).min()) < 2**15
        )
    assert_allclose(levels * steps[:, None] + up @ down, weight, rtol=0, atol=0.03 * scale + 2e-5)


def test_levels_that_could_saturate_are_refused():
    stored = in_int8(random_weights(features=32))
    stored["encoder.0.levels"][5] = 0
    stored["encoder.0.levels"][5, [16, 21, 29]] = [127, 127, 4]
    native(stored)
    stored["encoder.0.levels"][5, 29] = 5
    with pytest.raises(ValueError, match=r"encoder\.0\.levels.* could overflow"):
        native(stored)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_weights_beyond_float16_are_refused(precision):
    weights = random_weights()
    weights["encoder.0.weight"] *= 1e9
    with pytest.raises(InputError, match=r"encoder\.0 are too large"):
        stored_weights(weights, architecture_of(weights), precision)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("six-feature", "native"),
        ("class-wise-standardized", "native"),
        *((name, "onnxruntime") for name in ("six-feature", "image", "demipl", "fastmipl")),
    ],
)
def test_a_trained_model_keeps_its_answers(exported, name, backend):
    checkpoint, path = exported(name, "int8")
    bags = make_bags(200, seed=1, width=784 if name == "image" else 6)
    classifier = Classifier.load(path, backend=backend, max_instances=5)  # so that some bags are streamed
    result, expected = (
        model.predict(bags.instances, bags.offsets, candidates=bags.candidates)
        for model in (classifier, checkpoint)
    )
    assert (classifier.precision, result.backend) == ("int8", backend)
    assert (result.labels == expected.labels).mean() >= 0.98
    assert np.abs(result.probabilities - expected.probabilities).mean() < 2e-3
    assert np.abs(result.posterior - expected.posterior).mean() < 2e-3


@pytest.mark.parametrize(
    "choice", [{"device": "cuda"}, {"backend": "tensorrt"}, {"backend": "native", "device": "cuda"}]
)
def test_a_gpu_says_that_it_cannot_run_int8(exported, choice):
    with pytest.raises(InputError, match="int8 model runs on a CPU only"):
        Classifier.load(exported("six-feature", "int8")[1], **choice)


def test_an_fp16_file_stores_the_weights_that_it_computes_with(exported):
    full, half = (ModelFile.read(exported("image", precision)[1]) for precision in ("fp32", "fp16"))
    halved = {
        tensor.name
        for tensor in onnx.load_from_string(half.to_bytes()).graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT16
    }
    layers = ("convolution.0", "convolution.1", "encoder.0", "attention.tanh", "attention.sigmoid")
    assert halved == {f"{layer}.weight" for layer in layers}
    for name, array in full.weights.items():
        assert_array_equal(
            half.weights[name], array.astype("f2").astype("f4") if name in halved else array, strict=True
        )


@pytest.mark.parametrize("output", ["model.onnx", "model.mipl"])
def test_export_counts_the_labels_that_agree_on_the_users_bags(command, exported, output):
    checkpoint, bags = exported()[0], make_bags(300, seed=2)
    checkpoint.save("model.pt")
    bags.save("mine.npz")
    finished = command("mipl-export", "model.pt", "--precision", "int8", "--bags", "mine.npz", "-o", output)
    assert (finished.code, finished.out) == (0, "")
    found, expected = (
        model.predict(bags.instances, bags.offsets) for model in (Classifier.load(output), checkpoint)
    )
    assert (
        f"agree with PyTorch's on {(found.labels == expected.labels).sum()} of 300 bags of mine.npz"
        in finished.err
    )
    assert f"{np.abs(found.probabilities - expected.probabilities).max():.1e} at worst" in finished.err
    assert sorted(path.name for path in Path().iterdir()) == sorted(["mine.npz", "model.pt", output])


def test_export_reports_on_synthetic_bags_and_refuses_changed_labels(command, exported):
    checkpoint, path = exported("six-feature", "int8")
    checkpoint.save("model.pt")
    assert "of 2,000 synthetic bags" in command("mipl-export", "model.pt", "--precision", "int8").err

    def boundary(model):
        """The share of the way from one bag to another at which the model's label changes."""
        return bisect(lambda share: label(model, share) - 0.5, 0, 1, xtol=1e-7)

    def label(model, share):
        return model.predict(between(share), [0, 4]).labels[0] != clear.labels[0]

    def between(share):
        return first + share * (other - first)

    clear = make_bags(8, seed=3, sizes=(4, 4))
    first, other = clear.instances.reshape(8, 4, -1)[[0, np.argmax(clear.labels != clear.labels[0])]]
    disputed = between((boundary(Classifier.load(path)) + boundary(checkpoint)) / 2)
    Bags.from_arrays(np.r_[disputed, first], [0, 4, 8]).save("close.npz")
    for output in ("other.onnx", "other.mipl"):
        finished = command(
            "mipl-export", "model.pt", "--precision", "int8", "--bags", "close.npz", "-o", output
        )
        assert (finished.code, "int8 changes 50.0% of these labels" in finished.err) == (2, True)
        assert not Path(output).exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tensorrt"], "runs on a CPU only"),
        (["--bags", "absent.npz"], "absent.npz"),
        (["--bags", "wide.npz"], "wide.npz"),
    ],
)
def test_export_refuses_and_writes_nothing(command, exported, options, cause):
    exported()[0].save("model.pt")
    make_bags(3, width=7).save("wide.npz")
    assert cause in command("mipl-export", "model.pt", "--precision", "int8", *options).refusal()
    assert not Path("model.onnx").exists()


def test_a_wide_models_files_shrink_with_their_precision(command):
    """Everything that training puts into a model counts, such as its description of the training bags."""
    make_bags(60, width=512).save("wide.npz")
    assert command("mipl-train", "wide.npz", "--epochs", "2").code == 0
    models = [convert(load_checkpoint(Path("model.pt")), precision) for precision in ("fp32", "fp16", "int8")]
    for files in (models, [model.without_graph() for model in models]):
        full, half, narrow = (len(file.to_bytes()) for file in files)
        assert half < 0.6 * full
        assert narrow < 0.36 * full  # a quarter, and the statistics that every precision keeps whole
