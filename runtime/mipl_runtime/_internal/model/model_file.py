"""An exported model: its description, weights and probes. `model.onnx` adds the graph, and `model.mipl` has none."""

import base64
import copy
import hashlib
import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import InputError, UnavailableError, first_line, naming, open_file
from mipl_runtime._internal.model.architecture import Architecture
from mipl_runtime._internal.model.description import Description
from mipl_runtime._internal.model.flat_file import FLAT_MAGIC, FLAT_SUFFIX, read_flat, write_flat
from mipl_runtime._internal.model.probes import Probes, synthetic_instances
from mipl_runtime._internal.model.schema import CUTS, Weights
from mipl_runtime._internal.model.stored_weights import parse_stored, read_weights

if TYPE_CHECKING:  # it is slow to import, and only export and the other runtimes need it
    import onnx

MODEL_FILE_VERSION = 2

# The entries of the file's metadata. Version 1 has the first two.
_DESCRIPTION_KEY = "promipl"  # JSON
_PROBES_KEY = "promipl.probes"  # an .npz file, deflated and in base85; in version 1, plain and in base64
_ARRAYS_KEY = "promipl.arrays"  # the same
_CHECKSUM_KEY = "promipl.sha256"  # of the whole file, as it is with zeros in this entry
_BLANK_CHECKSUM = "0" * 64
_EDITED = "is damaged, or was edited: it does not match its checksum. Export it again"


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelFile(Description):
    weights: dict[str, NDArray[Any]]  # by their names in the schema
    probes: Probes  # of `synthetic_instances`
    # As export built it, or the file's bytes. A format without a graph serves the native backend alone.
    proto: "onnx.ModelProto | bytes | None"
    sha256: str = ""  # of the file that it was read from

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        with open_file(path) as file, naming(path):
            content = file.read()
            return cls._from_flat(content) if path.suffix.lower() == FLAT_SUFFIX else cls.from_bytes(content)

    @classmethod
    def from_bytes(cls, content: bytes) -> "ModelFile":
        if content.startswith(FLAT_MAGIC):
            return cls._from_flat(content)
        if content.startswith(b"PK"):
            raise InputError("is not an ONNX model; if it is a checkpoint, run mipl-export on it first")
        try:
            return cls._parse(content)
        except InputError:
            raise
        except Exception as error:  # protobuf, JSON, base64 and zip each fail in their own way
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"is cut off, damaged or not an ONNX model ({cause})") from None

    @classmethod
    def _from_flat(cls, content: bytes) -> "ModelFile":
        return cls(**read_flat(content), proto=None, sha256=_sha256(content))

    @classmethod
    def _parse(cls, content: bytes) -> "ModelFile":
        stored = parse_stored(content)
        metadata = {entry.key: entry.value for entry in stored.metadata_props}
        if _DESCRIPTION_KEY not in metadata:
            raise InputError("is cut off, or is not a model that mipl-export wrote")
        fields = json.loads(metadata[_DESCRIPTION_KEY])
        if fields["version"] > MODEL_FILE_VERSION:
            raise InputError(f"has model file version {fields['version']}, which needs a newer promipl")
        architecture = Architecture.from_dict(fields["architecture"])
        weights = read_weights(stored.graph, architecture)

        if fields["version"] == 1:
            _check_version_1(content, fields, weights)
            probes, arrays = _load(base64.b64decode(metadata[_PROBES_KEY])), {}
            probes["rounding"] = np.zeros(len(probes["probabilities"]), np.float32)
        else:
            checksum = metadata[_CHECKSUM_KEY]
            if _sha256(content.replace(checksum.encode(), _BLANK_CHECKSUM.encode())) != checksum:
                raise InputError(_EDITED)
            probes, arrays = _decode(metadata[_PROBES_KEY]), _decode(metadata[_ARRAYS_KEY])
            scaling = weights[Weights.MEAN], weights[Weights.SCALE]
            probes["instances"] = synthetic_instances(probes["offsets"], *scaling)
        return cls(
            architecture=architecture,
            classes=tuple(fields["classes"]),
            precision=fields["precision"],
            checkpoint_sha256=fields["checkpoint_sha256"],
            generator=fields["generator"],
            extractor=fields["extractor"],
            calibration=tuple(fields["calibration"]),
            arrays=arrays,
            texts={name: tuple(texts) for name, texts in fields.get("texts", {}).items()},
            weights=weights,
            probes=Probes(**probes),
            proto=content,
            sha256=_sha256(content),
        )

    def without_graph(self) -> "ModelFile":
        """As it will be read from a `model.mipl`."""
        return self._from_flat(write_flat(self, self.weights, self.probes))

    def to_bytes(self) -> bytes:
        if self.proto is None:
            return write_flat(self, self.weights, self.probes)
        fields = {
            "version": MODEL_FILE_VERSION,
            "architecture": asdict(self.architecture),
            "classes": self.classes,
            "precision": self.precision,
            "checkpoint_sha256": self.checkpoint_sha256,
            "generator": self.generator,
            "extractor": self.extractor,
            "calibration": self.calibration,
            "texts": self.texts,
            "cuts": CUTS,
        }
        probes = {name: array for name, array in vars(self.probes).items() if name != "instances"}
        proto = copy.deepcopy(self._graph)
        del proto.metadata_props[:]
        proto.metadata_props.add(key=_DESCRIPTION_KEY, value=json.dumps(fields))
        proto.metadata_props.add(key=_PROBES_KEY, value=_encode(probes))
        proto.metadata_props.add(key=_ARRAYS_KEY, value=_encode(self.arrays))
        checksum = proto.metadata_props.add(key=_CHECKSUM_KEY, value=_BLANK_CHECKSUM)
        checksum.value = _sha256(proto.SerializeToString())
        return bytes(proto.SerializeToString())

    def part(self, outputs: Sequence[str]) -> bytes:
        """A model of just the nodes and inputs that `outputs` need."""
        from mipl_runtime._internal.model.graph_parts import cut_graph

        return bytes(cut_graph(self._graph, self.architecture, outputs).SerializeToString())

    def tail(self, outputs: Sequence[str], given: Sequence[str]) -> bytes:
        """As `part`, but from the tensors that are `given`, and in float64 for the sums over a long bag."""
        from mipl_runtime._internal.model.graph_parts import cut_graph, widen

        tail = cut_graph(self._graph, self.architecture, outputs, given)
        widen(tail)
        return bytes(tail.SerializeToString())

    @cached_property
    def _graph(self) -> "onnx.ModelProto":
        if self.proto is None:
            raise UnavailableError("this file has no graph: use the native backend, or export model.onnx")
        import onnx

        return onnx.ModelProto.FromString(self.proto) if isinstance(self.proto, bytes) else self.proto


