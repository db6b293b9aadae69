"""DEMIPL, ELIMIPL, MIPLMA and CDL, in the form of their authors' programs. docs/methods.md has the equations."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mipl_runtime._internal.bags import Bags
from mipl_training._internal.methods.attention import AttentionModel, annealed
from mipl_training._internal.methods.catalogue import (
    AnnealedSettings,
    DemiplSettings,
    ElimiplSettings,
    MiplmaSettings,
)
from mipl_training._internal.methods.model import BagState, cross_entropy, within
from mipl_training._internal.steps import Noise, Step, bags_per_step


class ReleasedModel(AttentionModel):
    """Cross-entropy against label weights that drift towards the model's own beliefs."""

    _bags_per_step = 1

    def prepare(self, bags: Bags) -> Bags:
        self._bags_per_step = bags_per_step(len(bags), self.settings.batch_size)
        return super().prepare(bags)

    def learning_rate_at(self, epoch: int) -> float:
        """The published rates are for one bag a step, so each bag of a larger step keeps that much pull."""
        return super().learning_rate_at(epoch) * self._bags_per_step

    def loss(self, step: Step, noise: Noise) -> Tensor:
        state = self(step.instances, step.offsets, noise)
        loss = self.objective(state, step)
        self.drift(step, within(state.logits, step.candidates))
        return loss

    def objective(self, state: BagState, step: Step) -> Tensor:
        raise NotImplementedError

    def drift(self, step: Step, beliefs: Tensor) -> None:
        """w <- rho w + (1 - rho) beliefs, with rho = (T - t) / T."""
        step.label_weights.lerp_(beliefs.detach(), self.elapsed)


class AnnealedModel(ReleasedModel):
    settings: AnnealedSettings

    def temperature_at(self, epoch: int) -> float:
        return math.sqrt(self.architecture.embedding_width) * annealed(epoch, self.settings.min_temperature)


def _gap(logits: Tensor, candidates: Tensor) -> Tensor:
    """1 - (the best candidate's probability - the best other class's)."""
    probabilities = logits.softmax(dim=1)
    return 1 - (probabilities * candidates).amax(dim=1) + (probabilities * ~candidates).amax(dim=1)


class Demipl(ReleasedModel):
    settings: DemiplSettings

    def objective(self, state: BagState, step: Step) -> Tensor:
        assert state.scores is not None
        log_gates = functional.logsigmoid(state.scores[:, 0])
        real = torch.arange(len(log_gates), device=self.device) < step.offsets[-1]
        entropy = -self.ranks.sum((log_gates.exp() * log_gates * real).sum()) / len(state.logits)
        return cross_entropy(state.logits, step.label_weights).mean() + self.settings.entropy_weight * entropy


class Elimipl(ReleasedModel):
    settings: ElimiplSettings

    def temperature_at(self, epoch: int) -> float:
        return math.sqrt(self.architecture.embedding_width)

    def objective(self, state: BagState, step: Step) -> Tensor:
        probabilities = state.logits.softmax(dim=1)
        sparsity = self.settings.sparsity_weight * probabilities
        inhibition = -self.settings.inhibition_weight * torch.log1p(-probabilities)
        penalties = torch.where(step.candidates, sparsity, inhibition).sum(dim=1)
        return (cross_entropy(state.logits, step.label_weights) + penalties).mean()


class Miplma(AnnealedModel):
    settings: MiplmaSettings

    def objective(self, state: BagState, step: Step) -> Tensor:
        gap = _gap(state.logits, step.candidates)
        margin = (gap / 4) / (1 - gap / math.sqrt(8))
        return (cross_entropy(state.logits, step.label_weights) + self.settings.margin_weight * margin).mean()


class Cdl(AnnealedModel):
    """The variant MAM-CN: MIPLMA's pooling, an ordinary softmax, and the best non-candidate as the rival."""

    def objective(self, state: BagState, step: Step) -> Tensor:
        # A gradient through the factor would reward trust in any one candidate. With many false labels, the
        # model then settles on one class for every bag.
        factor = _gap(state.logits.detach(), step.candidates)
        return (factor * cross_entropy(state.logits, step.label_weights)).mean()
