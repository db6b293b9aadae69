"""What is particular to the CUDA pooling kernels. test_pooling.py also runs its arithmetic on them."""

import pytest
import torch
from torch.testing import assert_close

from mipl_ext import _cuda_loader, _launch
from mipl_ext.ops import attention_pool, check_device_offsets
from tests.cpp_ext import emulator
from tests.cpp_ext.pooling_reference import random_inputs
from tests.cpp_ext.test_pooling import assert_matches_float64, ours

on_a_gpu_both_ways = pytest.mark.parametrize(
    "device", [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "torch-cuda")], indirect=True
)


def wait(device):
    if device == "cuda":
        torch.cuda.synchronize()


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(4,), (3, 1), (136,)], ids=str)
def test_bags_around_every_cut(cuda_device, shape, standardize):
    """Long bags start on, just before and just after a slot's row, and padding covers whole slots."""
    sizes = [256, 255, 257, 1, 383, 0, 0, 384, 127, 385, 512]
    values, scores, offsets = random_inputs(sizes, shape, device=cuda_device, padding=300)
    assert_matches_float64(values, scores, offsets.int(), standardize=standardize)
    check_device_offsets()


@pytest.mark.parametrize("width", [1, 8, 128])
def test_slots_find_their_bags_among_many(cuda_device, width):
    sizes = [*[0] * 40, 300, *[1, 0, 2] * 400, 700, 260, *[0] * 33, 256, *[0] * 5]
    assert_matches_float64(*random_inputs(sizes, (width,), device=cuda_device))


def test_bags_of_two_whose_gradient_terms_nearly_cancel(cuda_device):
    assert_matches_float64(*random_inputs([2] * 100, (200,), device=cuda_device), temperature=0.5)


def test_wide_rows_take_longer_pieces(cuda_device):
    assert_matches_float64(*random_inputs([300, 700], (1024,), dtype=torch.bfloat16, device=cuda_device))


@pytest.mark.parametrize("shape", [(1024,), (2, 203)], ids=str)
def test_spreading_the_rows_of_a_few_bags_changes_no_bit(cuda_device, shape):
    """Runs of rows cross bags, empty ones and padding. Many empty bags make the same call go piece by piece."""
    values, scores, offsets = random_inputs(
        [1, 0, 2, 0, 0, 530, 3, 262], shape, device=cuda_device, padding=7
    )
    assert_matches_float64(values, scores, offsets)
    among_many = torch.cat([offsets, offsets[-1:].expand(100)])
    assert all(map(torch.equal, ours(values, scores, offsets)[1:], ours(values, scores, among_many)[1:]))


@pytest.mark.parametrize("cuda_device", ["emulated"], indirect=True)
def test_one_wide_bag_fills_the_gpu_backward(cuda_device):
    values, scores, offsets = random_inputs([2000], (1024,))
    pooled, weights = attention_pool(values, scores, offsets, return_weights=True)
    emulator.take_traffic()
    _launch.backward(pooled, None, weights, values, scores, offsets, None, 1.0, True)
    assert emulator.take_traffic().most_blocks == 2000 / 4 / 4  # four rows a warp, four warps a block


def test_misaligned_values(cuda_device):
    values, scores, offsets = random_inputs([3, 300], (16,), device=cuda_device)
    shifted = values.new_empty(values.numel() + 1)[1:].view_as(values).copy_(values)
    assert_matches_float64(shifted, scores, offsets)


def test_padding_alone(cuda_device):
    _, *by_row = ours(*random_inputs([], (8,), device=cuda_device, padding=300))
    assert [(len(result), result.any().item()) for result in by_row] == [(300, False)] * 3


@pytest.mark.parametrize("shape", [(128,), (7, 1), (2, 12)], ids=str)
def test_the_order_of_threads_changes_nothing(cuda_device, shape, monkeypatch):
    inputs = random_inputs([5, 0, 700, 33, 300], shape, device=cuda_device, padding=130)
    first = ours(*inputs)
    monkeypatch.setenv("MIPL_EMULATOR_REVERSE", "1")
    for _ in range(250 if cuda_device == "cuda" else 1):
        assert all(map(torch.equal, ours(*inputs), first))


@pytest.mark.parametrize(
    "offsets",
    [[1, 600], [0, 500, 20, 600], [0, 601], [0, -(2**62), 2**62, 3], [0, 600, 0, 600, 0, 300], [-5, 600]],
    ids=str,
)
@pytest.mark.parametrize("width", [8, 256])
def test_bad_offsets_are_clamped_and_reported(cuda_device, offsets, width):
    values, scores, good = random_inputs([600], (width,), device=cuda_device)
    offsets = torch.tensor(offsets, device=cuda_device)
    pooled, weights = attention_pool(values, scores, offsets, return_weights=True)
    wait(cuda_device)
    with pytest.raises(ValueError, match="earlier attention_pool"):
        attention_pool(values, scores, good)

    _launch.backward(pooled, None, weights, values, scores, offsets, None, 1.0, True)
    wait(cuda_device)
    with pytest.raises(ValueError, match="earlier attention_pool"):
        check_device_offsets()
    assert_matches_float64(values, scores, good)


def test_a_temperature_tensor_is_read_on_the_device(cuda_device):
    inputs = random_inputs([4, 300], (8,), device=cuda_device)
    on_device = ours(*inputs, temperature=torch.tensor(0.25, dtype=torch.float64, device=cuda_device))
    assert all(map(torch.equal, on_device, ours(*inputs, temperature=0.25)))


@pytest.mark.usefixtures("cuda_device")
@pytest.mark.parametrize("width", [1, 128, 512, 4096, 100_000])
def test_the_workspace_does_not_grow_with_the_width(width):
    assert _cuda_loader.load().pool_workspace_bytes(10**7, 3, width) <= 17 * 3 * 10**7


@on_a_gpu_both_ways
def test_host_offsets_are_checked_on_the_host(device):
    values, scores, offsets = random_inputs([3, 300], (8,), device=device)
    assert torch.equal(attention_pool(values, scores, offsets.cpu()), attention_pool(values, scores, offsets))
    with pytest.raises(ValueError, match="bag 1 ends at row 2"):
        attention_pool(values, scores, torch.tensor([0, 3, 2]))


@on_a_gpu_both_ways
def test_it_runs_on_the_callers_stream(device):
    values, scores, offsets = random_inputs([3, 300], (8,), device=device)
    expected, late = attention_pool(values, scores, offsets), torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert torch.equal(attention_pool(late.copy_(values), scores, offsets), expected)


@on_a_gpu_both_ways
def test_a_graph_replays_with_other_bags_and_temperature(device):
    def step(values, scores, offsets, temperature):
        values, scores = values.detach().requires_grad_(), scores.detach().requires_grad_()
        pooled = attention_pool(values, scores, offsets, temperature=temperature)
        return pooled.detach(), *torch.autograd.grad(pooled.square().sum(), (values, scores))

    captured = (*random_inputs([3, 4, 5], (128,), device=device, padding=988), torch.ones(1, device=device))
    step(*captured)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(*captured)
    other = (*random_inputs([900, 0, 7], (128,), device=device, padding=93, seed=1), captured[3] / 2)
    for target, source in zip(captured, other, strict=True):
        target.copy_(source)
    graph.replay()
    assert_close(results, step(*other), rtol=0, atol=0)
