"""ONNX's protobuf messages, without the rest of the `onnx` package.

Importing `onnx` registers a dozen NumPy types, which takes longer than all the rest of `mipl-infer`. Its
generated module needs protobuf alone, and gives the same classes whether or not `onnx` is imported too.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any


def _generated_module() -> Any:
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("onnx is not installed", name="onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as messages
else:
    messages = _generated_module()

__all__ = ["messages"]
