"""From the initializers of a model's graph to its weights."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.schema import INPUTS, Weights, weight_shapes

if TYPE_CHECKING:
    from onnx import GraphProto

CONSTANT_PREFIX = "constant."  # marks the initializers that are not weights


def read_weights(graph: "GraphProto", architecture: Architecture) -> dict[str, NDArray[Any]]:
    """By their names in the schema, whose shapes they must have."""
    if any(tensor.external_data for tensor in graph.initializer):
        raise InputError("keeps its weights in other files: export it again")
    weights = {
        tensor.name: np.frombuffer(tensor.raw_data, "<f4").reshape(tensor.dims)
        for tensor in graph.initializer
        if not tensor.name.startswith(CONSTANT_PREFIX) and tensor.name not in INPUTS
    }
    expected = weight_shapes(architecture, posterior_width=len(weights[Weights.POSTERIOR_HIDDEN.bias]))
    if {name: array.shape for name, array in weights.items()} != expected:
        raise InputError("is damaged, or was edited: its weights do not fit its architecture")
    return weights
