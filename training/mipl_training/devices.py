"""Choosing the device that trains, and making its arithmetic exact and repeatable."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from mipl_runtime.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("torch sees no CUDA GPU: check nvidia-smi and the torch build, or use --device cpu")
    if find_spec("mipl_ext._cuda") is None:
        raise InputError(
            "promipl was built without CUDA: reinstall it with nvcc on PATH, or use --device cpu"
        )
    return torch.device("cuda", torch.cuda.current_device())


def describe(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"cuda ({torch.cuda.get_device_name(device)})"


@contextmanager
def repeatable() -> Iterator[None]:
    """By default cuDNN convolves in TF32, with algorithms whose sums change order from run to run."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield
