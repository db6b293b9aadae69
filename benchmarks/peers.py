"""The same model on general runtimes, for probabilities only, in every form that might be their fastest.

Peers get their batches and row numbers ready-made, and do not check their input. Their gate is one product,
they pool k logits an instance instead of l features, and a lone bag gets a graph with no gather and no mask.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.functional import linear

from mipl_export._internal.builder import Builder
from mipl_runtime import Bags
from mipl_runtime._internal.backends import library
from mipl_runtime._internal.bags import Batch, chunk_bags
from mipl_runtime._internal.base import Floats, Tensors
from mipl_runtime._internal.model import VARIANCE_FLOOR, ModelFile

Peer = Callable[[], list[Any]]  # each batch's probabilities

_CACHED_INSTANCES = 4096


def _weights(model: ModelFile) -> dict[str, Floats]:
    weights = {name: array for name, array in model.weights.items() if not name.startswith("posterior")}
    for part in ("weight", "bias"):
        weights[f"gate.{part}"] = np.concatenate(
            [weights.pop(f"attention.{half}.{part}") for half in ("tanh", "sigmoid")]
        )
    return weights


def _batches(bags: Bags, budget: int) -> list[Tensors]:
    batches: list[Tensors] = []
    for chunk, rows in chunk_bags(bags.offsets, budget):
        batch = Batch(chunk, rows, bags.offsets[chunk.start : chunk.stop + 1] - rows.start)
        batches.append({"instances": np.asarray(bags.instances[rows]), "rows": batch.rows()})
    return batches


def _lone_bag_graph(model: ModelFile) -> bytes:
    node, architecture = Builder(_weights(model)), model.architecture
    scaled = node("Mul", node("Sub", "instances", "input.mean"), "input.scale")
    hidden = node("Relu", node("Gemm", scaled, "encoder.0.weight", "encoder.0.bias", transB=1))
    gate = node("Gemm", hidden, "gate.weight", "gate.bias", transB=1)
    width, axis = architecture.attention_width, node.integers(1)
    halves = [
        node("Slice", gate, node.integers(start), node.integers(start + width), axis) for start in (0, width)
    ]
    gated = node("Mul", node("Tanh", halves[0]), node("Sigmoid", halves[1]))
    scores = node("Gemm", "attention.score.weight", gated, transB=1)  # [H, n]
    divisor = "temperature"
    if architecture.standardize:
        scores = node("Sub", scores, node("ReduceMean", scores, axis))
        variance = node("Div", node("ReduceSumSquare", scores, axis), "degrees")
        divisor = node("Mul", node("Sqrt", node("Add", variance, node.constant(VARIANCE_FLOOR))), divisor)
    weights = node("Softmax", node("Div", scores, divisor))
    pooled = node("MatMul", weights, hidden)
    if architecture.heads == "shared":
        logits = node("Gemm", pooled, "classifier.weight", "classifier.bias", transB=1)
    else:
        by_class = node("ReduceSum", node("Mul", pooled, "classifier.weight"), axis)
        logits = node("Add", node("Transpose", by_class), "classifier.bias")
    node("Softmax", logits, name="probabilities")
    real = onnx.TensorProto.FLOAT
    proto = node.model(
        {"instances": (real, ["N", architecture.width]), "degrees": (real, [1])},
        {"probabilities": (real, [1, architecture.class_count])},
    )
    return bytes(proto.SerializeToString())


def onnxruntime_peers(model: ModelFile, bags: Bags, device: str) -> dict[str, Peer]:
    lone: list[Tensors] = [
        {"instances": rows, "degrees": np.array([max(len(rows) - 1, 1)], np.float32)}
        for rows in np.split(np.asarray(bags.instances), bags.offsets[1:-1] if len(bags) <= 64 else [])
    ]
    gathered = model.part(["probabilities"])
    forms = {"gather": (gathered, _batches(bags, len(bags.instances)))}
    if len(bags) <= 64:
        forms["bag by bag"] = (_lone_bag_graph(model), lone)
    elif device == "cpu" and len(bags.instances) > _CACHED_INSTANCES:
        forms["gather in chunks"] = (gathered, _batches(bags, _CACHED_INSTANCES))

    def run(session: Any, batches: list[Tensors]) -> list[Any]:
        return [session.run(None, inputs)[0] for inputs in batches]

    peers: dict[str, Peer] = {}
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    for form, (graph, batches) in forms.items():
        for threads in {1, len(os.sched_getaffinity(0))} if device == "cpu" else {1}:
            options = library().SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            session = library().InferenceSession(
                graph, options, [(provider, {} if device == "cpu" else {"use_tf32": "0"})], enable_fallback=0
            )
            if session.get_providers()[0] != provider:
                raise RuntimeError(f"ONNX Runtime has no {provider} here: install the gpu extra")
            peers[f"ONNX Runtime, {form}, {threads} threads"] = partial(run, session, batches)
    return peers


def _forward(weights: dict[str, Tensor], standardize: bool, instances: Tensor, rows: Tensor) -> Tensor:
    scaled = (instances - weights["input.mean"]) * weights["input.scale"]
    hidden = linear(scaled, weights["encoder.0.weight"], weights["encoder.0.bias"]).relu_()
    content, gate = linear(hidden, weights["gate.weight"], weights["gate.bias"]).chunk(2, dim=1)
    scores = linear(content.tanh() * gate.sigmoid(), weights["attention.score.weight"])[rows]  # [B, M, H]
    present = (rows >= 0)[:, :, None]
    if standardize:
        size = present.sum(dim=1, keepdim=True)
        scores = (scores - (scores * present).sum(dim=1, keepdim=True) / size) * present
        scores = (
            scores
            * (scores.square().sum(dim=1, keepdim=True) / (size - 1).clamp_min(1) + VARIANCE_FLOOR).rsqrt()
        )
    attention = torch.where(present, scores / weights["temperature"], -1e30).softmax(dim=1)
    logits = (attention * linear(hidden, weights["classifier.weight"])[rows]).sum(dim=1)
    return (logits + weights["classifier.bias"]).softmax(dim=1)


def torch_peers(model: ModelFile, bags: Bags, device: str, *, resident: bool) -> dict[str, Peer]:
    """With `resident`, input and output stay on the device. Else they start and end as NumPy arrays."""
    weights = {name: torch.tensor(array, device=device) for name, array in _weights(model).items()}
    eager = partial(_forward, weights, model.architecture.standardize)

    def place(budget: int) -> list[list[Tensor]]:
        arrays = [(batch["instances"], batch["rows"].astype(np.int64)) for batch in _batches(bags, budget)]
        return [
            [torch.from_numpy(array).to(device if resident else "cpu") for array in pair] for pair in arrays
        ]

    @torch.inference_mode()
    def run(forward: Callable[..., Tensor], batches: list[list[Tensor]]) -> list[Any]:
        results = [forward(instances.to(device), rows.to(device)) for instances, rows in batches]
        if resident:
            torch.cuda.synchronize()
            return results
        return [result.cpu().numpy() for result in results]

    torch.compiler.reset()
    whole = place(len(bags.instances))
    peers: dict[str, Peer] = {"eager PyTorch": partial(run, eager, whole)}
    if device == "cpu" and len(bags.instances) > _CACHED_INSTANCES:
        chunks = place(_CACHED_INSTANCES)
        peers["eager PyTorch, in chunks"] = partial(run, eager, chunks)
        # A function of its own, or the whole batch would find this code for any shape, and use it.
        any_shape = torch.compile(lambda *batch: eager(*batch), fullgraph=True, dynamic=True)
        peers["torch.compile, in chunks"] = partial(run, any_shape, chunks)
    for mode in ("default",) if device == "cpu" else ("default", "reduce-overhead"):
        compiled = torch.compile(eager, fullgraph=True, dynamic=False, mode=mode)
        peers[f"torch.compile, {mode}"] = partial(run, compiled, whole)
    return peers
