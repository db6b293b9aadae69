"""Fixtures that run a test on each device and each of the CPU's instruction sets."""

import pytest

from mipl_ext import _cpu, _launch
from tests.cpp_ext import emulator

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", CUDA], scope="module")
def device(request):
    return request.param


@pytest.fixture(params=[*_cpu.instruction_sets(), "emulated", CUDA])
def kernel_device(request, monkeypatch):
    """As `device`, but the CPU comes once with each instruction set, and once emulating the CUDA kernels."""
    if request.param == "cuda":
        yield "cuda"
    elif request.param == "emulated":
        yield _emulate_cuda(monkeypatch)
    else:
        yield from _on_cpu_with(request.param)


@pytest.fixture(params=_cpu.instruction_sets())
def instruction_set(request):
    yield from _on_cpu_with(request.param)


@pytest.fixture(params=["emulated", CUDA])
def cuda_device(request, monkeypatch):
    """Where to put tensors so that the CUDA kernels get them: a GPU, or the CPU and the emulator."""
    return "cuda" if request.param == "cuda" else _emulate_cuda(monkeypatch)


def _emulate_cuda(monkeypatch):
    emulator.build()
    monkeypatch.setattr(_launch, "_cuda", emulator.load)
    monkeypatch.setattr(_launch, "_device_and_stream", lambda _: (0, 0))
    monkeypatch.setattr(_launch, "_run_on_cpu", _launch._run_on_cuda)
    return "cpu"


def _on_cpu_with(name):
    _cpu.use_instruction_set(name)
    yield "cpu"
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
