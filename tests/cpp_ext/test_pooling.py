"""The arithmetic of attention_pool, on every device and instruction set."""

import math
from functools import partial
from itertools import pairwise

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from mipl_ext.ops import attention_pool
from tests.cpp_ext.pooling_reference import random_inputs, reference_pool

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# Around every vector width and block size, with empty bags first, inside and last.
SIZES = [0, 1, 2, 3, 4, 5, 8, 9, 0, 0, 15, 16, 17, 33, 76, 513, 1024, 1025, 1, 2500, 0]


def both_passes(pool, values, scores, offsets, **options):
    """Pooled, weights, grad_values and grad_scores. A bag gets equal upstream gradients anywhere."""
    values, scores = values.detach().requires_grad_(), scores.detach().requires_grad_()
    pooled, weights = pool(values, scores, offsets, **options)
    # Multiples of 1/8, which every type holds exactly.
    columns = torch.arange(math.prod(pooled.shape[1:])).reshape(pooled.shape[1:])
    by_size = offsets.diff().cpu().reshape(-1, *[1] * columns.ndim)
    grad_pooled = ((columns * 7 + by_size * 3) % 17 - 8) / 8
    grad_weights = (scores.detach() * 8).floor().nan_to_num().remainder(5) / 8
    gradients = torch.autograd.grad(
        (pooled, weights), (values, scores), (grad_pooled.to(pooled), grad_weights)
    )
    return pooled.detach(), weights.detach(), *gradients


def ours(*inputs, **options):
    return both_passes(attention_pool, *inputs, return_weights=True, **options)


def assert_matches_float64(values, scores, offsets, **options):
    actual = ours(values, scores, offsets, **options)
    expected = both_passes(
        reference_pool, values.cpu().double(), scores.cpu().double(), offsets.cpu(), **options
    )
    assert [result.dtype for result in actual] == [values.dtype, torch.float32] * 2
    # Standardising near-equal scores magnifies rounding, so plain float32's own error sets the bar.
    plain = both_passes(reference_pool, values.cpu().float(), scores.cpu(), offsets.cpu(), **options)
    for result, exact, baseline in zip(actual, expected, plain, strict=True):
        allowed = 3 * (baseline - exact).abs().max().item() if exact.numel() else 0
        rounding = torch.finfo(result.dtype).eps
        assert_close(result.cpu().double(), exact, rtol=max(rounding, 1e-5), atol=1e-5 + allowed)


def test_hand_computed_softmax(kernel_device):
    values = torch.tensor([[4.0, 0], [0, 8], [5, 6], [9, 9]], device=kernel_device)
    scores = torch.tensor([0, 2 * math.log(3), 7, 1], device=kernel_device)
    offsets = torch.tensor([0, 2, 2, 3], device=kernel_device)
    pooled, weights = attention_pool(
        values, scores, offsets, temperature=2, standardize=False, return_weights=True
    )
    assert_close(weights.cpu(), torch.tensor([0.25, 0.75, 1, 0]))
    assert_close(pooled.cpu(), torch.tensor([[1.0, 6], [0, 0], [5, 6]]))


def test_hand_computed_standardisation(kernel_device):
    # Variance and floor, 1e-4 each, give t = (-1, 0, 1) / sqrt(2); the temperature makes it 1 : 2 : 4.
    scores = torch.tensor([[-0.01, 5], [0, 5], [0.01, 5]], device=kernel_device)
    values = torch.tensor([[[7.0], [3]], [[14], [6]], [[-7], [9]]], device=kernel_device)
    offsets = torch.tensor([0, 3], device=kernel_device)
    temperature = 1 / (math.sqrt(2) * math.log(2))
    pooled, weights = attention_pool(values, scores, offsets, temperature=temperature, return_weights=True)
    assert_close(weights.cpu(), torch.tensor([[1 / 7, 1 / 3], [2 / 7, 1 / 3], [4 / 7, 1 / 3]]))
    assert_close(pooled.cpu(), torch.tensor([[[1.0], [6]]]))


