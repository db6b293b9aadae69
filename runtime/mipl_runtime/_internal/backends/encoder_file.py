"""Encoders in ONNX files: the one that `mipl-export` writes beside a model, and any that a user names."""

import base64
import hashlib
import io
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.backends.encoder import open_encoder
from mipl_runtime._internal.base import (
    Floats,
    InputError,
    UnavailableError,
    first_line,
    naming,
    needing,
    open_file,
)
from mipl_runtime._internal.imaging import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    PROBE_TILES,
    TOLERANCES,
    Encoder,
    EncoderIdentity,
    EncoderSource,
    Tiling,
    Timm,
    parse_generator,
    probe_tiles,
    relative_error,
)
from mipl_runtime._internal.model import ModelFile

if TYPE_CHECKING:
    import onnx

    from mipl_runtime._internal.imaging import Network

ENCODER_HASH = "encoder.sha256"  # among a model's texts
_RECORD_KEY = "promipl.encoder"  # in the encoder's metadata: JSON
_LARGEST_CONVERTED = 1 << 29  # bytes of weights. Larger networks are transformers, which PyTorch runs as fast


class EncoderGraph:
    """An ONNX file that takes normalised tiles. Ours also records its identity and PyTorch's features of the probes."""

    def __init__(self, path: Path) -> None:
        import onnx

        self.path = path
        with open_file(path) as file, naming(path):
            try:
                proto = onnx.load(file, format="protobuf", load_external_data=False)
                weights = {tensor.name for tensor in proto.graph.initializer}
                inputs = [entry.type.tensor_type for entry in proto.graph.input if entry.name not in weights]
                metadata = {entry.key: entry.value for entry in proto.metadata_props}
                self.record: dict[str, Any] = json.loads(metadata.get(_RECORD_KEY, "{}"))
            except Exception as error:  # protobuf and JSON each fail in their own way
                raise InputError(f"is cut off, damaged or not an ONNX model ({first_line(error)})") from None
            self._read_input(inputs)
            self.files = [path, *(path.parent / name for name in _external_files(proto))]
        self.precision: str = (
            "fp16" if self._dtype is np.float16 or self.record.get("precision") == "fp16" else "fp32"
        )

    def _read_input(self, inputs: list[Any]) -> None:
        from onnx import TensorProto

        types = {TensorProto.FLOAT: np.float32, TensorProto.FLOAT16: np.float16}
        # An axis of any length is 0.
        shape = [max(axis.dim_value, 0) for axis in inputs[0].shape.dim] if len(inputs) == 1 else []
        if len(shape) != 4 or (shape[1] not in (0, 3) and shape[3] != 3) or inputs[0].elem_type not in types:
            raise InputError("is no encoder of tiles: it must have one input, of floats [n, 3, side, side]")
        self._dtype, self._rows, self._pixels = types[inputs[0].elem_type], shape[0], shape[2]
        self._channels_last = shape[3] == 3

    @cached_property
    def sha256(self) -> str:
        """Of the file, and of those beside it in which a graph above 2 GB keeps its weights."""
        digest = hashlib.sha256()
        for path in self.files:
            with open_file(path) as file:
                while piece := file.read(1 << 20):
                    digest.update(piece)
        return digest.hexdigest()

    def identity(self, source: EncoderSource) -> EncoderIdentity:
        own = EncoderIdentity("onnx", "", self._pixels or 224, IMAGENET_MEAN, IMAGENET_STD)
        if self.record:
            with naming(self.path):
                try:
                    own = EncoderIdentity(**self.record["identity"])
                except (KeyError, TypeError):
                    raise InputError("is damaged, or was edited: export the model again") from None
                Tiling(**own._asdict())  # which checks each value
        if (self._pixels or self.record) and source.pixels not in (None, own.tile_pixels):
            raise InputError(
                f"{self.path}: takes tiles of {own.tile_pixels} pixels, and not of {source.pixels}"
            )
        return EncoderIdentity(
            own.encoder,
            own.weights_sha256 or self.sha256,
            source.pixels or own.tile_pixels,
            source.mean or own.mean,
            source.std or own.std,
        )

    def open(self, identity: EncoderIdentity, backend: str, device: str) -> Encoder:
        """Checked against PyTorch's features if it has them, and otherwise against the CPU's."""
        probe, expected = probe_tiles(identity.tile_pixels), self._expected()
        rows = np.arange(self._rows or len(probe)) % len(probe)
        with naming(self.path):
            runner = open_encoder(
                self.path,
                self._as_input(probe[rows]),
                None if expected is None else expected[rows],
                tolerance=TOLERANCES[self.precision],
                half=self.precision == "fp16",
                backend=backend,
                device=device,
                engine=self.path.with_suffix(".engine") if self.record else None,
                sha256=self.sha256,
            )
        return Encoder(identity, partial(self._run, runner), runner.backend, runner.device)

    def error_of(self, encoder: Encoder) -> float | None:
        """From PyTorch's features, if it has them."""
        expected = self._expected()
        return (
            None
            if expected is None
            else relative_error(encoder.run(probe_tiles(encoder.identity.tile_pixels)), expected)
        )

    def _expected(self) -> Floats | None:
        try:
            stored = self.record.get("features")
            return np.frombuffer(base64.b64decode(stored), "<f4").reshape(PROBE_TILES, -1) if stored else None
        except (TypeError, ValueError):
            raise InputError(f"{self.path}: is damaged, or was edited: export the model again") from None

    def _run(self, runner: Any, tiles: Floats) -> NDArray[Any]:
        """A graph with a fixed number of rows gets that many at a time, padded with copies."""
        if not self._rows:
            return np.asarray(runner.run(self._as_input(tiles)))
        rows = np.arange(-(-len(tiles) // self._rows) * self._rows).reshape(-1, self._rows) % len(tiles)
        return np.concatenate([runner.run(self._as_input(tiles[part])) for part in rows])[: len(tiles)]

    def _as_input(self, tiles: Floats) -> NDArray[Any]:
        return np.ascontiguousarray(
            tiles.transpose(0, 2, 3, 1) if self._channels_last else tiles, self._dtype
        )


def add_record(
    proto: "onnx.ModelProto", identity: EncoderIdentity, features: Floats | None, **others: object
) -> None:
    """Make `proto` one of our encoders. `features` are PyTorch's, of the probe tiles."""
    encoded = None if features is None else base64.b64encode(features.astype("<f4").tobytes()).decode()
    entries = [entry for entry in proto.metadata_props if entry.key == _RECORD_KEY]
    entry = entries[0] if entries else proto.metadata_props.add(key=_RECORD_KEY)
    earlier = json.loads(entry.value or "{}")
    entry.value = json.dumps({"features": encoded} | earlier | {"identity": identity._asdict()} | others)


def _external_files(proto: "onnx.ModelProto") -> list[str]:
    from onnx.external_data_helper import ExternalDataInfo, uses_external_data

    constants = [attribute.t for node in proto.graph.node for attribute in node.attribute]
    tensors = filter(uses_external_data, (*proto.graph.initializer, *constants))
    names = sorted({ExternalDataInfo(tensor).location for tensor in tensors})
    if outside := [name for name in names if PurePath(name).is_absolute() or ".." in PurePath(name).parts]:
        raise InputError(f"keeps weights outside its folder, in {outside[0]!r:.80}")
    return names


def encoder_path(model: Path) -> Path:
    """It follows from the model's own name, so no model file can point elsewhere."""
    return model.with_suffix(".encoder.onnx")


@dataclass(frozen=True)
class ExportedEncoder:
    """The encoder that a model knows by its hash. Call it with a device to open it."""

    path: Path
    sha256: str
    backend: str = "auto"

    @classmethod
    def of(cls, model: ModelFile, path: Path, backend: str) -> "ExportedEncoder | None":
        """None if it has none. The timm generator can also do without one that was left behind, where timm is there."""
        if not (bound := model.texts.get(ENCODER_HASH)):
            return None
        if (
            not encoder_path(path).exists()
            and find_spec("timm")
            and isinstance(parse_generator(model.generator or ""), Timm)
        ):
            return None
        return cls(encoder_path(path), bound[0], backend)

    def __call__(self, device: str) -> Encoder:
        if not self.path.exists():
            raise InputError(
                f"{self.path}: is missing: copy it along with the model, or run mipl-export again"
            )
        graph = EncoderGraph(self.path)
        if graph.sha256 != self.sha256:
            raise InputError(
                f"{self.path}: is not the encoder that was exported with the model: run mipl-export again"
            )
        return graph.open(graph.identity(EncoderSource(self.path.name)), self.backend, device)


def open_named_encoder(source: EncoderSource, precision: str, device: str) -> Encoder:
    """For `mipl-data extract`. `precision` is PyTorch's on a GPU."""
    if source.is_onnx:
        graph = EncoderGraph(Path(source.name))
        return graph.open(graph.identity(source), "auto", device)
    with needing("timm"):
        from mipl_runtime._internal.imaging import load_network
    network = load_network(source)
    return network.open(device, precision, partial(_fastest_on_cpu, network))


def _fastest_on_cpu(network: "Network") -> Encoder:
    """ONNX Runtime runs convolutions faster than PyTorch does, if it can run the network and agrees."""
    if network.size <= _LARGEST_CONVERTED:
        with suppress(UnavailableError):
            network.write_onnx(graph := io.BytesIO())
            probe = probe_tiles(network.identity.tile_pixels)
            runner = open_encoder(
                graph.getvalue(), probe, network.expected, tolerance=TOLERANCES["fp32"], device="cpu"
            )
            return Encoder(network.identity, runner.run, runner.backend, runner.device)
    return network.on_cpu()
