"""Fixtures that run a test on each device and each of the CPU's instruction sets."""

import pytest

from mipl_ext import _cpu, _cuda_loader, _launch
from mipl_ext._pooling_choice import force_pooling
from tests.cpp_ext import emulator

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
BY_TORCH = ["torch-cpu", pytest.param("torch-cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=["cpu", CUDA, *BY_TORCH])
def device(request):
    """Each device, pooling by our kernels and by PyTorch's operators."""
    yield from _on(request.param)


@pytest.fixture(params=[*_cpu.instruction_sets(), "emulated", CUDA, *BY_TORCH])
def kernel_device(request, monkeypatch):
    """As `device`, but the CPU comes once with each instruction set, and once emulating the CUDA kernels."""
    if request.param == "emulated":
        yield _emulate_cuda(monkeypatch)
    elif request.param in _cpu.instruction_sets():
        yield from _on_cpu_with(request.param)
    else:
        yield from _on(request.param)


@pytest.fixture(params=_cpu.instruction_sets())
def instruction_set(request):
    yield from _on_cpu_with(request.param)


@pytest.fixture(params=["emulated", CUDA])
def cuda_device(request, monkeypatch):
    """Where to put tensors so that the CUDA kernels get them: a GPU, or the CPU and the emulator."""
    if request.param == "emulated":
        yield _emulate_cuda(monkeypatch)
    else:
        yield from _on("cuda")


def _on(place):
    """Forced, so that a test of our kernels cannot pass on PyTorch's operators."""
    with force_pooling("torch" if place.startswith("torch-") else "kernels"):
        yield place.removeprefix("torch-")


def _emulate_cuda(monkeypatch):
    emulator.build()
    monkeypatch.setattr(_cuda_loader, "load", emulator.load)
    monkeypatch.setattr(_launch, "_device_and_stream", lambda _: (0, 0))
    monkeypatch.setattr(_launch, "_run_on_cpu", _launch._run_on_cuda)
    return "cpu"


def _on_cpu_with(name):
    _cpu.use_instruction_set(name)
    yield "cpu"
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