def test_hand_computed_gradients(kernel_device):
    values = torch.tensor([[4.0], [8]], device=kernel_device, requires_grad=True)
    scores = torch.tensor([0, math.log(3)], device=kernel_device, requires_grad=True)
    attention_pool(values, scores, torch.tensor([0, 2], device=kernel_device), standardize=False).backward()
    assert_close(values.grad.cpu(), torch.tensor([[0.25], [0.75]]))
    assert_close(scores.grad.cpu(), torch.tensor([0.25 * (4 - 7), 0.75 * (8 - 7)]))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *(
            (shape, torch.float32)
            for shape in [(1,), (7,), (128,), (203,), (1, 32), (7, 1), (25, 1), (3, 20)]
        ),
        # The two narrow types share all but their conversions, so each takes half of the shapes.
        *((shape, torch.float16) for shape in [(1,), (128,), (7, 1), (3, 20)]),
        *((shape, torch.bfloat16) for shape in [(7,), (203,), (1, 32), (25, 1)]),
    ],
    ids=str,
)
def test_values_and_gradients_match_float64(kernel_device, dtype, shape):
    inputs = random_inputs(SIZES, shape, dtype=dtype, device=kernel_device, padding=3)
    assert_matches_float64(*inputs, temperature=0.5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sizes=st.lists(st.integers(0, 40), min_size=1, max_size=8),
    shape=st.tuples(st.integers(1, 300)) | st.tuples(st.integers(1, 35), st.integers(1, 20)),
    dtype=st.sampled_from(DTYPES),
    index_type=st.sampled_from([torch.int32, torch.int64]),
    padding=st.integers(0, 3),
    temperature=st.floats(0.2, 5),
    standardize=st.booleans(),
)
def test_any_shape_matches_float64(
    kernel_device, sizes, shape, dtype, index_type, padding, temperature, standardize
):
    values, scores, offsets = random_inputs(sizes, shape, dtype=dtype, device=kernel_device, padding=padding)
    assert_matches_float64(
        values, scores, offsets.to(index_type), temperature=temperature, standardize=standardize
    )


@pytest.mark.parametrize("shape", [(2,), (2, 1)], ids=str)
def test_a_bag_of_a_million_stays_accurate_among_tiny_ones(kernel_device, shape):
    values, scores, offsets = random_inputs([1, 1_000_000, 3], shape, device=kernel_device)
    # A large common part is what a running float32 sum loses.
    values, scores = values + 100, scores + 100
    pooled, weights, _, grad_scores = ours(values, scores, offsets)
    exact = both_passes(reference_pool, values.double(), scores.double(), offsets)
    assert_close(pooled.double(), exact[0], rtol=1e-6, atol=0)
    assert_close(weights.double(), exact[1], rtol=1e-5, atol=0)
    large = slice(1, -3)
    assert_close(
        grad_scores[large].double(), exact[3][large], rtol=0, atol=1e-4 * exact[3][large].abs().max()
    )


def test_near_equal_scores_far_from_zero_keep_their_differences(kernel_device):
    values, scores, offsets = random_inputs([2, 3, 5, 40], (4,), device=kernel_device)
    scores = 50 + scores * 1e-3
    _, weights = attention_pool(values, scores, offsets, temperature=0.5, return_weights=True)
    _, exact = reference_pool(values.double(), scores.double(), offsets, temperature=0.5)
    assert_close(weights.double(), exact, rtol=0, atol=1e-6)


def test_extreme_scores_do_not_overflow(kernel_device):
    values = torch.tensor([[1.0], [2], [3], [4]], device=kernel_device)
    scores = torch.tensor([-1e30, 1e30, -math.inf, -1e4], device=kernel_device)
    offsets = torch.tensor([0, 2, 4], device=kernel_device)
    assert attention_pool(values, scores, offsets, standardize=False).tolist() == [[2], [4]]


@pytest.mark.parametrize("shape", [(4,), (3, 1)], ids=str)
@pytest.mark.parametrize("size", [1e14, 1e18, 1e20, 1e30, 3e38])
def test_scores_of_any_finite_size_are_standardised(kernel_device, shape, size):
    """Their squares, sums or differences overflow float32. One head and some rows of long bags stay small."""
    values, ordinary, offsets = random_inputs([2, 5, 40, 1, 700, 700, 300], shape, device=kernel_device)
    scores = ordinary.tanh() * size
    scores[48:400], scores[1200:1448], scores[1448:] = ordinary[48:400], ordinary[1200:1448], size
    if scores.ndim == 2:
        scores[:, 1] = ordinary[:, 1]

    def weights_and_gradient(pool, values, scores):
        pooled, weights = pool(values, scores.requires_grad_(), offsets, temperature=0.5)
        return weights.detach().double(), torch.autograd.grad(pooled.sum(), scores)[0].double()

    weights, gradient = weights_and_gradient(partial(attention_pool, return_weights=True), values, scores)
    exact_weights, exact = weights_and_gradient(reference_pool, values.double(), scores.detach().double())
    assert_close(weights, exact_weights, rtol=2e-5, atol=1e-9)
    for begin, end in pairwise(offsets.tolist()[1:]):  # Two scores that far apart have a gradient of 0.
        allowed = 1e-4 * exact[begin:end].abs().amax(0) + 1e-37
        assert ((gradient - exact)[begin:end].abs() <= allowed).all()


