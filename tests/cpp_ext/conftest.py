"""Fixtures that run a test on each device and each of the CPU's instruction sets."""

import pytest

from mipl_ext import _cpu

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", CUDA], scope="module")
def device(request):
    return request.param


@pytest.fixture(params=[*_cpu.instruction_sets(), CUDA])
def kernel_device(request):
    """As `device`, but the CPU comes once with each instruction set."""
    if request.param == "cuda":
        yield "cuda"
    else:
        yield from _on_cpu_with(request.param)


@pytest.fixture(params=_cpu.instruction_sets())
def instruction_set(request):
    yield from _on_cpu_with(request.param)


def _on_cpu_with(name):
    _cpu.use_instruction_set(name)
    yield "cpu"
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
