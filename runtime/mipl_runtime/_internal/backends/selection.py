"""Opening the backend that was asked for, or the best one there is, once it has passed the probes."""

import warnings
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from mipl_runtime._internal.backends import cuda
from mipl_runtime._internal.backends.engine import NotInstalledError, tensorrt_library
from mipl_runtime._internal.backends.graph import Executor, GraphBackend
from mipl_runtime._internal.backends.native import NativeBackend, NotCoveredError
from mipl_runtime._internal.backends.onnxruntime import CpuExecutor, CudaExecutor
from mipl_runtime._internal.backends.routing import Router, measure_threshold
from mipl_runtime._internal.backends.tensorrt import TensorrtExecutor
from mipl_runtime._internal.base import InputError, UnavailableError
from mipl_runtime._internal.model import Backend, ModelFile, default_budget, measure_parity

BackendName = Literal["auto", "native", "onnxruntime", "tensorrt"]
DeviceName = Literal["auto", "cpu", "cuda"]

PREFERENCE = {"cpu": ("native", "onnxruntime"), "cuda": ("native", "tensorrt", "onnxruntime")}


class Selection(NamedTuple):
    backend: Backend
    names: dict[str, str]  # the backend's name on each device that is in use


def _require_gpu() -> None:
    if not cuda.gpu_present():
        raise UnavailableError("no NVIDIA GPU was found: check nvidia-smi, or choose a backend on the CPU")


def open_backend(
    model: ModelFile, name: str, device: str, budget: int | None = None, engine: Path | bytes = b""
) -> Backend:
    """Exactly this backend on this device, unchecked. TensorRT needs an `engine`, or a path to keep one at."""
    if name == "tensorrt":
        if device == "cpu":
            raise UnavailableError(
                "TensorRT runs on an NVIDIA GPU only: use --device cuda, or another backend"
            )
        tensorrt_library()
    if device == "cuda":
        _require_gpu()
    budget = budget or default_budget(model.architecture, device)
    if name == "native":
        return NativeBackend(model, device, budget)
    executor: Executor
    if name == "tensorrt":
        executor = TensorrtExecutor(model, budget, engine)
    else:
        executor = CpuExecutor(model) if device == "cpu" else CudaExecutor(model)
    return GraphBackend(model, executor, budget)


def open_checked(model: ModelFile, name: str, device: str, budget: int | None, engine: Path) -> Backend:
    """As `open_backend`, once it has passed the model's probes."""
    backend = open_backend(model, name, device, budget, engine)
    difference = measure_parity(backend, model.probes, model.precision)
    if not difference.allowed:
        raise UnavailableError(
            f"{name} on {device} is off by {difference.largest:.1e} on the model's probe bags: "
            "the file is damaged or the backend is faulty, so export again or choose another backend"
        )
    return backend


def select(model: ModelFile, name: str, device: str, budget: int | None, engine: Path) -> Selection:
    def first_usable(device: str) -> Selection:
        *preferred, last = PREFERENCE[device] if name == "auto" else (name,)
        for candidate in preferred:
            try:
                return probed(candidate, device)
            except (NotCoveredError, NotInstalledError):
                pass
            except UnavailableError as error:
                warnings.warn(f"passing over {candidate} on {device}: {error}", stacklevel=1)
        return probed(last, device)

    def probed(name: str, device: str) -> Selection:
        return Selection(open_checked(model, name, device, budget, engine), {device: name})

    if device == "cuda" and name == "auto":
        _require_gpu()
    if device != "auto" or name == "tensorrt":
        return first_usable("cuda" if device == "auto" else device)
    if not cuda.gpu_present():
        return first_usable("cpu")
    try:
        gpu = first_usable("cuda")
    except UnavailableError as error:
        warnings.warn(f"the GPU is not used: {error}", stacklevel=1)
        return first_usable("cpu")
    if model.precision == "fp16":  # a CPU would compute in fp32, and a bag's result would depend on the call
        return gpu
    cpu = first_usable("cpu")
    threshold = measure_threshold(model, cpu.backend, gpu.backend)
    return Selection(Router(cpu.backend, gpu.backend, threshold), cpu.names | gpu.names)


def check_choices(name: str, device: str, budget: int | None) -> None:
    for option, value, choices in (("backend", name, BackendName), ("device", device, DeviceName)):
        if value not in get_args(choices):
            raise InputError(f"{option} must be one of {', '.join(get_args(choices))}, not {value!r}")
    if budget is not None and not (isinstance(budget, int) and 0 < budget < 2**29):
        raise InputError(f"max_instances must be a whole number from 1 to {2**29 - 1}, not {budget!r}")