def _check_version_1(content: bytes, fields: dict[str, Any], weights: dict[str, NDArray[Any]]) -> None:
    """Its checksum covers the classes, the calibration and the weights. The probes guard its graph."""
    from onnx import ModelProto, TensorProto

    covered = json.dumps([fields["classes"], fields["calibration"]]).encode()
    if _sha256(covered + b"".join(weights[name].tobytes() for name in sorted(weights))) != fields["sha256"]:
        raise InputError(_EDITED)
    casts = {
        node.attribute[0].i for node in ModelProto.FromString(content).graph.node if node.op_type == "Cast"
    }
    if fields["precision"] != ("fp16" if TensorProto.FLOAT16 in casts else "fp32"):
        raise InputError(
            f"is damaged, or was edited: its graph's precision is not {fields['precision']!r:.80}"
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _encode(arrays: dict[str, Any]) -> str:
    """Compactly, since beside int8 weights every kilobyte counts. Small arrays' headers deflate only together."""
    file = io.BytesIO()
    np.savez(file, **arrays)
    return base64.b85encode(zlib.compress(file.getvalue(), level=9)).decode()


def _decode(text: str) -> dict[str, NDArray[Any]]:
    return _load(zlib.decompress(base64.b85decode(text)))


def _load(npz: bytes) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(npz)) as arrays:
        return dict(arrays)
