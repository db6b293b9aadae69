"""PROMIPL's networks. docs/method.md gives the equations, and where they depart from the paper's."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mipl_ext.ops import attention_pool
from mipl_runtime.architecture import Architecture
from mipl_training.encoder import InstanceEncoder
from mipl_training.noise import Noise
from mipl_training.normalisation import LogitNormalisation

_HIDDEN_WIDTH = 64
_START_VARIANCE = 0.02
_MIN_VARIANCE = 1e-6
_MASKED = -1e9  # finite, since with -inf the entropy would be 0 * inf


class BagState(NamedTuple):
    latent: Tensor  # z, [B, latent_width]
    logits: Tensor  # of p(y | z), [B, k]
    attention: Tensor  # [N, H]


class GatedAttention(nn.Module):
    """e = w . (tanh(V h) * sigmoid(U h)), Eq. 2: [N, l] to [N, H]."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.tanh = nn.Linear(architecture.embedding_width, architecture.attention_width)
        self.sigmoid = nn.Linear(architecture.embedding_width, architecture.attention_width)
        self.score = nn.Linear(architecture.attention_width, architecture.head_count, bias=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        scores: Tensor = self.score(self.tanh(embeddings).tanh() * self.sigmoid(embeddings).sigmoid())
        return scores


class Posterior(nn.Module):
    """log q(y | z, s): log p(y | z) and a learned correction, normalised over the candidates."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.hidden = nn.Linear(architecture.latent_width + architecture.class_count, _HIDDEN_WIDTH)
        self.correction = nn.Linear(_HIDDEN_WIDTH, architecture.class_count)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def forward(self, latent: Tensor, logits: Tensor, candidates: Tensor) -> Tensor:
        evidence = torch.cat([latent.detach(), candidates.to(latent.dtype)], dim=1)
        corrected = logits.detach() + self.correction(self.hidden(evidence).relu())
        return torch.where(candidates, corrected, _MASKED).log_softmax(dim=1)


class CandidateModel(nn.Module):
    """log p(s | z, y) for every y at once, [B, k]: each other class joins the set by a Bernoulli draw."""

    others: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.latent = nn.Linear(architecture.latent_width, _HIDDEN_WIDTH)
        self.label = nn.Parameter(torch.randn(architecture.class_count, _HIDDEN_WIDTH) * 0.1)
        self.inclusion = nn.Linear(_HIDDEN_WIDTH, architecture.class_count)
        self.register_buffer("others", 1 - torch.eye(architecture.class_count))

    def forward(self, latent: Tensor, candidates: Tensor) -> Tensor:
        """Meaningful where y is a candidate; elsewhere the probability is zero, and q gives it no weight."""
        logits = self.inclusion((self.latent(latent.detach())[:, None] + self.label).relu())  # [B, y, class]
        signs = torch.where(candidates, 1.0, -1.0)[:, None]
        return (functional.logsigmoid(logits * signs) * self.others).sum(dim=2)


class Promipl(nn.Module):
    temperature: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = InstanceEncoder(architecture)
        self.attention = GatedAttention(architecture)
        self.variance = nn.Linear(architecture.embedding_width, architecture.latent_width)
        self.classifier = nn.Linear(architecture.embedding_width, architecture.class_count, bias=False)
        self.normalisation = LogitNormalisation(architecture.class_count)
        self.posterior = Posterior(architecture)
        self.candidate_model = CandidateModel(architecture)
        self.register_buffer("temperature", torch.ones(()))
        nn.init.zeros_(self.variance.weight)
        nn.init.constant_(self.variance.bias, math.log(math.expm1(_START_VARIANCE)))

    def forward(self, instances: Tensor, offsets: Tensor, noise: Noise | None = None) -> BagState:
        """With `noise`, z is drawn from the bag's Gaussian prior (Eq. 5); without, it is the prior's mean."""
        architecture = self.architecture
        shared = architecture.heads == "shared"
        embeddings = self.encoder(instances, noise)
        by_head = (architecture.head_count, -1)
        values = (embeddings if shared else self.classifier(embeddings)).unflatten(1, by_head)
        if noise is not None:
            values = torch.cat(
                [values, functional.softplus(self.variance(embeddings)).unflatten(1, by_head)], 2
            )
        pooled, attention = attention_pool(
            values,
            self.attention(embeddings),
            offsets,
            temperature=self.temperature,
            standardize=architecture.standardize,
            return_weights=True,
        )
        if noise is not None:
            mean, variance = pooled.chunk(2, dim=2)
            pooled = noise.sample(mean, variance.clamp_min(_MIN_VARIANCE))
        latent = pooled.flatten(1)
        logits = self.normalisation(self.classifier(latent) if shared else latent)
        return BagState(latent if shared else logits, logits, attention)

    def bound(
        self, state: BagState, candidates: Tensor, entropy_weight: float, reconstruction_weight: float
    ) -> Tensor:
        """Eq. 10 for each bag, summed exactly over its candidates. With both weights 1 it bounds log p(s | z)."""
        log_posterior: Tensor = self.posterior(state.latent, state.logits, candidates)
        terms = state.logits.log_softmax(dim=1).sub(log_posterior, alpha=entropy_weight)
        terms = terms.add(self.candidate_model(state.latent, candidates), alpha=reconstruction_weight)
        return (log_posterior.exp() * terms).sum(dim=1)
