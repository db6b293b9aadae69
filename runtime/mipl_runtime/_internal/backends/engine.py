"""Building a TensorRT engine from a model. An engine is a local cache: the ONNX file is what ships."""

import hashlib
import importlib
from functools import cache
from importlib.util import find_spec
from typing import Any

from mipl_runtime._internal.backends import cuda
from mipl_runtime._internal.bags import batch_profiles
from mipl_runtime._internal.base import UnavailableError, first_line
from mipl_runtime._internal.model import CUTS, OUTPUTS, ModelFile, default_budget

WHOLE = (*OUTPUTS, "checksum")
ENCODER = (*CUTS, "checksum")  # for streaming

_RTX = "tensorrt_rtx"
_LIBRARIES = ("tensorrt", _RTX)
_OLDEST = (10, 12)


class NotInstalledError(UnavailableError):
    pass


def require_tensorrt() -> str:
    """The name of TensorRT, or else of TensorRT-RTX, which has the same builder and runtime. Nothing is loaded."""
    for name in _LIBRARIES:
        if find_spec(name):
            return name
    raise NotInstalledError("TensorRT is not installed: install promipl's `tensorrt` extra")


@cache
def tensorrt_library() -> Any:
    name = require_tensorrt()
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{name} does not import ({first_line(error)}): reinstall it") from None
    if name != _RTX and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
        raise UnavailableError(f"TensorRT {trt.__version__} is too old: install 10.12 or later")
    return trt


def start(part: Any) -> Any:
    """TensorRT's `Builder` or `Runtime`."""
    try:
        return part(logger())
    except TypeError:  # pybind11's word for a factory that gave nothing
        raise UnavailableError(
            f"TensorRT cannot start ({logger().last_error}): install a TensorRT that fits the driver and the GPU"
        ) from None


@cache
def logger() -> Any:
    """One for the process, as TensorRT requires. It keeps errors for our messages and prints nothing."""
    trt = tensorrt_library()

    class Recorder(trt.ILogger):  # type: ignore[name-defined, misc]
        last_error = "no reason given"

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.last_error = " ".join(message.split())[:300]

    return Recorder()


def engine_budget(model: ModelFile, budget: int = 0) -> int:
    """An engine serves every smaller budget too, so it is never built for less than the default."""
    return max(budget, default_budget(model.architecture, "cuda"))


def stamp(graph: bytes, budget: int) -> str:
    """An engine's name: everything that, if it changes, makes the engine stale."""
    trt = tensorrt_library()
    gpu = "any RTX GPU" if trt.__name__ == _RTX else cuda.gpu_name()
    return f"{hashlib.sha256(graph).hexdigest()}, {budget} instances, {trt.__name__} {trt.__version__}, {gpu}"


def build_engine(model: ModelFile, outputs: tuple[str, ...], budget: int) -> bytes:
    """A strongly typed engine, so its precision is the graph's, with a profile for each range of bag sizes."""
    trt = tensorrt_library()
    if trt.__name__ != _RTX and not cuda.gpu_present():
        raise UnavailableError(
            "TensorRT needs an NVIDIA GPU to build an engine: export on the machine that serves"
        )
    graph = model.part(outputs)
    builder = start(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse(graph):
        raise UnavailableError(
            f"TensorRT cannot read the model ({parser.get_error(0).desc()}): use onnxruntime"
        )
    network.name = stamp(graph, budget)

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    width, class_count = model.architecture.width, model.architecture.class_count
    limits = batch_profiles(budget)
    for limit in limits if outputs == WHOLE else limits[:1]:
        size = max(1, limit.max_size // 2)
        bags = max(1, min(limit.max_bags, budget // size) // 4)
        profile = builder.create_optimization_profile()
        profile.set_shape("instances", (1, width), (bags * size, width), (budget, width))
        if outputs == WHOLE:
            profile.set_shape("rows", (1, 1), (bags, size), (limit.max_bags, limit.max_size))
            profile.set_shape(
                "candidates", (1, class_count), (bags, class_count), (limit.max_bags, class_count)
            )
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UnavailableError(f"TensorRT cannot build the engine ({logger().last_error}): use onnxruntime")
    return bytes(plan)
