"""PROMIPL in two cycles, calibrated on withheld candidate sets. See docs/promipl-plus.md."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.model import IMAGE_SIDE, Architecture
from mipl_training._internal.datasets import draw_split
from mipl_training._internal.methods.catalogue import PromiplPlusSettings
from mipl_training._internal.methods.model import MASKED, BagState, cosine_decay, cross_entropy, normalised
from mipl_training._internal.methods.promipl import Promipl
from mipl_training._internal.steps import Noise, Step, in_chunks

_FIRST_CYCLE = 0.7  # of the epochs
_SHARPENING_START = 0.45  # of the epochs; late, so that every class has been found by then
_SHARPENING_RAMP = 0.2  # of the epochs
_RECENCY = 0.3  # the share of the latest posterior in a bag's label weights
_HIDING = 100.0  # off a score; finite, so a bag whose instances are all hidden keeps its weights
_DISTORTION = 0.15  # the most by which an entry of an image's linear map departs from the identity's
_REHEAT = 0.5  # of the learning rate, at the start of the second cycle
_GAIN = 0.5  # in the logits' scale, for each share of the bags that only the second cycle learns from
_LOG_TEMPERATURE_PRIOR = 0.5  # its standard deviation, which matters only when few withheld bags are wrong


def fit_temperature(logits: Tensor, candidates: Tensor) -> Tensor:
    """The divisor of the logits under which the candidate sets are most likely, from 1/8 to 8."""
    log_temperatures = torch.linspace(-math.log(8), math.log(8), 201, device=logits.device)
    likelihoods = torch.stack(
        [
            torch.where(candidates, (logits / temperature).log_softmax(dim=1), MASKED).logsumexp(dim=1).sum()
            for temperature in log_temperatures.exp()
        ]
    )
    return log_temperatures[
        (likelihoods - (log_temperatures / _LOG_TEMPERATURE_PRIOR) ** 2 / 2).argmax()
    ].exp()


def distort_images(pixels: Tensor, shift: int, noise: Noise) -> Tensor:
    """Each image turned, stretched and sheared a little, and moved by up to `shift` pixels along each axis.

    Its edge is repeated. The map is written out, as `affine_grid` takes longer than the sampling.
    """
    count, device = len(pixels), pixels.device
    centres = (2 * torch.arange(IMAGE_SIDE, device=device) + 1) / IMAGE_SIDE - 1
    points = torch.stack([centres.repeat(IMAGE_SIDE), centres[:, None].expand(-1, IMAGE_SIDE).flatten()])
    linear = torch.eye(2, device=device) + _DISTORTION * noise.uniform(count, 2, 2)
    grid = linear @ points + 2 * shift / IMAGE_SIDE * noise.uniform(count, 2, 1)
    return functional.grid_sample(
        pixels.view(count, 1, IMAGE_SIDE, IMAGE_SIDE),
        grid.mT[:, None],
        padding_mode="border",
        align_corners=False,
    ).flatten(1)


class PromiplPlus(Promipl):
    """Two cycles of the learning rate. The first leaves some bags' candidates out of the loss, and ends by
    fitting the logits' scale to them. The second learns from every bag, and ends by restoring that scale."""

    fitted = ("counted",)

    settings: PromiplPlusSettings
    counted: Tensor  # [training bags]: 1 for those in the loss
    calibrated_scale: Tensor

    def __init__(self, architecture: Architecture, settings: PromiplPlusSettings) -> None:
        super().__init__(architecture, settings)
        self.register_buffer("calibrated_scale", torch.zeros(()))
        self._boundary = max(1, round(_FIRST_CYCLE * settings.epochs))

    def prepare(self, bags: Bags) -> Bags:
        self.counted = torch.ones(len(bags), device=self.device)
        if self.settings.withheld:
            # One group cannot be divided, but its bags can.
            ungrouped = bags.groups is None or len(np.unique(bags.groups)) < 2
            _, withheld = draw_split(
                replace(bags, groups=None) if ungrouped else bags,
                1 - self.settings.withheld,
                self.settings.seed,
            )
            self.counted[withheld] = 0
        return super().prepare(bags)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.candidate_model.release.fill_(epoch >= self._boundary)

    def learning_rate_at(self, epoch: int) -> float:
        rate, boundary = self.settings.learning_rate, self._boundary
        if epoch < boundary:
            return cosine_decay(rate, epoch, boundary)
        return cosine_decay(_REHEAT * rate, epoch - boundary, self.settings.epochs - boundary)

    def pool(
        self, values: Tensor, embeddings: Tensor, scores: Tensor, offsets: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        if noise is not None and self.settings.instance_dropout:
            hidden = noise.uniform(len(scores), 1) < 2 * self.settings.instance_dropout - 1
            scores = scores - _HIDING * hidden
        return super().pool(values, embeddings, scores, offsets, noise)

    def loss(self, step: Step, noise: Noise) -> Tensor:
        shift = self.settings.shift
        state = self(
            distort_images(step.instances, shift, noise) if shift else step.instances, step.offsets, noise
        )
        losses = -self.bound(state, step.candidates)
        if self.settings.sharpening_weight:
            losses = losses + self.settings.sharpening_weight * self._sharpening(state, step)
        counted = self.counted[step.bags]
        return (losses * counted).sum() / counted.sum().clamp_min(1)

    def _sharpening(self, state: BagState, step: Step) -> Tensor:
        """The bound has no gradient once a bag's other classes are ruled out, however unsure it is among the
        candidates. This term pulls each view of a bag towards what its recent views agreed on."""
        step.label_weights.lerp_(self.log_posterior(state, step.candidates).detach().exp(), _RECENCY)
        ramp = ((self.elapsed - _SHARPENING_START) / _SHARPENING_RAMP).clamp(0, 1)
        return ramp * cross_entropy(state.logits, normalised(step.label_weights.square()))

    def after_epoch(self, epoch: int, bags: Bags) -> None:
        if epoch == self._boundary and self.settings.withheld:
            withheld = bags.select((self.counted == 0).cpu().numpy())
            chunks = in_chunks(withheld.instances, withheld.offsets, self.architecture, self.device)
            logits = torch.cat([self(instances, offsets).logits for _, _, instances, offsets in chunks])
            temperature = fit_temperature(logits, torch.tensor(withheld.candidates, device=self.device))
            gain = 1 + _GAIN * self.settings.withheld
            self.calibrated_scale.copy_(gain * self.output.scale() / temperature)
            self.counted.fill_(1)

    def finish(self, bags: Bags) -> None:
        if self.settings.withheld:
            self.output.rescale(self.calibrated_scale)
