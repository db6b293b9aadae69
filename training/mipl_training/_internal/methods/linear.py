"""PRODEN, RC, LWS and CAVL on a linear model. They differ in how they move the label weights."""

import torch
from torch import Tensor, nn

from mipl_runtime._internal.model import Architecture
from mipl_training._internal.methods.catalogue import LinearSettings, LwsSettings
from mipl_training._internal.methods.model import cross_entropy, within
from mipl_training._internal.methods.reduced import ReducedModel
from mipl_training._internal.steps import Noise, Step

_HALVING_EPOCHS = 50


class LinearModel(ReducedModel):
    settings: LinearSettings

    def __init__(self, architecture: Architecture, settings: LinearSettings) -> None:
        super().__init__(architecture, settings)
        self.classifier = nn.Linear(self.vector_width, architecture.class_count)

    def classify(self, vectors: Tensor) -> Tensor:
        logits: Tensor = self.classifier(vectors)
        return logits

    def loss(self, step: Step, noise: Noise) -> Tensor:
        return cross_entropy(self.classify(step.instances), step.label_weights).mean()

    def learning_rate_at(self, epoch: int) -> float:
        return self.settings.learning_rate


class Proden(LinearModel):
    def loss(self, step: Step, noise: Noise) -> Tensor:
        logits = self.classify(step.instances)
        loss = cross_entropy(logits, step.label_weights).mean()
        step.label_weights.copy_(within(logits, step.candidates))
        return loss

    def optimiser(self, learning_rate: Tensor) -> torch.optim.Optimizer:
        decay = self.settings.weight_decay
        return torch.optim.SGD(self.parameters(), learning_rate, momentum=0.9, weight_decay=decay, fused=True)


class Lws(Proden):
    """Its label weights cover the other classes too, and sum to one on each side."""

    settings: LwsSettings

    def loss(self, step: Step, noise: Noise) -> Tensor:
        logits = self.classify(step.instances)
        costs = torch.where(
            step.candidates, (-logits).sigmoid(), self.settings.inhibition_weight * logits.sigmoid()
        )
        return (step.label_weights * costs).sum(dim=1).mean()

    def after_step(self, step: Step) -> None:
        logits = self.classify(step.instances)
        step.label_weights.copy_(within(logits, step.candidates) + within(logits, ~step.candidates))

    def learning_rate_at(self, epoch: int) -> float:
        return self.settings.learning_rate * 0.5 ** (epoch // _HALVING_EPOCHS)


class Rc(LinearModel):
    def after_step(self, step: Step) -> None:
        step.label_weights.copy_(within(self.classify(step.instances), step.candidates))

    def optimiser(self, learning_rate: Tensor) -> torch.optim.Optimizer:
        decay, on_gpu = self.settings.weight_decay, learning_rate.is_cuda
        return torch.optim.Adam(
            self.parameters(), learning_rate, weight_decay=decay, fused=True, capturable=on_gpu
        )


class Cavl(Rc):
    def after_step(self, step: Step) -> None:
        logits = self.classify(step.instances)
        activations = torch.where(step.candidates, logits * (1 - logits).abs(), -torch.inf)
        step.label_weights.zero_().scatter_(1, activations.argmax(dim=1, keepdim=True), 1.0)
