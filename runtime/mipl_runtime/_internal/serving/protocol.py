"""The protocol's inference messages, in JSON and with binary tensors, to and from checked arrays."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Floats, Indices, InputError, Mask, Tensors, check_bags, first_line
from mipl_runtime._internal.model import Prediction

MODEL_VERSION = "1"
JSON_LENGTH = "inference-header-content-length"  # the header that says where binary tensors begin
INPUTS = ("instances", "offsets", "candidates")
OUTPUTS = {"probabilities": "FP32", "labels": "INT64", "posterior": "FP32", "attention": "FP32"}

_DATATYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype("u1")} | {  # a byte may hold more than 0 or 1
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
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
_FLOATS = msgspec.json.Decoder(list[float | list[float]])
_INTEGERS = msgspec.json.Decoder(list[int | list[int]])
_FLAGS = msgspec.json.Decoder(list[bool | int | list[bool | int]])


class Request(NamedTuple):
    """Checked against the model, so it can be packed with others."""

    instances: Floats
    offsets: Indices
    candidates: Mask | None
    outputs: dict[str, bool]  # for each one that is wanted, whether in binary
    id: str | None = None


def decode_request(body: bytes, json_length: str | None, width: int, class_count: int) -> Request:
    """Anything wrong with it raises `InputError`."""
    if json_length is None:
        end = len(body)
    elif not (json_length.isdecimal() and len(json_length) < 20 and (end := int(json_length)) <= len(body)):
        raise InputError(f"{JSON_LENGTH} must be a number of bytes, at most the body's {len(body)}")
    view = memoryview(body)
    message: _Message = _decode(_MESSAGE, view[:end], "the request")
    tensors: Tensors = {}
    for tensor in message.inputs:
        if tensor.name not in INPUTS or tensor.name in tensors:
            raise InputError(f"input {tensor.name[:80]!r} is repeated, or is not one of {', '.join(INPUTS)}")
        size = (tensor.parameters or _NO_PARAMETERS).binary_data_size
        tensors[tensor.name] = _read_tensor(tensor, None if size is None else view[end : end + size])
        end += size or 0
    if end != len(body):
        raise InputError(f"the body has {len(body)} bytes, but its JSON and binary tensors declare {end}")
    if "instances" not in tensors:
        raise InputError("the input instances is missing")
    instances = tensors["instances"]
    offsets = tensors.get("offsets", (0, len(instances) if instances.ndim else 0))
    rows, bounds, mask = check_bags(instances, offsets, tensors.get("candidates"), width, class_count)
    if len(bounds) == 1:
        raise InputError("there are no bags")
    return Request(rows, bounds, mask, _wanted_outputs(message, mask is not None), message.id)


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
            output["data"] = array.ravel().tolist()
        outputs.append(output)
    message = {"model_name": model, "model_version": MODEL_VERSION, "outputs": outputs}
    if request.id is not None:
        message["id"] = request.id
    text = msgspec.json.encode(message)
    return (b"".join([text, *blocks]), len(text)) if blocks else (text, None)


def describe_tensors(width: int, class_count: int) -> dict[str, list[dict[str, Any]]]:
    """The `inputs` and `outputs` of the model's metadata."""
    by_class = [-1, class_count]
    inputs = zip(INPUTS, ("FP32", "INT64", "BOOL"), ([-1, width], [-1], by_class), strict=True)
    outputs = zip(OUTPUTS, OUTPUTS.values(), (by_class, [-1], by_class, [-1, -1]), strict=True)
    return {
        side: [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in tensors]
        for side, tensors in (("inputs", inputs), ("outputs", outputs))
    }


def _decode(decoder: msgspec.json.Decoder[Any], text: memoryview | msgspec.Raw, what: str) -> Any:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{what} cannot be read: {first_line(error)}") from None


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
        return array if array.flags.aligned else array.copy()  # JSON of any length comes before it
    decoder = _FLOATS if dtype.kind == "f" else _FLAGS if tensor.datatype == "BOOL" else _INTEGERS
    values = _decode(decoder, tensor.data, f"the data of {name}")
    try:
        array = np.array(values, np.float64 if dtype.kind == "f" else dtype)
    except (ValueError, OverflowError):
        raise InputError(f"{name} has rows of unequal length, or a value beyond {tensor.datatype}") from None
    if array.shape not in (shape, (count,)):
        raise InputError(f"{name} declares shape {list(shape)}, but its data has {list(array.shape)}")
    return array.reshape(shape)


def _wanted_outputs(message: _Message, has_candidates: bool) -> dict[str, bool]:
    binary = (message.parameters or _NO_PARAMETERS).binary_data_output
    if not message.outputs:
        return dict.fromkeys(("probabilities", "labels", "posterior")[: 3 if has_candidates else 2], binary)
    wanted = {}
    for output in message.outputs:
        parameters = output.parameters or _NO_PARAMETERS
        if output.name not in OUTPUTS:
            raise InputError(f"output {output.name[:80]!r} is not one of {', '.join(OUTPUTS)}")
        if output.name == "posterior" and not has_candidates:
            raise InputError("the output posterior needs the input candidates")
        if parameters.classification or parameters.shared_memory_region:
            raise InputError("this server has neither the classification nor the shared memory extension")
        wanted[output.name] = binary if parameters.binary_data is None else parameters.binary_data
    return wanted
