"""PROMIPL. docs/method.md gives the equations, and where they depart from the paper's."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mipl_runtime._internal.model import Architecture
from mipl_training._internal.methods.attention import AttentionModel, annealed
from mipl_training._internal.methods.catalogue import PromiplSettings
from mipl_training._internal.methods.model import MASKED, BagState
from mipl_training._internal.methods.normalisation import BatchNormalisation
from mipl_training._internal.steps import Noise, Step

_HIDDEN_WIDTH = 64
_START_VARIANCE = 0.02
_MIN_VARIANCE = 1e-6
_FULL_EPOCHS = 100
_WARM_UP = 0.3  # the share of the epochs before the logits' scale and bias, and p(s | z, y), are learned
_FEW_CLASSES = 64  # up to here, trying every class as y costs less than finding the candidates
_PART_VALUES = 1 << 22  # in the [pairs, k] logits that are held at once


class Posterior(nn.Module):
    """log q(y | z, s): log p(y | z) and a learned correction, normalised over the candidates."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.hidden = nn.Linear(architecture.latent_width + architecture.class_count, _HIDDEN_WIDTH)
        self.correction = nn.Linear(_HIDDEN_WIDTH, architecture.class_count)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def forward(self, latent: Tensor, logits: Tensor, candidates: Tensor) -> Tensor:
        joined = torch.cat([latent.detach(), candidates.to(latent.dtype)], dim=1)
        corrected = logits.detach() + self.correction(self.hidden(joined).relu())
        return torch.where(candidates, corrected, MASKED).log_softmax(dim=1)


class CandidateModel(nn.Module):
    """p(s | z, y): each class other than y joins the set by a Bernoulli draw.

    Every draw is fair until `release` is set to 1. Free from the start, the network learns to use y as a
    code for the set itself, which with many false labels pays better than the true class does.
    """

    release: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.latent = nn.Linear(architecture.latent_width, _HIDDEN_WIDTH)
        self.label = nn.Parameter(torch.randn(architecture.class_count, _HIDDEN_WIDTH) * 0.1)
        self.inclusion = nn.Linear(_HIDDEN_WIDTH, architecture.class_count)
        self.register_buffer("release", torch.zeros(()))
        nn.init.zeros_(self.inclusion.weight)
        nn.init.zeros_(self.inclusion.bias)

    def forward(self, latent: Tensor) -> Tensor:
        """The Bernoulli logits for every y at once, [B, y, class]."""
        return self._logits(self.latent(latent.detach())[:, None] + self.label)

    def log_likelihood(self, latent: Tensor, candidates: Tensor) -> Tensor:
        """log p(s | z, y), [B, y], where y is a candidate. Elsewhere q gives it no weight."""
        class_count = candidates.shape[1]
        if class_count <= _FEW_CLASSES:
            others = ~torch.eye(class_count, dtype=torch.bool, device=candidates.device)
            return _log_chance(self(latent), candidates[:, None], others)

        def of_pairs(bags: Tensor, labels: Tensor) -> Tensor:
            others = labels[:, None] != torch.arange(class_count, device=labels.device)
            return _log_chance(self._pair_logits(latent, bags, labels), candidates[bags], others)

        # The backward pass computes each part again, so memory is bounded however many candidates there are.
        parts = [checkpoint(of_pairs, *pairs, use_reentrant=False) for pairs in _candidate_pairs(candidates)]
        return parts[0].new_zeros(candidates.shape).masked_scatter(candidates, torch.cat(parts))

    def inclusion_chances(self, latent: Tensor, candidates: Tensor, posterior: Tensor) -> Tensor:
        """Each class's chance of joining the set, [B, k], where y follows `posterior` over the candidates."""
        chances = torch.zeros_like(posterior)
        for bags, labels in _candidate_pairs(candidates):
            given_label = self._pair_logits(latent, bags, labels).sigmoid().scatter(1, labels[:, None], 1.0)
            chances.index_add_(0, bags, posterior[bags, labels, None] * given_label)
        return chances

    def _pair_logits(self, latent: Tensor, bags: Tensor, labels: Tensor) -> Tensor:
        """[pairs, class]. Unlike indexing, `embedding` sums its gradients in the same order on every run."""
        of_bags = functional.embedding(bags, self.latent(latent.detach()))
        return self._logits(of_bags + functional.embedding(labels, self.label))

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.inclusion(hidden.relu())
        return self.release * logits