@pytest.mark.parametrize(
    ("scores", "temperature", "standardize"),
    [([-3e38, 3e38, 0], 3e38, False), ([-3e38, 3e38, 0], 5, True), ([-1e20, 1e20, 0], 1e-36, True)],
)
def test_extreme_scores_at_extreme_temperatures(kernel_device, scores, temperature, standardize):
    scores, offsets = torch.tensor(scores, device=kernel_device), torch.tensor([0, 3], device=kernel_device)
    values, options = (
        torch.eye(3, device=kernel_device),
        {"temperature": temperature, "standardize": standardize},
    )
    exact, _ = reference_pool(values.double(), scores.double(), offsets, **options)
    assert_close(attention_pool(values, scores, offsets, **options), exact.float())


@pytest.mark.parametrize("score", [math.inf, -math.inf])
def test_an_infinite_score_cannot_be_standardised(kernel_device, score):
    values, scores, offsets = random_inputs([3, 600, 4], (2,), device=kernel_device)
    scores[1] = scores[500] = score
    assert attention_pool(values, scores, offsets)[:, 0].isnan().tolist() == [True, True, False]


@pytest.mark.parametrize("standardize", [True, False])
def test_nan_stays_in_its_bag_and_padding_is_not_read(kernel_device, standardize):
    values, scores, offsets = random_inputs([3, 4, 5, 20], (9,), device=kernel_device, padding=2)
    scores[4] = values[8, 0] = values[32:] = scores[32:] = math.nan
    pooled, weights, grad_values, grad_scores = ours(values, scores, offsets, standardize=standardize)
    assert pooled.isnan().sum(1).tolist() == [0, 9, 1, 0]
    for result in (weights, grad_values, grad_scores):
        assert not result[32:].any()
        assert result[:3].isfinite().all()
        assert result[12:].isfinite().all()


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_half_types_round_as_torch_does(kernel_device, dtype):
    """Every bit pattern is pooled with itself, then with its successor, which makes an exact tie."""
    patterns = torch.arange(-(2**15), 2**15, device=kernel_device).to(torch.int16).view(dtype)
    # Halving bfloat16's smallest numbers is left out: devices may flush float32's subnormals.
    patterns = patterns[~((patterns.float().abs() < 1e-30) & (patterns != 0))]
    offsets = torch.tensor([0, 2], device=kernel_device)
    for partner in (patterns, patterns.roll(1)):
        pooled = attention_pool(
            torch.stack([patterns, partner]), torch.zeros(2, device=kernel_device), offsets
        )
        expected = (patterns.float() / 2 + partner.float() / 2).to(dtype)
        assert_close(pooled[0], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(128,), (7, 1), (2, 33)], ids=str)
def test_a_bag_does_not_depend_on_its_neighbours(kernel_device, shape):
    values, scores, offsets = random_inputs(SIZES, shape, device=kernel_device)
    pooled, *by_row = ours(values, scores, offsets)
    for bag, size in enumerate(SIZES):
        rows = slice(offsets[bag], offsets[bag + 1])
        alone, *alone_by_row = ours(values[rows].clone(), scores[rows].clone(), offsets.new_tensor([0, size]))
        assert torch.equal(alone[0], pooled[bag])
        assert all(torch.equal(part, whole[rows]) for part, whole in zip(alone_by_row, by_row, strict=True))


def test_results_repeat_whatever_the_thread_count(device):
    inputs = random_inputs([*SIZES, *[4] * 1500, 9000], (96,), device=device)
    first, threads = ours(*inputs), torch.get_num_threads()
    try:
        for count in [1, 2, 3, 7] * 3:
            torch.set_num_threads(count)
            assert all(map(torch.equal, ours(*inputs), first))
    finally:
        torch.set_num_threads(threads)
