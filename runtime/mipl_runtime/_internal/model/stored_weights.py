"""From the initializers of a model's graph to its weights."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.schema import Weights, quantised_shapes, weight_shapes

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto

CONSTANT_PREFIX = "constant."  # marks the initializers that are not weights


def read_weights(graph: "GraphProto", architecture: Architecture) -> dict[str, NDArray[Any]]:
    """By their names in the schema, whose shapes they must have. Each is float32, or int8 where it is stored so."""
    if any(tensor.external_data for tensor in graph.initializer):
        raise InputError("keeps its weights in other files: export it again")
    weights = {
        tensor.name: _to_array(tensor)
        for tensor in graph.initializer
        if not tensor.name.startswith(CONSTANT_PREFIX)
    }
    shapes = quantised_shapes if Weights.encoder(0).levels in weights else weight_shapes
    expected = shapes(architecture, posterior_width=len(weights[Weights.POSTERIOR_HIDDEN.bias]))
    if {name: array.shape for name, array in weights.items()} != expected:
        raise InputError("is damaged, or was edited: its weights do not fit its architecture")
    return weights


def _to_array(tensor: "TensorProto") -> NDArray[Any]:
    stored_as: dict[int, str] = {tensor.FLOAT: "<f4", tensor.FLOAT16: "<f2", tensor.INT8: "i1"}
    array = np.frombuffer(tensor.raw_data, stored_as[tensor.data_type]).reshape(tensor.dims)
    return array.astype(np.float32) if tensor.data_type == tensor.FLOAT16 else array
