"""The CUDA runtime, through NVIDIA's Python bindings: calls that raise, and memory that frees itself."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import UnavailableError, find_gpu

_DEFAULT_CUDA = 13
_REMEDIES = {
    "cudaErrorMemoryAllocation": "lower max_instances, or free the GPU's memory",
    "cudaErrorInsufficientDriver": "the driver is too old for the installed `gpu` extra",
    "cudaErrorInitializationError": "if this process was forked after CUDA was used, start it with spawn",
}


@cache
def runtime() -> Any:
    try:
        from cuda.bindings import runtime as cudart
    except ImportError:
        raise UnavailableError("the CUDA bindings are not installed: install promipl's `gpu` extra") from None
    return cudart


def call(function: str, *arguments: Any) -> Any:
    """Call the runtime, and return its one result if it has one."""
    status, *results = getattr(runtime(), function)(*arguments)
    if status != runtime().cudaError_t.cudaSuccess:
        remedy = _REMEDIES.get(status.name, "check nvidia-smi, or use --device cpu")
        raise UnavailableError(f"{function} failed with {status.name}: {remedy}")
    return results[0] if results else None


@contextmanager
def using(gpu: int) -> Iterator[None]:
    """Make `gpu` this thread's current device for a block. Torch and every other library share that setting."""
    previous = call("cudaGetDevice")
    call("cudaSetDevice", gpu)
    try:
        yield
    finally:
        if previous != gpu:
            call("cudaSetDevice", previous)


def gpu_present() -> bool:
    return find_gpu() is not None


def driver_advice() -> str | None:
    """Libraries for a newer CUDA than the driver's fail in many ways, and none of them names that cause."""
    gpu = find_gpu()
    if gpu is None or not 0 < gpu.cuda_version[0] < _DEFAULT_CUDA:
        return None
    major, minor = gpu.cuda_version
    return (
        f"the driver runs only CUDA {major}.{minor}, and PyPI's GPU libraries are for CUDA {_DEFAULT_CUDA}: "
        "`make install` takes matching ones, or update the driver to r580"
    )


def gpu_name() -> str:
    properties = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    name = bytes(properties.name).partition(b"\0")[0].decode()
    return f"{name} sm_{properties.major}{properties.minor}"


def is_pinned(array: NDArray[Any]) -> bool:
    host = runtime().cudaMemoryType.cudaMemoryTypeHost
    ends = (array.ctypes.data, array.ctypes.data + array.nbytes - 1)
    return all(call("cudaPointerGetAttributes", address).type == host for address in ends)


class Resource:
    """A stream, an event or an allocation, released with this object."""

    def __init__(self, create: str, destroy: str, *arguments: Any) -> None:
        self.handle = call(create, *arguments)
        weakref.finalize(self, getattr(runtime(), destroy), self.handle).atexit = False


def stream() -> Resource:
    return Resource("cudaStreamCreateWithFlags", "cudaStreamDestroy", runtime().cudaStreamNonBlocking)


def event() -> Resource:
    return Resource("cudaEventCreateWithFlags", "cudaEventDestroy", runtime().cudaEventDisableTiming)


def device_memory(size: int) -> Resource:
    return Resource("cudaMalloc", "cudaFree", size)


def pinned_memory(size: int) -> NDArray[np.uint8]:
    """Bytes that stay allocated for as long as any view of them lives."""
    allocation = Resource("cudaMallocHost", "cudaFreeHost", size)
    memory = (ctypes.c_uint8 * size).from_address(int(allocation.handle))
    vars(memory)["allocation"] = allocation
    return np.frombuffer(memoryview(memory), np.uint8)
