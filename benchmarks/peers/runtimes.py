"""ONNX Runtime and OpenVINO, each running given forms of the graph with one thread and with all."""

import os
import sys
from functools import cache, partial
from itertools import product
from typing import Any

from benchmarks.peers.graphs import Form
from benchmarks.peers.work import Peer
from mipl_runtime._internal.backends import library
from mipl_runtime._internal.base import Tensors

_LONG_CALL_BYTES = 1 << 24  # of instances: one thread stands no chance
_MOST_SHAPES = 4  # that are each worth a compilation


@cache
def import_openvino() -> Any:
    """Importing it reports to Intel, from its converter. So neither that nor its telemetry package may load."""
    blocked = ("openvino.tools.ovc", "openvino_telemetry")
    if any(sys.modules.get(name) for name in blocked):
        raise RuntimeError("OpenVINO was already imported with its telemetry")
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    import openvino

    return openvino


def _thread_counts(form: Form) -> set[int]:
    cores = len(os.sched_getaffinity(0))
    is_long = sum(batch["instances"].nbytes for batch in form.batches) > _LONG_CALL_BYTES
    return {cores} if is_long else {1, cores}


def onnxruntime_peers(forms: dict[str, Form], device: str = "cpu") -> dict[str, Peer]:
    def run(session: Any, batches: list[Tensors]) -> list[Any]:
        return [session.run(None, inputs)[-1] for inputs in batches]

    peers: dict[str, Peer] = {}
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    for name, form in forms.items():
        for threads in _thread_counts(form) if device == "cpu" else {1}:
            options = library().SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            session = library().InferenceSession(
                form.graph,
                options,
                [(provider, {} if device == "cpu" else {"use_tf32": "0"})],
                enable_fallback=0,
            )
            if session.get_providers()[0] != provider:
                raise RuntimeError(f"ONNX Runtime has no {provider} here: install the gpu extra")
            peers[f"ONNX Runtime, {name}, {threads} threads"] = partial(run, session, form.batches)
    return peers


def openvino_peers(forms: dict[str, Form]) -> dict[str, Peer]:
    """On the CPU, for any shape and for exactly the shapes at hand, with the inputs bound beforehand."""
    openvino = import_openvino()
    core = openvino.Core()

    def compile_for(graph: bytes, threads: int, inputs: Tensors | None) -> Any:
        model = core.read_model(graph)
        if inputs is not None:
            model.reshape({port.any_name: list(inputs[port.any_name].shape) for port in model.inputs})
        # Left to itself it computes in 16 bits where the CPU can.
        return core.compile_model(
            model, "CPU", {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        )

    def bind(compiled: Any, inputs: Tensors) -> Any:
        request = compiled.create_infer_request()
        for port in compiled.inputs:
            request.set_tensor(port, openvino.Tensor(inputs[port.any_name].copy()))
        return request

    def run(requests: list[Any]) -> list[Any]:
        return [request.infer(share_outputs=True).to_tuple()[-1] for request in requests]

    peers: dict[str, Peer] = {}
    for name, form in forms.items():
        shapes = ["any shape", "fixed shapes"] if len(form.batches) <= _MOST_SHAPES else ["any shape"]
        for threads, shape in product(_thread_counts(form), shapes):
            if shape == "any shape":
                compiled = compile_for(form.graph, threads, None)
                requests = [bind(compiled, inputs) for inputs in form.batches]
            else:
                requests = [bind(compile_for(form.graph, threads, inputs), inputs) for inputs in form.batches]
            peers[f"OpenVINO, {name}, {shape}, {threads} threads"] = partial(run, requests)
    return peers
