"""Naming a device, and making the most of the host's memory."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mipl_runtime._internal.base import InputError, is_out_of_memory

CPU = torch.device("cpu")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

SMALLER_STEPS = "lower --batch-size, or take part of each bag with --sample-instances"


def describe_device(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"cuda ({torch.cuda.get_device_name(device)})"


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """Turn a failure to allocate the host's memory into one line: "there is not enough memory `purpose`"."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"there is not enough memory {purpose}") from None


def keep_freed_memory() -> None:
    """For our own processes only. glibc gives a step's activations back to the kernel, and the next step
    then pays a fault for every page of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
