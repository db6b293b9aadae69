"""Weights as a file of a narrow precision stores them, and int8 layers in standard operators. No data is needed.

An int8 layer is weight = levels * steps + up down. Trained weights are dominated by a few directions, and
rounding does most harm along those, so the thin product keeps them in floating point.
cpp_ext/csrc/core/linear.h has the same form and limits, and csrc/cpu/kernels/quantised.cpp the same arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from mipl_export._internal.builder import Builder
from mipl_runtime._internal.base import Floats, InputError
from mipl_runtime._internal.model import RANK, Architecture, Layer, Precision, Weights, dense_layers

Stored = dict[str, NDArray[Any]]

_TOP = 127  # the largest level of a weight, and the largest code of an input
_BLOCK = 16  # inputs, whose pairs belong in turn to two groups
_GROUP_LIMIT = np.iinfo(np.int16).max // _TOP  # of the sum of a group's levels of either sign
_GROUP_ROUNDING = 4  # the most that rounding its eight levels can add
_MOST_INPUTS = 1 << 17
_LEAST_STEP = 1e-12  # for a row that the thin product leaves nothing of
_LEAST_INPUT_STEP = 1e-20  # for a row whose inputs are all equal


def stored_weights(weights: dict[str, Floats], architecture: Architecture, precision: Precision) -> Stored:
    """In int8, the layers that are still computed in fp32 are stored narrow too, or they would fill half the file."""
    stored: Stored = dict(weights)
    if precision == "fp32":
        return stored
    halved = [Weights.convolution(index) for index in range(len(architecture.channels))]
    if precision == "fp16":
        halved += [layer for layers in dense_layers(architecture) for layer in layers]
    else:
        halved += [Weights.CLASSIFIER, Weights.POSTERIOR_OUTPUT]
        stored |= _rounded(Weights.POSTERIOR_HIDDEN, stored.pop(Weights.POSTERIOR_HIDDEN.weight))
        for layers in dense_layers(architecture):
            stored |= quantise({layer: stored.pop(layer.weight) for layer in layers})
    return stored | {layer.weight: _in_float16(weights[layer.weight], layer) for layer in halved}


def quantise(weights: dict[Layer, Floats]) -> Stored:
    """Layers that take the same input. They share the first one's `down`, so that it is projected only once."""
    stacked = np.concatenate(list(weights.values()), dtype=np.float64)
    if stacked.shape[1] > _MOST_INPUTS:
        raise InputError(f"int8 takes at most {_MOST_INPUTS:,} features: try --precision fp32")
    down = _leading_directions(stacked)
    fit = np.linalg.pinv(down.astype(np.float64))  # x @ fit are the factors that bring `down` nearest to x

    stored: Stored = {next(iter(weights)).down: down}
    for layer, weight in weights.items():
        rest = weight - weight @ fit @ down
        steps = _finest_steps(rest)[:, None]
        levels = np.rint(rest / steps).astype(np.int8)
        up = (weight - levels * steps) @ fit  # fitted last, so that it takes up what it can of the rounding
        stored |= {layer.levels: levels, layer.steps: steps[:, 0], layer.up: _in_float16(up, layer)}
    return stored


def _rounded(layer: Layer, weight: Floats) -> Stored:
    """weight = levels * steps, for a layer that is only stored in int8."""
    steps = (np.abs(weight).max(axis=1) / _TOP).clip(min=_LEAST_STEP)
    return {layer.levels: np.rint(weight / steps[:, None]).astype(np.int8), layer.steps: steps}


def _leading_directions(weight: NDArray[np.float64]) -> NDArray[np.int8]:
    """The first right singular vectors as whole numbers, and rows of zeros if there are too few."""
    directions = np.linalg.svd(weight, full_matrices=False).Vh[:RANK]
    down = np.zeros((RANK, weight.shape[1]), np.int8)
    down[: len(directions)] = np.rint(_TOP * directions / np.abs(directions).max(axis=1, keepdims=True))
    return down


def _finest_steps(weight: NDArray[np.float64]) -> Floats:
    """For each output, the step at which no level and no group of levels passes its limit."""
    padded = np.pad(weight, [(0, 0), (0, -weight.shape[1] % _BLOCK)])
    blocks = padded.reshape(len(weight), -1, _BLOCK // 4, 2, 2)  # output, block, turn, group, pair
    group_sums = [np.maximum(signed, 0).sum(axis=(2, 4)) for signed in (blocks, -blocks)]
    for_groups = np.max(group_sums, axis=(0, 2, 3)) / (_GROUP_LIMIT - _GROUP_ROUNDING)
    for_levels = np.abs(weight).max(axis=1) / _TOP
    steps: Floats = np.maximum(for_groups, for_levels).clip(min=_LEAST_STEP).astype(np.float32)
    return steps


def _in_float16(array: NDArray[Any], layer: Layer) -> NDArray[np.float16]:
    if np.abs(array).max() > np.finfo(np.float16).max:
        raise InputError(f"the weights of {layer.name} are too large for float16: try --precision fp32")
    return array.astype(np.float16)


def quantised_layers(node: Builder, inputs: str, layers: Sequence[Layer]) -> list[str]:
    """The outputs of layers that were quantised together.

    Each row is coded from its own range. ONNX's DynamicQuantizeLinear has one range for the whole call, so a
    bag's result would depend on its neighbours. Codes of 7 bits cannot saturate any runtime's AVX2 products.
    """
    along_row = node.integers(1)
    low = node("ReduceMin", inputs, along_row)
    exact_step = node("Div", node("Sub", node("ReduceMax", inputs, along_row), low), node.constant(_TOP))
    step = node("Max", exact_step, node.constant(_LEAST_INPUT_STEP))
    in_steps = node("Mul", node("Sub", inputs, low), node("Div", node.constant(1), step))
    codes = node("Cast", node("Round", in_steps), to=TensorProto.UINT8)
    projections = node("Gemm", inputs, node.weight(layers[0].down), transB=1)

    outputs = []
    for layer in layers:
        sums = node(
            "Cast", node("MatMulInteger", codes, node("Transpose", layer.levels)), to=TensorProto.FLOAT
        )
        level_sums = node("ReduceSum", node.weight(layer.levels), along_row, keepdims=0)
        in_levels = node("Add", node("Mul", sums, step), node("Mul", low, level_sums))
        thin = node("Gemm", projections, node.weight(layer.up), layer.bias, transB=1)
        outputs.append(node("Add", node("Mul", in_levels, layer.steps), thin))
    return outputs