def _candidate_pairs(candidates: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The bag and the class of every candidate, row by row, in parts of a bounded size."""
    for pairs in candidates.nonzero().split(max(1, _PART_VALUES // candidates.shape[1])):
        yield pairs[:, 0], pairs[:, 1]


def _log_chance(logits: Tensor, members: Tensor, drawn: Tensor) -> Tensor:
    """That, of the classes `drawn`, just the `members` join the set. Classes run along the last axis."""
    signs = torch.where(members, 1.0, -1.0)
    return (functional.logsigmoid(logits * signs) * drawn).sum(dim=-1)


class Promipl(AttentionModel):
    settings: PromiplSettings
    output: BatchNormalisation

    def __init__(self, architecture: Architecture, settings: PromiplSettings) -> None:
        super().__init__(architecture, settings, BatchNormalisation)
        self.variance = nn.Linear(architecture.embedding_width, architecture.latent_width)
        self.posterior = Posterior(architecture)
        self.candidate_model = CandidateModel(architecture)
        if architecture.class_count > _FEW_CLASSES:
            self.capturable = False  # the number of candidates, and so a shape, differs between steps
        nn.init.zeros_(self.variance.weight)
        nn.init.constant_(self.variance.bias, math.log(math.expm1(_START_VARIANCE)))

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        for part in (self.output, self.candidate_model):
            part.release.fill_(epoch >= _WARM_UP * self.settings.epochs)

    def temperature_at(self, epoch: int) -> float:
        """A run of under 100 epochs passes through the same fall faster."""
        return annealed(epoch * max(1, _FULL_EPOCHS / self.settings.epochs), self.settings.min_temperature)

    def pool(
        self, values: Tensor, embeddings: Tensor, scores: Tensor, offsets: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """With `noise`, z is drawn from the bag's Gaussian prior (Eq. 5); without, it is the prior's mean."""
        if noise is None:
            return super().pool(values, embeddings, scores, offsets, noise)
        variances = functional.softplus(self.variance(embeddings)).view_as(values)
        moments, attention = super().pool(
            torch.cat([values, variances], dim=2), embeddings, scores, offsets, noise
        )
        mean, variance = moments.chunk(2, dim=2)
        deviation = variance.clamp_min(_MIN_VARIANCE).sqrt()
        return torch.addcmul(mean, deviation, noise.normal(*mean.shape)), attention

    def log_posterior(self, state: BagState, candidates: Tensor) -> Tensor:
        log_posterior: Tensor = self.posterior(state.latent, state.logits, candidates)
        return log_posterior

    def bound(self, state: BagState, candidates: Tensor) -> Tensor:
        """Eq. 10 for each bag, summed exactly over its candidates. With both weights 1 it bounds log p(s | z)."""
        assert state.latent is not None
        log_posterior = self.log_posterior(state, candidates)
        reconstruction = self.candidate_model.log_likelihood(state.latent, candidates)
        terms = state.logits.log_softmax(dim=1).sub(log_posterior, alpha=self.settings.entropy_weight)
        return (
            log_posterior.exp() * terms.add(reconstruction, alpha=self.settings.reconstruction_weight)
        ).sum(dim=1)

    def loss(self, step: Step, noise: Noise) -> Tensor:
        return -self.bound(self(step.instances, step.offsets, noise), step.candidates).mean()

    def reconstruct(self, state: BagState, candidates: Tensor, label_weights: Tensor) -> Tensor:
        """Each class's chance of being a candidate, under q."""
        assert state.latent is not None
        posterior = self.log_posterior(state, candidates).exp()
        return self.candidate_model.inclusion_chances(state.latent, candidates, posterior)

    def optimiser(self, learning_rate: Tensor) -> torch.optim.Optimizer:
        groups: list[dict[str, Any]] = [
            {"params": [matrix for matrix in self.parameters() if matrix.ndim > 1]},
            {"params": [bias for bias in self.parameters() if bias.ndim <= 1], "weight_decay": 0.0},
        ]
        decay, on_gpu = self.settings.weight_decay, learning_rate.is_cuda
        return torch.optim.AdamW(groups, learning_rate, weight_decay=decay, fused=True, capturable=on_gpu)
