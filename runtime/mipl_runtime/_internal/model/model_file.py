"""The exported model: one ONNX file that holds the graph, the weights, the class names and the probe bags."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from mipl_runtime._internal.base import Floats, Indices, InputError, Mask, first_line, naming, open_input
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.onnx_messages import messages

Precision = Literal["fp32", "fp16"]

MODEL_FILE_VERSION = 1
# Tensors with a row for each instance. The graph can be cut at them, to stream a bag through in chunks.
CUTS = ("scores", "evidence", "embeddings")
CONSTANT_PREFIX = "constant."  # marks the initializers that are not weights

_DESCRIPTION_KEY = "promipl"
_PROBES_KEY = "promipl.probes"


@dataclass(frozen=True, eq=False)
class Probes:
    """Bags, with the results that PyTorch gave for them."""

    instances: Floats
    offsets: Indices
    candidates: Mask
    probabilities: Floats
    posterior: Floats


@dataclass(frozen=True, eq=False)
class ModelFile:
    proto: messages.ModelProto
    architecture: Architecture
    classes: tuple[str, ...]
    precision: Precision
    checkpoint_sha256: str
    generator: str | None  # how the training bags were made from images, if they were
    extractor: str | None  # what their features came from, if their files said
    calibration: tuple[float, ...]  # sorted conformal scores, if bags were set aside for them
    probes: Probes

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        with open_input(path) as file, naming(path):
            return cls.from_bytes(file.read())

    @classmethod
    def from_bytes(cls, content: bytes) -> "ModelFile":
        if content.startswith(b"PK"):
            raise InputError("is not an ONNX model; if it is a checkpoint, run mipl-export on it first")
        try:
            proto = messages.ModelProto.FromString(content)
            metadata = {entry.key: entry.value for entry in proto.metadata_props}
            if _DESCRIPTION_KEY not in metadata:
                raise InputError("is cut off, or is not a model that mipl-export wrote")
            description = json.loads(metadata[_DESCRIPTION_KEY])
            if description["version"] > MODEL_FILE_VERSION:
                raise InputError(
                    f"has model file version {description['version']}, which needs a newer promipl"
                )
            if any(tensor.external_data for tensor in proto.graph.initializer):
                raise InputError("keeps its weights in other files: export it again")
            with np.load(io.BytesIO(base64.b64decode(metadata[_PROBES_KEY]))) as arrays:
                probes = Probes(**arrays)
            model = cls(
                proto,
                Architecture.from_dict(description["architecture"]),
                tuple(description["classes"]),
                description["precision"],
                description["checkpoint_sha256"],
                description["generator"],
                description["extractor"],
                tuple(description["calibration"]),
                probes,
            )
            if model._digest() != description["sha256"]:
                raise InputError(
                    "is damaged, or was edited: its weights or class names do not match their checksum"
                )
        except InputError:
            raise
        except Exception as error:  # protobuf, JSON, base64 and zip each fail in their own way
            raise InputError(f"is cut off, damaged or not an ONNX model ({first_line(error)})") from None
        return model

    def to_bytes(self) -> bytes:
        description = {
            "version": MODEL_FILE_VERSION,
            "architecture": asdict(self.architecture),
            "classes": self.classes,
            "precision": self.precision,
            "checkpoint_sha256": self.checkpoint_sha256,
            "generator": self.generator,
            "extractor": self.extractor,
            "calibration": self.calibration,
            "cuts": CUTS,
            "sha256": self._digest(),
        }
        probes = io.BytesIO()
        np.savez(probes, **vars(self.probes))
        proto = messages.ModelProto()
        proto.CopyFrom(self.proto)
        encoded = base64.b64encode(probes.getvalue()).decode()
        del proto.metadata_props[:]
        proto.metadata_props.add(key=_DESCRIPTION_KEY, value=json.dumps(description))
        proto.metadata_props.add(key=_PROBES_KEY, value=encoded)
        return bytes(proto.SerializeToString())

    def _digest(self) -> str:
        digest = hashlib.sha256(json.dumps([self.classes, self.calibration]).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()

    @cached_property
    def weights(self) -> dict[str, Floats]:
        """By their stable names, in float32 at every precision."""
        tensors = (
            tensor for tensor in self.proto.graph.initializer if not tensor.name.startswith(CONSTANT_PREFIX)
        )
        return {tensor.name: np.frombuffer(tensor.raw_data, "<f4").reshape(tensor.dims) for tensor in tensors}

    def output_shapes(
        self, instances: int | str, bags: int | str, size: int | str
    ) -> dict[str, list[int | str]]:
        """Of everything that `part` can compute, for `instances` rows in `bags` bags padded to `size`."""
        architecture = self.architecture
        return {
            "probabilities": [bags, architecture.class_count],
            "posterior": [bags, architecture.class_count],
            "attention": [bags, size, architecture.head_count],
            "scores": [instances, architecture.head_count],
            "evidence": [instances, architecture.class_count],
            "embeddings": [instances, architecture.embedding_width],
            "checksum": [1, 1],
        }

    def part(self, outputs: Sequence[str]) -> bytes:
        """A model of just the nodes and inputs that `outputs` need.

        It can also give `checksum`, the sum of all instances. That is finite if they are, which spares
        the host a pass over the input that would take longer than sending it to a GPU.
        """
        graph = self.proto.graph
        checksum = messages.NodeProto(input=["instances"], output=["checksum"], op_type="ReduceSum")
        needed, nodes = set(outputs), []
        for node in [checksum, *reversed(graph.node)]:
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        model = messages.ModelProto(opset_import=self.proto.opset_import, ir_version=self.proto.ir_version)
        model.graph.name = graph.name
        model.graph.node.extend(reversed(nodes))
        model.graph.input.extend(value for value in graph.input if value.name in needed)
        model.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in needed)
        for name in outputs:
            kind = model.graph.output.add(name=name).type.tensor_type
            kind.elem_type = messages.TensorProto.FLOAT
            for size in self.output_shapes("N", "B", "M")[name]:
                kind.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})
        return bytes(model.SerializeToString())


def file_sha256(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.sha256(file.read()).hexdigest()
