import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from mipl_export._internal import export
from mipl_runtime import Classifier
from mipl_runtime._internal.backends import engine
from mipl_runtime._internal.base import file_sha256
from mipl_runtime._internal.model import ModelFile
from tests.support import CLASSES, make_bags, open_in_onnxruntime, train


@pytest.fixture
def checkpoint(command, exported):
    exported()[0].save("model.pt")
    engine.tensorrt_library.cache_clear()
    yield exported()[0]
    engine.tensorrt_library.cache_clear()


@pytest.fixture
def no_tensorrt(monkeypatch):
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)


def files():
    return sorted(path.name for path in Path().iterdir())


def test_the_file_runs_in_plain_onnx_runtime(command, checkpoint):
    assert command("mipl-export", "model.pt", "-o", "plain.onnx", "--no-tensorrt").code == 0
    proto = onnx.load("plain.onnx")
    assert (proto.ir_version, [(opset.domain, opset.version) for opset in proto.opset_import]) == (
        9,
        [("", 18)],
    )
    assert not any("Scatter" in node.op_type for node in proto.graph.node)
    bags = make_bags(3, sizes=(2, 2))
    inputs = {
        "instances": bags.instances,
        "rows": np.int32([[0, -1, -1], [1, 2, 3], [4, 5, -1]]),
        "candidates": bags.candidates,
    }
    session = open_in_onnxruntime("plain.onnx")
    probabilities, posterior, attention = session.run(["probabilities", "posterior", "attention"], inputs)
    expected = checkpoint.predict(bags.instances, [0, 1, 4, 6], candidates=bags.candidates, attention=True)
    np.testing.assert_allclose(
        np.c_[probabilities, posterior], np.c_[expected.probabilities, expected.posterior], atol=1e-5
    )
    np.testing.assert_allclose(attention[inputs["rows"] >= 0], expected.attention, atol=1e-5)
    classifier = Classifier.load("plain.onnx", device="cpu")
    assert (classifier.classes, classifier.checkpoint_sha256) == (CLASSES, file_sha256(Path("model.pt")))


def test_without_tensorrt_it_says_so_or_fails(command, checkpoint, no_tensorrt):
    assert "TensorRT is not installed" in command("mipl-export", "model.pt", "--tensorrt").refusal()
    assert files() == ["model.pt"]
    finished = command("mipl-export", "model.pt", "--precision", "fp16")
    assert (finished.code, finished.err.count("TensorRT is not installed")) == (0, 1)
    assert files() == ["model.onnx", "model.pt"]
    assert ModelFile.read(Path("model.onnx")).precision == "fp16"


def test_a_failed_check_writes_nothing(command, checkpoint, monkeypatch):
    weights = export.inference_weights(checkpoint.model)
    monkeypatch.setattr(
        export, "inference_weights", lambda _: weights | {"temperature": weights["temperature"] * 1.01}
    )
    Path("model.onnx").write_bytes(earlier := export.convert(checkpoint).to_bytes())
    assert "differs from PyTorch by" in command("mipl-export", "model.pt").refusal()
    assert (files(), Path("model.onnx").read_bytes()) == (["model.onnx", "model.pt"], earlier)


@pytest.mark.parametrize(
    ("method", "cause"), [("proden-mean", "reduces each bag to one vector"), ("miplgp", "Gaussian process")]
)
def test_other_methods_say_why_they_cannot_be_exported(command, method, cause):
    train(make_bags(10), method=method, epochs=1).save("model.pt")
    assert cause in command("mipl-export", "model.pt").refusal()


def test_the_checkpoint_cannot_be_overwritten(command, checkpoint):
    assert "must end in .onnx" in command("mipl-export", "model.pt", "-o", "model.pt").refusal()


@pytest.mark.parametrize(
    ("name", "precision", "outputs"),
    [
        ("image", "fp16", engine.WHOLE),
        ("class-wise", "fp16", engine.ENCODER),
        ("demipl", "fp32", engine.ENCODER),
    ],
)
def test_tensorrt_rtx_builds_the_other_graphs(checkpoint, exported, monkeypatch, name, precision, outputs):
    """A real build, which needs no GPU. The engine is not run."""
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    model = ModelFile.read(exported(name, precision)[1])
    assert engine.model_stamp(model.part(outputs), 8).encode() in engine.build_engine(model, outputs, 8)


def test_tensorrt_rtx_builds_the_engine_of_an_export(command, checkpoint, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert "built but not run" in command("mipl-export", "model.pt", "--tensorrt").err
    model = ModelFile.read(Path("model.onnx"))
    assert (
        engine.model_stamp(model.part(engine.WHOLE), engine.engine_budget(model)).encode()
        in Path("model.engine").read_bytes()
    )


@pytest.mark.parametrize("name", ["model.onnx", "model.mipl"])
def test_only_our_own_model_is_replaced(command, exported, name):
    exported()[0].save("model.pt")
    Path(name).write_bytes(foreign := b"\x08\x09\x12\x07pytorch and a graph")
    assert "would be lost" in command("mipl-export", "model.pt", "-o", name).refusal()
    assert Path(name).read_bytes() == foreign
    model = export.convert(exported()[0])
    Path(name).write_bytes((model if name.endswith("onnx") else model.without_graph()).to_bytes()[:100])
    assert command("mipl-export", "model.pt", "-o", name).code == 0
