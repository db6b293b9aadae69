"""The model as ONNX graphs, each with its inputs."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.peers.work import CACHED_INSTANCES, Work, folded_weights
from mipl_export._internal.builder import Builder
from mipl_runtime._internal.backends import library
from mipl_runtime._internal.base import Tensors
from mipl_runtime._internal.model import VARIANCE_FLOOR, ModelFile, Weights

_FEW_BAGS = 64  # more are never faster one at a time
_WIDE_PRODUCTS = ["encoder.0", "encoder.1", "gates"]  # the names of their nodes


class Form(NamedTuple):
    graph: bytes  # its last output is the one that is checked
    batches: list[Tensors]


def plain_forms(work: Work) -> dict[str, Form]:
    gathered = work.model.part(["probabilities", "posterior"] if work.candidates else ["probabilities"])
    forms = {"gather": Form(gathered, work.batches())}
    if len(work.bags) <= _FEW_BAGS and not work.candidates:
        forms["bag by bag"] = Form(lone_bag_graph(work.model), _lone_bags(work))
    elif work.gains_from_chunks:
        forms["gather in chunks"] = Form(gathered, work.batches(CACHED_INSTANCES))
    return forms


def int8_forms(work: Work) -> dict[str, Form]:
    """The encoder and the gates by ONNX Runtime's own quantisers. The static one is calibrated on these very bags.

    Both have one scale for all of a call's rows. Their weights have 7 bits, or AVX2's products would saturate.
    """
    library()  # which turns telemetry off before the package is imported
    from onnxruntime import quantization

    bags = _lone_bags(work)
    unseen = iter(bags)
    options = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    logging.disable(logging.WARNING)  # advice on preparing graphs that were traced
    with TemporaryDirectory() as folder:
        plain, dynamic, static = (
            Path(folder, name) for name in ("plain.onnx", "dynamic.onnx", "static.onnx")
        )
        plain.write_bytes(lone_bag_graph(work.model))
        by_matmul = [f"{name}_MatMul" for name in _WIDE_PRODUCTS]  # it first rewrites each Gemm
        quantization.quantize_dynamic(plain, dynamic, nodes_to_quantize=by_matmul, **options)
        quantization.quantize_static(
            plain,
            static,
            SimpleNamespace(get_next=lambda: next(unseen, None)),
            nodes_to_quantize=_WIDE_PRODUCTS,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
            **options,
        )
        logging.disable(logging.NOTSET)
        return {"dynamic": Form(dynamic.read_bytes(), bags), "static": Form(static.read_bytes(), bags)}


def _lone_bags(work: Work) -> list[Tensors]:
    return [
        {"instances": rows, "degrees": np.array([max(len(rows) - 1, 1)], np.float32)}
        for rows in np.split(np.asarray(work.bags.instances), work.bags.offsets[1:-1])
    ]


def lone_bag_graph(model: ModelFile) -> bytes:
    """Probabilities for one bag, with no gather and no mask."""
    node, architecture = Builder(folded_weights(model, posterior=False)), model.architecture
    hidden, classifier = "instances", Weights.CLASSIFIER
    for layer in map(Weights.encoder, range(len(architecture.layers))):
        hidden = node("Relu", node("Gemm", hidden, layer.weight, layer.bias, transB=1, name=layer.name))
    gates = node("Gemm", hidden, "gate.weight", "gate.bias", transB=1, name="gates")
    width, axis = architecture.attention_width, node.integers(1)
    content, gate = (
        node("Slice", gates, node.integers(start), node.integers(start + width), axis) for start in (0, width)
    )
    gated = node("Mul", node("Tanh", content), node("Sigmoid", gate))
    scores = node("Gemm", Weights.SCORE.weight, gated, transB=1)  # [H, n]
    divisor = Weights.TEMPERATURE
    if architecture.standardize:
        scores = node("Sub", scores, node("ReduceMean", scores, axis))
        variance = node("Div", node("ReduceSumSquare", scores, axis), "degrees")
        divisor = node("Mul", node("Sqrt", node("Add", variance, node.constant(VARIANCE_FLOOR))), divisor)
    pooled = node("MatMul", node("Softmax", node("Div", scores, divisor)), hidden)
    if architecture.heads == "shared":
        logits = node("Gemm", pooled, classifier.weight, classifier.bias, transB=1)
    else:
        by_class = node("ReduceSum", node("Mul", pooled, classifier.weight), axis)
        logits = node("Add", node("Transpose", by_class), classifier.bias)
    node("Softmax", logits, name="probabilities")
    real = onnx.TensorProto.FLOAT
    proto = node.model(
        {"instances": (real, ["N", architecture.width]), "degrees": (real, [1])},
        {"probabilities": (real, [1, architecture.class_count])},
    )
    for step in proto.graph.node:
        step.name = step.output[0]
    return bytes(proto.SerializeToString())
