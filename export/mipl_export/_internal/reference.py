"""What a backend is held to: PyTorch's results in float64, and how far PyTorch's own fp32 strays from them."""

import copy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mipl_ext._torch_pooling import pool
from mipl_runtime._internal.base import Doubles, Floats, Indices, Mask
from mipl_runtime._internal.model import Probes
from mipl_training._internal.fitting import Checkpoint
from mipl_training._internal.methods import AttentionModel
from mipl_training._internal.steps import in_chunks

_NUDGED_RUNS = 3


def probes_for(checkpoint: Checkpoint, instances: Floats, offsets: Indices, candidates: Mask) -> Probes:
    """One fp32 run may round luckily, so it is repeated with each feature nudged to a neighbouring float."""

    def in_fp32(instances: Floats) -> Floats:
        result = checkpoint.predict(instances, offsets, candidates=candidates)
        assert result.posterior is not None
        return np.hstack([result.probabilities, result.posterior])

    runs = [in_fp32(instances)]  # first, since it checks the bags
    random = np.random.default_rng(0)
    for _ in range(_NUDGED_RUNS):
        towards_zero = random.integers(2, size=instances.shape, dtype=np.bool_)
        runs.append(in_fp32(np.nextafter(instances, np.float32(0), out=instances.copy(), where=towards_zero)))

    assert isinstance(checkpoint.model, AttentionModel)
    exact = _in_float64(checkpoint.model, instances, offsets, candidates)
    rounding = np.abs(np.stack(runs) - exact).max(axis=(0, 2)).astype(np.float32)
    probabilities, posterior = (half.astype(np.float32) for half in np.hsplit(exact, 2))
    return Probes(instances, offsets, candidates, probabilities, posterior, rounding)


@torch.no_grad()
def _in_float64(trained: AttentionModel, instances: Floats, offsets: Indices, candidates: Mask) -> Doubles:
    """Each bag's probabilities and then its posterior, by the trained modules."""
    model = copy.deepcopy(trained).double().eval()
    vars(model)["pool"] = partial(_pool, model)
    parts = []
    for bags, _, rows, bounds in in_chunks(instances, offsets, model.architecture, model.device):
        state = model(rows.double(), bounds)
        flags = torch.tensor(candidates[bags], device=model.device)
        probabilities, inferred = state.logits.softmax(dim=1), model.log_posterior(state, flags).exp()
        posterior = torch.where(flags.all(dim=1, keepdim=True), probabilities, inferred)
        parts.append(torch.cat([probabilities, posterior], dim=1))
    return torch.cat(parts).cpu().numpy()


def _pool(
    model: AttentionModel, values: Tensor, embeddings: Tensor, scores: Tensor, offsets: Tensor, noise: None
) -> tuple[Tensor, Tensor]:
    """`AttentionModel.pool`, whose kernels have no float64."""
    if model.architecture.sigmoid_weights:
        scores = torch.nn.functional.logsigmoid(scores)
    return pool(values, scores, offsets, model.temperature, model.architecture.standardize)
