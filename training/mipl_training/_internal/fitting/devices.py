"""Choosing the device that trains, and making its arithmetic exact and repeatable."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mipl_runtime._internal.base import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("torch sees no CUDA GPU: check nvidia-smi and the torch build, or use --device cpu")
    try:
        import mipl_ext._cuda as kernels
    except ImportError:
        raise InputError(
            "promipl was built without CUDA: reinstall it with nvcc on PATH, or use --device cpu"
        ) from None
    if torch.cuda.get_device_capability() < (8, 0):
        raise InputError(
            f"our kernels need a GPU from Ampere on, not {torch.cuda.get_device_name()}: use --device cpu"
        )
    if kernels.device_count() == 0:
        raise InputError(
            "the driver is older than the nvcc that built promipl: update it, or use --device cpu"
        )
    return torch.device("cuda", torch.cuda.current_device())


def describe_device(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"cuda ({torch.cuda.get_device_name(device)})"


@contextmanager
def repeatable() -> Iterator[None]:
    """By default cuDNN convolves in TF32, with algorithms whose sums change order from run to run."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield


def keep_freed_memory() -> None:
    """For our own processes only. glibc gives a step's activations back to the kernel, and the next step
    then pays a fault for every page of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
