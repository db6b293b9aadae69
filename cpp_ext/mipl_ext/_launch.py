"""From tensors to the pooling's implementations. Kernels trust their addresses, so every check is made here.

The arguments are those of the operators that `mipl_ext.ops` registers. A `temperature_tensor` overrides
`temperature`. The `allocate_` functions read no data, and so serve as the operators' fakes.
"""

from typing import Any

import torch
from torch import Tensor

from mipl_ext import _cpu, _cuda_loader, _pooling_choice, _torch_pooling, _torch_private

_ELEMENT_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
# The kernels divide by the temperature times a deviation of 0.01 or more, and the quotient must fit float32.
_LOWEST_TEMPERATURE = 1e-36
_HIGHEST_TEMPERATURE = torch.finfo(torch.float32).max

# The leading arguments of both kernels.
_Problem = tuple[int, int, int, bool, int, int, int, int, int, bool, float]


def _check_inputs(values: Tensor, scores: Tensor, offsets: Tensor, temperature: Tensor | None) -> None:
    if values.dtype not in _ELEMENT_TYPES:
        raise ValueError(f"values must be float32, float16 or bfloat16, not {values.dtype}")
    if scores.dtype != torch.float32:
        raise ValueError(f"scores must be float32, float16 or bfloat16, not {scores.dtype}")
    if offsets.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"offsets must be int32 or int64, not {offsets.dtype}")
    shape = values.shape
    if len(shape) not in (2, 3) or scores.shape != shape[:-1]:
        raise ValueError(
            "values and scores must be [N, C] and [N], or [N, H, C] and [N, H], "
            f"not {list(shape)} and {list(scores.shape)}"
        )
    if shape[1] == 0 or shape[-1] == 0:
        raise ValueError(f"values must have at least one head and one column, not shape {list(shape)}")
    if offsets.ndim != 1 or offsets.shape[0] == 0:
        raise ValueError(f"offsets must have shape [B + 1], not {list(offsets.shape)}")
    device = values.device
    if scores.device != device:
        raise ValueError(f"scores are on {scores.device}, but values on {device}")
    if not offsets.is_cpu and offsets.device != device:
        raise ValueError(f"offsets are on {offsets.device}, but values on {device}")
    if temperature is not None and (temperature.numel() != 1 or temperature.device != device):
        raise ValueError(
            f"a temperature tensor must have one element and be on {device}, "
            f"not {temperature.numel()} on {temperature.device}"
        )


def _check_like(name: str, tensor: Tensor, shape: tuple[int, ...], like: Tensor) -> None:
    if tensor.shape != shape or tensor.dtype != like.dtype or tensor.device != like.device:
        raise ValueError(f"{name} must be {like.dtype} of shape {list(shape)} on {like.device}")


