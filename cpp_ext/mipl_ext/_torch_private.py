"""Every private name of PyTorch's that the project uses. A release may move any of them."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return forward_ad._current_level >= 0


def operators_are_watched() -> bool:
    """Whether a dispatch mode, a `torch.func` transform or the JIT's tracer must see each operator."""
    return (
        _python_dispatch.is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
    )


def is_zero_without_memory(tensor: Tensor) -> bool:
    """Autograd passes some gradients of zero this way."""
    return tensor._is_zerotensor()


def current_stream_handle(device: int) -> int:
    """`torch.cuda.current_stream` builds an object, which takes as long as a launch."""
    return torch._C._cuda_getCurrentRawStream(device)


def skip_capture_check(optimiser: torch.optim.Optimizer) -> None:
    """At each step, Adam asks the GPU whether a capture is under way, even for weights on the CPU. That fails
    where the GPU is busy or has faulted, and it warns of the eager steps that must precede a capture."""
    for name in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"):
        setattr(optimiser, name, lambda: None)
