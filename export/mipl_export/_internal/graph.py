"""The model as one ONNX graph of standard operators.

It is written node by node, not traced: tracing drops small constants, and turns sums over bags into
scatters that lose updates on ONNX Runtime and that TensorRT rejects. Here the encoder runs on packed rows,
and its results are gathered into bags by the `rows` input.
"""

import numpy as np
import onnx

from mipl_export._internal.builder import Builder
from mipl_runtime._internal.base import Floats
from mipl_runtime._internal.model import (
    IMAGE_SIDE,
    INPUTS,
    OUTPUTS,
    VARIANCE_FLOOR,
    Architecture,
    Layer,
    Precision,
    Weights,
    tensor_types,
)

_FLOAT, _HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
_MASKED = -1e30


def build_graph(
    weights: dict[str, Floats], architecture: Architecture, precision: Precision
) -> onnx.ModelProto:
    node = Builder(weights)
    scores, evidence, embeddings = _encode(node, architecture, precision)

    rows = node("Max", "rows", node.constant(0, np.int32))
    by_head = _attend(node, architecture, node("Transpose", node("Gather", scores, rows), perm=[0, 2, 1]))
    attention = node("Transpose", by_head, perm=[0, 2, 1], name="attention")  # [B, M, H]
    weighted = node("Mul", attention, node("Gather", evidence, rows))
    logits = node("Add", node("ReduceSum", weighted, node.integers(1), keepdims=0), Weights.CLASSIFIER.bias)
    if architecture.bounded_logits:
        logits = node("Sigmoid", logits)
    node("Softmax", logits, axis=1, name="probabilities")

    latent = logits
    if architecture.heads == "shared":
        latent = node("Flatten", node("MatMul", by_head, node("Gather", embeddings, rows)), name="latent")
    _infer(node, latent, logits)

    signature = {
        name: (onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in tensor_types(architecture).items()
    }
    return node.model(
        inputs={name: signature[name] for name in INPUTS}, outputs={name: signature[name] for name in OUTPUTS}
    )


def _encode(node: Builder, architecture: Architecture, precision: Precision) -> tuple[str, str, str]:
    """Scores [N, H], evidence [N, k] and embeddings [N, l], all fp32.

    In fp16 only the encoder and the gate are narrow. Raw features may not fit, so they are scaled first.
    """

    def narrow(tensor: str) -> str:
        return tensor if precision == "fp32" else node("Cast", tensor, to=_HALF)

    def widen(tensor: str, name: str | None = None) -> str:
        return node("Cast", tensor, to=_FLOAT, name=name)

    def parameters(layer: Layer) -> tuple[str, str]:
        return narrow(layer.weight), narrow(layer.bias)

    def dense(tensor: str, layer: Layer) -> str:
        return node("Gemm", tensor, *parameters(layer), transB=1)

    hidden = narrow(node("Mul", node("Sub", "instances", Weights.MEAN), Weights.SCALE))
    if architecture.channels:
        hidden = node("Reshape", hidden, node.integers(-1, 1, IMAGE_SIDE, IMAGE_SIDE))
        for index in range(len(architecture.channels)):
            hidden = node("Relu", node("Conv", hidden, *parameters(Weights.convolution(index))))
            hidden = node("MaxPool", hidden, kernel_shape=[2, 2], strides=[2, 2])
        hidden = node("Flatten", hidden)
    for index in range(len(architecture.layers)):
        hidden = node("Relu", dense(hidden, Weights.encoder(index)))
    embeddings = widen(hidden, "embeddings")

    score_inputs = [embeddings, Weights.SCORE.weight]
    if architecture.scorer == "gated":
        content, gate = dense(hidden, Weights.TANH), dense(hidden, Weights.SIGMOID)
        score_inputs[0] = widen(node("Mul", node("Tanh", content), node("Sigmoid", gate)))
    elif architecture.scorer == "tied":
        gate = dense(hidden, Weights.GATE)
        gated = node("Mul", node("Tanh", gate), node("Sigmoid", gate))
        score_inputs[0] = widen(node("Relu", dense(gated, Weights.HIDDEN)))
        score_inputs.append(Weights.SCORE.bias)
    scores = node("Gemm", *score_inputs, transB=1)
    if architecture.sigmoid_weights:  # a softmax of log sigmoid(e) is in proportion to sigmoid(e)
        scores = node("Neg", node("Softplus", node("Neg", scores)))
    evidence = node("Gemm", embeddings, Weights.CLASSIFIER.weight, transB=1, name="evidence")
    return node("Identity", scores, name="scores"), evidence, embeddings


def _attend(node: Builder, architecture: Architecture, scores: str) -> str:
    """Scores to weights, both [B, H, M], with weight zero on the padding."""
    present = node("Unsqueeze", node("Greater", "rows", node.constant(-1, np.int32)), node.integers(1))
    divisor = Weights.TEMPERATURE
    if architecture.standardize:
        last, one = node.integers(2), node.constant(1)
        mask = node("Cast", present, to=_FLOAT)
        size = node("ReduceSum", mask, last)
        # Measured from the bag's first score, equal scores are exactly zero however long the sum.
        scores = node("Mul", node("Sub", scores, node("Gather", scores, node.integers(0), axis=2)), mask)
        scores = node("Mul", node("Sub", scores, node("Div", node("ReduceSum", scores, last), size)), mask)
        squares = node("ReduceSum", node("Mul", scores, scores), last)
        variance = node("Div", squares, node("Max", node("Sub", size, one), one))
        divisor = node("Mul", node("Sqrt", node("Add", variance, node.constant(VARIANCE_FLOOR))), divisor)
    return node(
        "Softmax", node("Where", present, node("Div", scores, divisor), node.constant(_MASKED)), axis=2
    )


def _infer(node: Builder, latent: str, logits: str) -> str:
    """The posterior. A set of every class says nothing, so it switches the correction off."""
    flags = node("Cast", "candidates", to=_FLOAT)
    joined = node("Concat", latent, flags, axis=1)
    first, second = Weights.POSTERIOR_HIDDEN, Weights.POSTERIOR_OUTPUT
    hidden = node("Relu", node("Gemm", joined, first.weight, first.bias, transB=1))
    correction = node("Gemm", hidden, second.weight, second.bias, transB=1)
    informative = node("Sub", node.constant(1), node("ReduceMin", flags, node.integers(1)))
    corrected = node("Add", logits, node("Mul", correction, informative))
    return node(
        "Softmax", node("Where", "candidates", corrected, node.constant(_MASKED)), axis=1, name="posterior"
    )