def allocate_forward(
    values: Tensor, scores: Tensor, offsets: Tensor, temperature_tensor: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    _check_inputs(values, scores, offsets, temperature_tensor)
    return values.new_empty((offsets.shape[0] - 1, *values.shape[1:])), _empty_like(scores)


def allocate_backward(
    grad_pooled: Tensor,
    grad_weights: Tensor | None,
    weights: Tensor,
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    temperature_tensor: Tensor | None,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    _check_inputs(values, scores, offsets, temperature_tensor)
    _check_like("grad_pooled", grad_pooled, (offsets.shape[0] - 1, *values.shape[1:]), values)
    _check_like("weights", weights, scores.shape, scores)
    if grad_weights is not None:
        _check_like("grad_weights", grad_weights, scores.shape, scores)
    return _empty_like(values), _empty_like(scores)


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _check_temperature(temperature: float) -> None:
    if not _LOWEST_TEMPERATURE <= temperature <= _HIGHEST_TEMPERATURE:
        raise ValueError(
            f"temperature must be positive and finite, {_LOWEST_TEMPERATURE} at the least, not {temperature}"
        )


def _send_offsets(offsets: Tensor, values: Tensor) -> Tensor:
    """Check contiguous offsets that are on the host, and copy them to the values' device."""
    _cpu.check_offsets(offsets.data_ptr(), offsets.dtype == torch.int64, len(offsets) - 1, len(values))
    return offsets.to(values.device)


def _describe(
    values: Tensor, scores: Tensor, offsets: Tensor, standardize: bool, temperature: float
) -> _Problem:
    """The tensors must be contiguous, and must outlive the kernel's call."""
    _check_temperature(temperature)
    shape = values.shape
    return (
        values.data_ptr(),
        scores.data_ptr(),
        offsets.data_ptr(),
        offsets.dtype == torch.int64,
        shape[0],
        offsets.shape[0] - 1,
        shape[1] if len(shape) == 3 else 1,
        shape[-1],
        _ELEMENT_TYPES[values.dtype],
        bool(standardize),
        temperature,
    )


def _device_and_stream(tensor: Tensor) -> tuple[int, int]:
    if not tensor.is_cuda:
        raise NotImplementedError(f"attention_pool has no kernel for {tensor.device}")
    device = tensor.get_device()
    return device, _torch_private.current_stream_handle(device)


def check_device_offsets() -> None:
    """Raise ValueError if a finished `attention_pool` on a GPU met bad offsets. This does not wait.

    Offsets on a GPU cannot be checked without waiting for it, so the kernel clamps them and leaves a
    flag. Every later call on a GPU checks the flag, but the replay of a CUDA graph cannot. Where
    PyTorch's operators stand in for the kernel, there is no flag, and the results are NaN instead.
    """
    try:
        kernels = _cuda_loader.load()
    except RuntimeError:
        return  # no kernel of ours has run on a GPU
    if kernels.take_bad_offsets():
        raise ValueError(
            "an earlier attention_pool on the GPU had offsets that do not rise from 0 to at most N, "
            "so its results are wrong"
        )


def _run_on_cpu(
    kernel: str,
    inputs: tuple[Tensor, Tensor, Tensor],
    temperature_tensor: Tensor | None,
    temperature: float,
    standardize: bool,
    arrays: tuple[int, ...],
) -> None:
    temperature = temperature if temperature_tensor is None else float(temperature_tensor)
    getattr(_cpu, kernel)(*_describe(*inputs, standardize, temperature), *arrays, torch.get_num_threads())


def _run_on_cuda(
    kernel: str,
    inputs: tuple[Tensor, Tensor, Tensor],
    temperature_tensor: Tensor | None,
    temperature: float,
    standardize: bool,
    arrays: tuple[int, ...],
) -> None:
    """Temporaries may go before the kernels run: torch reuses memory only later on the same stream."""
    values, scores, offsets = inputs
    place = _device_and_stream(values)
    kernels = _cuda_loader.load()
    check_device_offsets()
    if offsets.device != values.device:
        offsets = _send_offsets(offsets, values)
    problem = _describe(values, scores, offsets, standardize, temperature)
    instances, _, heads, width = problem[4:8]
    size = kernels.pool_workspace_bytes(instances, heads, width)
    temporaries = (
        None if temperature_tensor is None else temperature_tensor.float(),
        values.new_empty(size, dtype=torch.uint8) if size else None,
    )
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in temporaries]
    getattr(kernels, kernel)(problem, (*addresses, *place), *arrays)


def _for_torch(
    values: Tensor, offsets: Tensor, temperature_tensor: Tensor | None, temperature: float
) -> tuple[Tensor, float | Tensor]:
    """The offsets and temperature as `_torch_pooling` takes them, checked as far as they are on the host."""
    if offsets.is_cpu:
        offsets = _send_offsets(offsets.contiguous(), values)
    if temperature_tensor is not None:
        if not temperature_tensor.is_cpu:
            return offsets, temperature_tensor.reshape(())
        temperature = float(temperature_tensor)
    _check_temperature(temperature)
    return offsets, temperature


def forward(
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    temperature_tensor: Tensor | None,
    temperature: float,
    standardize: bool,
) -> tuple[Tensor, Tensor]:
    pooled, weights = allocate_forward(values, scores, offsets, temperature_tensor)
    if not _pooling_choice.uses_kernels(values):
        checked = _for_torch(values, offsets, temperature_tensor, temperature)
        _torch_pooling.forward(values, scores, *checked, standardize, out=(pooled, weights))
        return pooled, weights
    inputs = values.contiguous(), scores.contiguous(), offsets.contiguous()
    outputs = pooled.data_ptr(), weights.data_ptr()
    run = _run_on_cpu if values.is_cpu else _run_on_cuda
    run("pool_forward", inputs, temperature_tensor, temperature, standardize, outputs)
    return pooled, weights


def backward(
    grad_pooled: Tensor,
    grad_weights: Tensor | None,
    weights: Tensor,
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    temperature_tensor: Tensor | None,
    temperature: float,
    standardize: bool,
) -> tuple[Tensor, Tensor]:
    grad_values, grad_scores = allocate_backward(
        grad_pooled, grad_weights, weights, values, scores, offsets, temperature_tensor
    )
    if not _pooling_choice.uses_kernels(values):
        checked = _for_torch(values, offsets, temperature_tensor, temperature)
        out = grad_values, grad_scores
        _torch_pooling.backward(
            grad_pooled, grad_weights, weights, values, scores, *checked, standardize, out=out
        )
        return out
    inputs = values.contiguous(), scores.contiguous(), offsets.contiguous()
    weights, grad_pooled = weights.contiguous(), grad_pooled.contiguous()
    grad_weights = None if grad_weights is None else grad_weights.contiguous()
    arrays = (
        weights.data_ptr(),
        grad_pooled.data_ptr(),
        0 if grad_weights is None else grad_weights.data_ptr(),
        grad_values.data_ptr(),
        grad_scores.data_ptr(),
    )
    run = _run_on_cpu if values.is_cpu else _run_on_cuda
    run("pool_backward", inputs, temperature_tensor, temperature, standardize, arrays)
    return grad_values, grad_scores
