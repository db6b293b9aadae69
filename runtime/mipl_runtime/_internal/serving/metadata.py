"""What the server says of itself and of its model, in the protocol's words and in Triton's."""

from importlib.metadata import version
from typing import Any

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.serving.protocol import INPUTS, MODEL_VERSION, OUTPUTS, Signature

_PLATFORM = "promipl"
_ANY = -1


def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "model_configuration", "statistics"]
    return {"name": "promipl", "version": version("promipl"), "extensions": extensions}


def model_metadata(name: str, classifier: Classifier) -> dict[str, Any]:
    signature = Signature.of(classifier)
    shapes = _shapes(signature)

    def describe(tensor: str, datatype: str) -> dict[str, Any]:
        return {"name": tensor, "datatype": datatype, "shape": shapes[tensor]}

    return {
        "name": name,
        "versions": [MODEL_VERSION],
        "platform": _PLATFORM,
        "inputs": [describe(tensor, datatype) for tensor, datatype in INPUTS.items()],
        "outputs": [describe(tensor, OUTPUTS[tensor]) for tensor in signature.outputs()],
        "classes": classifier.classes,
        "precision": classifier.precision,
        "backends": classifier.backends,
        "checkpoint_sha256": classifier.checkpoint_sha256,
    }


def model_config(name: str, classifier: Classifier) -> dict[str, Any]:
    """As Triton gives a `config.pbtxt`. No axis is for its kind of batching, so `max_batch_size` is 0."""
    signature = Signature.of(classifier)
    shapes = _shapes(signature)

    def describe(tensor: str, datatype: str) -> dict[str, Any]:
        return {"name": tensor, "data_type": f"TYPE_{datatype}", "dims": shapes[tensor]}

    return {
        "name": name,
        "platform": _PLATFORM,
        "backend": _PLATFORM,
        "max_batch_size": 0,
        "input": [
            describe(tensor, datatype) | {"optional": tensor != "instances"}
            for tensor, datatype in INPUTS.items()
        ],
        "output": [describe(tensor, OUTPUTS[tensor]) for tensor in signature.outputs()],
    }


def _shapes(signature: Signature) -> dict[str, list[int]]:
    by_class = [_ANY, signature.class_count]
    return {
        "instances": [_ANY, signature.width],
        "offsets": [_ANY],
        "candidates": by_class,
        "probabilities": by_class,
        "labels": [_ANY],
        "posterior": by_class,
        "attention": [_ANY, _ANY],
        "novelty": [_ANY],
        "unfamiliar": [_ANY],
    }
