"""A backend may round as PyTorch's own fp32 does, and no more."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from mipl_export._internal import export, graph
from mipl_export._internal.probes import checked_probes
from mipl_runtime import Classifier
from mipl_runtime._internal.model import Weights, tolerance


@pytest.fixture
def cold(exported, command):
    """A low temperature, sharp logits and features far from zero magnify rounding beyond 1e-4 in some bags."""
    checkpoint = exported()[0]
    model = copy.deepcopy(checkpoint.model)
    model.temperature.fill_(2e-2)
    model.classifier.weight.data *= 8
    model.encoder.scaling.mean += 10 * model.encoder.scaling.scale
    replace(checkpoint, model=model).save("model.pt")
    return replace(checkpoint, model=model)


@pytest.mark.parametrize("name", ["six-feature", "class-wise", "demipl", "fastmipl"])
def test_the_float64_reference_is_the_trained_model(exported, name):
    assert 0 < checked_probes(exported(name)[0]).rounding.max() < 5e-5


def test_rounding_passes(cold, command):
    probes = checked_probes(cold)
    assert probes.rounding.max() > 1e-4
    assert np.median(tolerance(probes, "fp32").by_bag) == np.float32(1e-4)
    finished = command("mipl-export", "model.pt", "--no-tensorrt")
    assert finished.code == 0, finished.err
    assert Classifier.load("model.onnx").backends == {"cpu": "native"}


@pytest.mark.parametrize("fault", ["temperature", "floor", "posterior"])
def test_a_wrong_graph_still_fails(cold, command, monkeypatch, fault):
    weights = export.inference_weights(cold.model)
    if fault == "floor":
        monkeypatch.setattr(graph, "VARIANCE_FLOOR", 1e-3)
    else:
        name = Weights.TEMPERATURE if fault == "temperature" else Weights.POSTERIOR_OUTPUT.weight
        monkeypatch.setattr(export, "inference_weights", lambda _: weights | {name: weights[name] * 1.05})
    assert "differs from PyTorch by" in command("mipl-export", "model.pt", "--no-tensorrt").refusal()
