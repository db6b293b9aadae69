"""A small way to write an ONNX graph as expressions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from mipl_runtime._internal.model import CONSTANT_PREFIX

TensorTypes = dict[str, tuple[int, list[int | str]]]  # element type and shape, by name

_OPSET = 18
_IR_VERSION = 9  # onnx's own default is newer than ONNX Runtime accepts


class Builder:
    """Tensors are their names: each method adds to the graph and returns the name of the result."""

    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers = {name: numpy_helper.from_array(array, name) for name, array in weights.items()}

    def __call__(self, operator: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        output = name or str(len(self._nodes))
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def weight(self, name: str, element_type: int = onnx.TensorProto.FLOAT) -> str:
        """A weight in this type, whichever it is stored in."""
        stored_so = self._initializers[name].data_type == element_type
        return name if stored_so else self("Cast", name, to=element_type)

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        array = np.array(value, dtype)
        name = f"{CONSTANT_PREFIX}{array.dtype}.{array.tolist()}"
        self._initializers[name] = numpy_helper.from_array(array, name)
        return name

    def integers(self, *values: int) -> str:
        """Axes, or a shape."""
        return self.constant(values, np.int64)

    def model(self, inputs: TensorTypes, outputs: TensorTypes) -> onnx.ModelProto:
        sources, results = (
            [helper.make_tensor_value_info(name, *kind) for name, kind in signature.items()]
            for signature in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "promipl", sources, results, list(self._initializers.values()))
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="promipl"
        )
        onnx.checker.check_model(model, full_check=True)
        return model
