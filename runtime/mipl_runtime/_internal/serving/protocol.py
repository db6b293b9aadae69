"""The protocol's inference messages, in JSON and with binary tensors, to and from checked arrays."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.base import Floats, Indices, InputError, Mask, Tensors, check_bags
from mipl_runtime._internal.model import Prediction
from mipl_runtime._internal.serving.json_arrays import decode_json, read_array, write_array

MODEL_VERSION = "1"
JSON_LENGTH = "inference-header-content-length"  # the header that says where binary tensors begin
INPUTS = {"instances": "FP32", "offsets": "INT64", "candidates": "BOOL"}
OUTPUTS = {
    "probabilities": "FP32",
    "labels": "INT64",
    "posterior": "FP32",
    "attention": "FP32",
    "novelty": "FP32",
    "unfamiliar": "BOOL",
}
NOVELTY_OUTPUTS = frozenset({"novelty", "unfamiliar"})

_DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("u1"),  # a byte may hold more than 0 or 1
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Parameters(msgspec.Struct, frozen=True):
    """Of a request or of one of its tensors. Others than these are ignored, as the protocol allows."""

    binary_data_size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0
    shared_memory_region: str = ""


class _Input(msgspec.Struct):
    name: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=2)]
    datatype: str
    data: msgspec.Raw = msgspec.Raw()  # decoded once its datatype is known
    parameters: _Parameters | None = None


class _Output(msgspec.Struct):
    name: str
    parameters: _Parameters | None = None


class _Message(msgspec.Struct):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: _Parameters | None = None


_NO_PARAMETERS = _Parameters()
_MESSAGE = msgspec.json.Decoder(_Message)


class Signature(NamedTuple):
    """What a request must agree with."""

    width: int
    class_count: int
    has_novelty: bool

    @classmethod
    def of(cls, classifier: Classifier) -> "Signature":
        return cls(classifier.width, len(classifier.classes), classifier.has_novelty)

    def outputs(self) -> list[str]:
        return [name for name in OUTPUTS if self.has_novelty or name not in NOVELTY_OUTPUTS]


class Request(NamedTuple):
    """Checked against the model, so it can be packed with others."""

    instances: Floats
    offsets: Indices
    candidates: Mask | None
    outputs: dict[str, bool]  # for each one that is wanted, whether in binary
    id: str | None = None


def read_json_length(header: bytes | None) -> int | None:
    if header is None:
        return None
    if not header.isdigit() or len(header) >= 20:
        raise InputError(f"{JSON_LENGTH} must be a number of bytes")
    return int(header)


def decode_request(body: memoryview, json_length: int | None, signature: Signature) -> Request:
    """Anything wrong with it raises `InputError`."""
    end = len(body) if json_length is None else json_length
    if end > len(body):
        raise InputError(f"{JSON_LENGTH} must be a number of bytes, at most the body's {len(body)}")
    message: _Message = decode_json(_MESSAGE, body[:end], "the request")
    tensors: Tensors = {}
    for tensor in message.inputs:
        if tensor.name not in INPUTS or tensor.name in tensors:
            raise InputError(f"input {tensor.name[:80]!r} is repeated, or is not one of {', '.join(INPUTS)}")
        size = (tensor.parameters or _NO_PARAMETERS).binary_data_size
        block = None if size is None else body[end : end + size]
        tensors[tensor.name] = _read_tensor(tensor, block)
        end += size or 0
    if end != len(body):
        raise InputError(f"the body has {len(body)} bytes, but its JSON and binary tensors declare {end}")
    if "instances" not in tensors:
        raise InputError("the input instances is missing")
    instances = tensors["instances"]
    one_bag = (0, len(instances) if instances.ndim else 0)
    offsets, candidates = tensors.get("offsets", one_bag), tensors.get("candidates")
    rows, bounds, mask = check_bags(instances, offsets, candidates, signature.width, signature.class_count)
    if len(bounds) == 1:
        raise InputError("there are no bags")
    return Request(rows, bounds, mask, _wanted_outputs(message, signature, mask is not None), message.id)


def encode_response(model: str, request: Request, prediction: Prediction) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    outputs, blocks = [], []
    for name, binary in request.outputs.items():
        array = getattr(prediction, name)
        output = {"name": name, "datatype": OUTPUTS[name], "shape": array.shape}
        if binary:
            output["parameters"] = {"binary_data_size": array.nbytes}
            blocks.append(array.tobytes())
        else:
            output["data"] = write_array(array)
        outputs.append(output)
    message = {"model_name": model, "model_version": MODEL_VERSION, "outputs": outputs}
    if request.id is not None:
        message["id"] = request.id
    text = msgspec.json.encode(message)
    if not blocks:
        return text, None
    return b"".join([text, *blocks]), len(text)


def _read_tensor(tensor: _Input, block: memoryview | None) -> NDArray[Any]:
    name, shape, count = tensor.name, tensor.shape, math.prod(tensor.shape)
    if (dtype := _DATATYPES.get(tensor.datatype)) is None:
        raise InputError(f"{name} has datatype {tensor.datatype[:80]!r}, not one of {', '.join(_DATATYPES)}")
    if (block is None) != bool(tensor.data):
        raise InputError(f"{name} needs either data or a binary_data_size")
    if block is not None:
        if len(block) != count * dtype.itemsize:
            raise InputError(
                f"{name} has {len(block)} bytes, but {tensor.datatype} {list(shape)} takes {count * dtype.itemsize}"
            )
        array = np.frombuffer(block, dtype).reshape(shape)
        return array if array.flags.aligned else array.copy()  # it may follow a tensor of an odd length
    array = read_array(memoryview(tensor.data), name, tensor.datatype, dtype)
    if array.shape not in (shape, (count,)):
        raise InputError(f"{name} declares shape {list(shape)}, but its data has {list(array.shape)}")
    return array.reshape(shape)


def _wanted_outputs(message: _Message, signature: Signature, has_candidates: bool) -> dict[str, bool]:
    binary = (message.parameters or _NO_PARAMETERS).binary_data_output
    if not message.outputs:
        wanted = {"probabilities": binary, "labels": binary}
        if has_candidates:
            wanted["posterior"] = binary
        return wanted
    wanted = {}
    for output in message.outputs:
        parameters = output.parameters or _NO_PARAMETERS
        if output.name not in OUTPUTS:
            raise InputError(f"output {output.name[:80]!r} is not one of {', '.join(OUTPUTS)}")
        if output.name in NOVELTY_OUTPUTS and not signature.has_novelty:
            raise InputError("this model cannot give novelty: train and export it again")
        if parameters.classification or parameters.shared_memory_region:
            raise InputError("this server has neither the classification nor the shared memory extension")
        wanted[output.name] = binary if parameters.binary_data is None else parameters.binary_data
    if "posterior" in wanted and not has_candidates:
        if len(wanted) < len(signature.outputs()):
            raise InputError("the output posterior needs the input candidates")
        del wanted["posterior"]  # perf_analyzer names every output that the metadata lists
    return wanted
