"""How many instances a model may have in flight."""

from mipl_runtime._internal.bags import MAX_PADDING
from mipl_runtime._internal.model.architecture import Architecture

_BUDGET_BYTES = {"cpu": 64 << 20, "cuda": 1 << 30}
_FLOATS_PER_CHANNEL = 1500  # an image's activations, for each channel of the first convolution


def default_budget(architecture: Architecture, device: str) -> int:
    """The number of instances whose activations fit in 64 MiB on a CPU, or in 1 GiB on a GPU."""
    floats = (
        3 * architecture.width
        + 2 * sum(architecture.layers)
        + MAX_PADDING * architecture.embedding_width
        + 5 * architecture.attention_width
        + 3 * MAX_PADDING * (architecture.class_count + architecture.head_count)
        + _FLOATS_PER_CHANNEL * sum(architecture.channels[:1])
    )
    return max(1, _BUDGET_BYTES[device] // (4 * floats))
