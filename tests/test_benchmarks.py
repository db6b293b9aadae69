"""The benchmarks' peers compute what the model does, for every network that is timed."""

import numpy as np
import pytest

from benchmarks import peers, workloads
from mipl_export._internal.export import convert


@pytest.mark.parametrize("name", workloads.SHAPES)
def test_the_peers_graphs_and_pytorch_give_the_models_probabilities(name, monkeypatch):
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    monkeypatch.setattr("torch.compiler.reset", lambda: None)
    shape = workloads.SHAPES[name]
    bags = workloads.make_bags(shape, 20, sizes=(1, 6))
    checkpoint = workloads.briefly_trained(bags, epochs=2, **shape.settings)
    work = peers.Work(convert(checkpoint), bags)
    found = peers.torch_peers(work, resident=False) | peers.onnxruntime_peers(peers.plain_forms(work))
    expected = checkpoint.predict(bags.instances, bags.offsets).probabilities
    assert any("bag by bag" in peer for peer in found)
    for peer, call in found.items():
        np.testing.assert_allclose(np.concatenate(call()), expected, atol=1e-4, err_msg=peer)
