"""A flipped bit in `model.pt` must not become another model."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mipl_runtime import InputError
from mipl_training import load_checkpoint
from tests.support import same_weights

RELEASED = Path(__file__).parents[2] / "fixtures/v1/promipl.pt"


def test_a_flipped_bit_is_refused_or_harmless(tmp_path):
    content, original, random = RELEASED.read_bytes(), load_checkpoint(RELEASED), np.random.default_rng(0)
    flips = [(place, 1 << random.integers(8)) for place in random.choice(len(content), 150)]
    flips.append((content.rindex(b"archive/data/2") - 8, 0x10))  # marks a tensor as a folder
    causes = set()
    for place, bit in flips:
        damaged = bytearray(content)
        damaged[place] ^= bit
        (tmp_path / "model.pt").write_bytes(damaged)
        try:
            loaded = load_checkpoint(tmp_path / "model.pt")
        except InputError as error:
            causes.add(str(error).partition("model.pt: ")[2])
            continue
        assert same_weights(loaded.model, original.model)
        assert (loaded.classes, loaded.model.settings) == (original.classes, original.model.settings)
    assert "is damaged: it does not match its checksums" in causes


@pytest.fixture
def without_checksums():
    torch.serialization.set_crc32_options(False)
    yield
    torch.serialization.set_crc32_options(True)


def test_a_checkpoint_saved_without_checksums_still_loads(tmp_path, without_checksums):
    original = load_checkpoint(RELEASED)
    original.save(tmp_path / "model.pt")
    assert same_weights(load_checkpoint(tmp_path / "model.pt").model, original.model)
