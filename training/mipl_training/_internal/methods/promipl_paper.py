"""PROMIPL by the recipe of its authors' program, behind the paper's tables."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mipl_runtime._internal.model import Architecture
from mipl_training._internal.methods.catalogue import PromiplPaperSettings
from mipl_training._internal.methods.model import BagState, cross_entropy, normalised
from mipl_training._internal.methods.released import AnnealedModel
from mipl_training._internal.steps import Noise, Step

_SHARPNESS = 1.5  # of the relaxed Bernoulli draw
_EDGE = 1e-6  # keeps logarithms finite where q is 0 or 1


def _sigmoid_network(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1], nn.Sigmoid())


class PromiplPaper(AnnealedModel):
    settings: PromiplPaperSettings

    def __init__(self, architecture: Architecture, settings: PromiplPaperSettings) -> None:
        super().__init__(architecture, settings)
        joined = architecture.latent_width + architecture.class_count
        self.inference = _sigmoid_network(joined, 256, 512, 256, architecture.class_count)
        self.generation = _sigmoid_network(joined, 256, 512, architecture.class_count)

    def loss(self, step: Step, noise: Noise) -> Tensor:
        state = self(step.instances, step.offsets, noise)
        weights = step.label_weights.clone()
        beliefs, rebuilt = self._infer(state, weights, noise.logistic(*weights.shape))
        inside = beliefs.clamp(_EDGE, 1 - _EDGE)
        entropy = -(inside * inside.log() + (1 - inside) * torch.log1p(-inside)).mean(dim=1)
        self.drift(step, normalised(rebuilt.clamp_min(1e-20) * step.candidates))
        return (
            cross_entropy(state.logits, beliefs.detach())
            - self.settings.entropy_weight * entropy
            + self.settings.reconstruction_weight * cross_entropy(rebuilt, weights)
        ).mean()

    def reconstruct(self, state: BagState, candidates: Tensor, label_weights: Tensor) -> Tensor:
        return self._infer(state, label_weights, torch.zeros_like(label_weights))[1]

    def _infer(self, state: BagState, label_weights: Tensor, logistic: Tensor) -> tuple[Tensor, Tensor]:
        """q, and r: the candidates as rebuilt from a relaxed draw of the label."""
        assert state.latent is not None
        beliefs = self.inference(torch.cat([state.latent, label_weights], dim=1)) * label_weights
        drawn = (_SHARPNESS * (beliefs.clamp(_EDGE, 1 - _EDGE).logit() + logistic)).sigmoid()
        return beliefs, self.generation(torch.cat([state.latent, drawn], dim=1))

    def learning_rate_at(self, epoch: int) -> float:
        """The paper anneals it on Birdsong and SIVAL only."""
        return super().learning_rate_at(epoch if self.settings.preset in ("birdsong", "sival") else 0)
