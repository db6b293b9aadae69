"""Our generator kernel, against torch's own draws."""

import numpy as np
import pytest
import torch

from mipl_ext import _cpu
from mipl_training._internal.steps import Noise, noise
from tests.support import CPU


@pytest.mark.parametrize("name", _cpu.instruction_sets())
def test_integers_are_torchs_draws_and_leave_its_state(name):
    assert noise._twister_is_torchs()
    ours, theirs, random = Noise(7, 0.1, CPU), torch.Generator().manual_seed(7), np.random.default_rng(0)
    _cpu.use_instruction_set(name)
    try:
        for words in (312, 0, 312, 1, 310, 1, *random.integers(0, 1000, 40).tolist()):
            expected = torch.empty(words, dtype=torch.int64).random_(-(2**63), None, generator=theirs)
            assert ours.integers(words, torch.int64).tolist() == expected.tolist()
            assert torch.equal(ours.generator.get_state(), theirs.get_state())
            count = int(random.integers(3)) * (words != 312)  # an odd one splits a pair across two twists
            assert torch.equal(ours.normal(count), torch.randn(count, generator=theirs))
            assert torch.equal(ours.uniform(count), torch.empty(count).uniform_(-1, 1, generator=theirs))
    finally:
        _cpu.use_instruction_set(_cpu.instruction_sets()[0])


def test_torch_draws_where_its_state_is_not_what_the_kernel_knows(monkeypatch):
    with pytest.raises(ValueError, match="state"):
        _cpu.draw_bits(np.zeros(16, np.uint8), np.empty(1, np.int64))
    expected = Noise(7, 0.1, CPU).host_integers(1001, np.int8)
    monkeypatch.setattr(noise, "_twister_is_torchs", lambda: False)
    assert np.array_equal(Noise(7, 0.1, CPU).host_integers(1001, np.int8), expected)
