"""Gated attention MIL (Ilse, Tomczak and Welling, ICML 2018), which needs one label for each bag."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mipl_ext.ops import attention_pool
from mipl_runtime import Bags
from mipl_runtime._internal.base import Floats, Indices

_WIDTH, _GATE_WIDTH = 128, 64
_EPOCHS, _BAGS_A_STEP = 50, 16


class _AttentionMil(nn.Module):
    def __init__(self, instances: Tensor, class_count: int) -> None:
        super().__init__()
        self.mean, self.deviation = instances.mean(dim=0), instances.std(dim=0).clamp_min(1e-6)
        self.encoder = nn.Sequential(nn.Linear(instances.shape[1], _WIDTH), nn.ReLU(), nn.Dropout(0.25))
        self.gates = nn.Linear(_WIDTH, 2 * _GATE_WIDTH)
        self.score = nn.Linear(_GATE_WIDTH, 1)
        self.classifier = nn.Linear(_WIDTH, class_count)

    def forward(self, bags: Bags) -> Tensor:
        embeddings = self.encoder((torch.tensor(np.asarray(bags.instances)) - self.mean) / self.deviation)
        first, second = self.gates(embeddings).chunk(2, dim=1)
        scores = self.score(first.tanh() * second.sigmoid())
        pooled = attention_pool(embeddings[:, None], scores, torch.tensor(bags.offsets), standardize=False)
        logits: Tensor = self.classifier(pooled[:, 0])
        return logits


def fit_and_predict(train: Bags, labels: Indices, test: Bags, seed: int) -> Floats:
    """The test bags' probabilities."""
    torch.manual_seed(seed)
    model = _AttentionMil(torch.tensor(np.asarray(train.instances)), len(train.class_names()))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _EPOCHS)
    for _ in range(_EPOCHS):
        for step in torch.randperm(len(train)).split(_BAGS_A_STEP):
            chosen = step.numpy()
            optimiser.zero_grad()
            loss = functional.cross_entropy(model(train.select(chosen)), torch.tensor(labels[chosen]))
            torch.autograd.backward(loss)
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        probabilities: Floats = model.eval()(test).softmax(dim=1).numpy()
    return probabilities
