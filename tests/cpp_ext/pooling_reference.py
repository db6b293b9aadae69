"""Attention pooling in plain PyTorch, one bag at a time, and random inputs for it."""

import itertools

import torch


def reference_pool(values, scores, offsets, *, temperature=1.0, standardize=True):
    """Pooled values and weights, computed in the inputs' own precision."""
    pooled, weights = [], []
    for begin, end in itertools.pairwise(offsets.tolist()):
        t = scores[begin:end]
        if standardize and end > begin:
            t = t - t.mean(0)
            t = t / (t.square().sum(0) / max(end - begin - 1, 1) + 1e-4).sqrt()
        weights.append((t / temperature).softmax(0))
        pooled.append((weights[-1][..., None] * values[begin:end]).sum(0))
    return torch.stack(pooled), torch.cat([*weights, torch.zeros_like(scores[offsets[-1] :])])


def random_inputs(sizes, shape, *, dtype=torch.float32, device="cpu", padding=0, seed=0):
    """Values [N, *shape], scores and offsets. One score in fifty is an outlier, so no softmax is flat."""
    generator = torch.Generator().manual_seed(seed)
    offsets = torch.tensor([0, *itertools.accumulate(sizes)])
    values = torch.randn(sum(sizes) + padding, *shape, generator=generator)
    scores = torch.randn(values.shape[:-1], generator=generator)
    scores += 3 * (torch.rand(scores.shape, generator=generator) < 0.02)
    return values.to(device, dtype), scores.to(device), offsets.to(device)
