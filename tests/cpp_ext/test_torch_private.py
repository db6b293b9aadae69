"""Each private name of PyTorch's still means what we take it to. A failure here names the one that moved."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from mipl_ext import _torch_private


def test_forward_ad_current_level():
    assert not _torch_private.in_forward_mode()
    with forward_ad.dual_level():
        assert _torch_private.in_forward_mode()


def test_is_in_torch_dispatch_mode():
    assert not _torch_private.operators_are_watched()
    with FlopCounterMode(display=False):
        assert _torch_private.operators_are_watched()


def watched(x):
    return x + int(_torch_private.operators_are_watched())


def test_are_functorch_transforms_active():
    assert torch.vmap(watched)(torch.zeros(1)).item() == 1


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_get_tracing_state():
    assert torch.jit.trace(watched, torch.zeros(1), check_trace=False)(torch.zeros(1)).item() == 1


def test_is_zerotensor():
    x, answers = torch.ones(2, requires_grad=True), []
    x.register_hook(lambda gradient: answers.append(_torch_private.is_zero_without_memory(gradient)))
    torch.autograd.grad(x.sgn().sum(), x)
    torch.autograd.grad(x.sum(), x)
    assert answers == [True, False]


def test_graph_capture_health_check(monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("the GPU was asked")

    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)
    optimiser = torch.optim.AdamW([weight], fused=True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", broken)
    monkeypatch.setattr(torch.cuda, "is_available", broken)
    with pytest.raises(RuntimeError, match="the GPU was asked"):
        optimiser.step()
    _torch_private.skip_capture_check(optimiser)
    optimiser.step()
    assert weight.item() < 1


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch was built without CUDA")
def test_cuda_get_current_raw_stream_exists():
    assert hasattr(torch._C, "_cuda_getCurrentRawStream")


@pytest.mark.gpu
def test_cuda_get_current_raw_stream():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert _torch_private.current_stream_handle(stream.device_index) == stream.cuda_stream
