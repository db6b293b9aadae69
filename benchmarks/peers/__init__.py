"""The same model on general runtimes, in every form that might be their fastest.

Peers get their batches and row numbers ready-made, and do not check their input. A peer's name is its runtime,
then a comma and its form.
"""

from benchmarks.peers.choice import fastest, runtime_of
from benchmarks.peers.graphs import Form, int8_forms, lone_bag_graph, plain_forms
from benchmarks.peers.pytorch import torch_peers
from benchmarks.peers.runtimes import import_openvino, onnxruntime_peers, openvino_peers
from benchmarks.peers.work import Peer, Work

__all__ = [
    "Form",
    "Peer",
    "Work",
    "fastest",
    "import_openvino",
    "int8_forms",
    "lone_bag_graph",
    "onnxruntime_peers",
    "openvino_peers",
    "plain_forms",
    "runtime_of",
    "torch_peers",
]
