"""Attention pooling over ragged bags, as a PyTorch operator."""

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import once_differentiable

from mipl_ext import _launch, _torch_private
from mipl_ext._launch import check_device_offsets

__all__ = ["attention_pool", "check_device_offsets"]


@overload
def attention_pool(
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    *,
    temperature: float | Tensor = ...,
    standardize: bool = ...,
    return_weights: Literal[False] = ...,
) -> Tensor: ...
@overload
def attention_pool(
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    *,
    temperature: float | Tensor = ...,
    standardize: bool = ...,
    return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def attention_pool(
    values: Tensor,
    scores: Tensor,
    offsets: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    standardize: bool = True,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Pool each bag's values by a softmax of its scores.

    For each bag and head, over the bag's n scores e:

        t = (e - mean e) / sqrt(var e + 1e-4), with divisor max(n - 1, 1); t = e without `standardize`
        weights = softmax(t / temperature)
        pooled = sum(weights * values)

    Gradients reach `values` and `scores`, from both results. Both passes are deterministic.
    On a GPU that our kernels cannot serve, PyTorch's own operators do the work, after one RuntimeWarning.

    Args:
        values: [N, C], or [N, H, C] for H heads; float32, float16 or bfloat16. Sums are float32.
        scores: [N], or [N, H]; any of those three types.
        offsets: [B + 1], int32 or int64, from 0 and non-decreasing. Bag b is rows offsets[b] to
            offsets[b + 1], and pools to zeros if it is empty. Rows from offsets[-1] on are padding,
            with weight 0 and gradient 0. For values on a GPU, offsets on the host are checked and
            copied, which waits; for offsets already there, see `check_device_offsets`.
        temperature: A positive number, or a one-element tensor on the values' device, without gradient.

    Returns:
        `pooled`, [B, C] or [B, H, C] in the values' type; with `return_weights`, also the float32
        `weights` in the scores' shape.

    Raises:
        ValueError: For a shape, type, device, temperature or host offsets other than the above.
        NotImplementedError: For forward-mode differentiation.
    """
    if isinstance(temperature, Tensor):
        if temperature.requires_grad:
            raise ValueError("temperature gets no gradient, so it must not require one")
        number, tensor = 1.0, temperature
    else:
        number, tensor = float(temperature), None
    if scores.dtype in (torch.float16, torch.bfloat16):
        scores = scores.float()
    if _torch_private.in_forward_mode():
        _refuse_tangents(values, scores, tensor)

    pool: Callable[..., tuple[Tensor, Tensor]]
    if _needs_dispatcher(values, scores, offsets, tensor):
        pool = torch.ops.mipl.attention_pool.default
    elif torch.is_grad_enabled() and (values.requires_grad or scores.requires_grad):
        pool = _EagerPool.apply
    else:
        pool = _launch.forward
    pooled, weights = pool(values, scores, offsets, tensor, number, standardize)
    return (pooled, weights) if return_weights else pooled


def _refuse_tangents(*tensors: Tensor | None) -> None:
    """Torch would drop them without a word, and report a derivative of zero."""
    if any(tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError("attention_pool has no forward-mode derivative: use reverse mode")


def _needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Whether something has to see the registered operator, or a tensor's address does not hold its values.

    Plain eager calls go around the dispatcher, which takes longer than pooling a training step does.
    """
    if torch.compiler.is_compiling() or _torch_private.operators_are_watched():
        return True
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) is not Tensor
            or tensor.is_meta
            or _torch_private.is_zero_without_memory(tensor)
            or tensor.is_neg()
        ):
            return True
    return False


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.temperature, ctx.standardize = inputs
    ctx.save_for_backward(output[1], *tensors)
    ctx.set_materialize_grads(False)


@once_differentiable
def _gradients(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
    grad_pooled, grad_weights = grad_outputs
    weights, values, scores, offsets, temperature = ctx.saved_tensors
    if grad_pooled is None:
        grad_pooled = values.new_zeros((offsets.shape[0] - 1, *values.shape[1:]))
    tensors = grad_pooled, grad_weights, weights, values, scores, offsets, temperature
    backward: Callable[..., tuple[Tensor, Tensor]] = (
        torch.ops.mipl.attention_pool_backward.default if _needs_dispatcher(*tensors) else _launch.backward
    )
    grad_values, grad_scores = backward(*tensors, ctx.temperature, ctx.standardize)
    return grad_values, grad_scores, None, None, None, None


class _EagerPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        output = _launch.forward(*inputs)
        _save_for_backward(ctx, inputs, output)
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        return _gradients(ctx, *grad_outputs)


_INPUTS = (
    "Tensor values, Tensor scores, Tensor offsets, "
    "Tensor? temperature_tensor, float temperature, bool standardize"
)
_TAGS = (torch.Tag.pt2_compliant_tag,)

torch.library.define("mipl::attention_pool", f"({_INPUTS}) -> (Tensor, Tensor)", tags=_TAGS)
torch.library.impl("mipl::attention_pool", "default", _launch.forward)
torch.library.register_fake("mipl::attention_pool", _launch.allocate_forward)
torch.library.register_autograd("mipl::attention_pool", _gradients, setup_context=_save_for_backward)

torch.library.define(
    "mipl::attention_pool_backward",
    f"(Tensor grad_pooled, Tensor? grad_weights, Tensor weights, {_INPUTS}) -> (Tensor, Tensor)",
    tags=_TAGS,
)
torch.library.impl("mipl::attention_pool_backward", "default", _launch.backward)
torch.library.register_fake("mipl::attention_pool_backward", _launch.allocate_backward)
