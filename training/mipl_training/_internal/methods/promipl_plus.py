"""PROMIPL with distorted images and sharpened posteriors. Its other differences are in its defaults."""

from torch import Tensor

from mipl_training._internal.methods.model import BagState, cross_entropy, normalised
from mipl_training._internal.methods.promipl import Promipl
from mipl_training._internal.methods.promipl_settings import PromiplPlusSettings
from mipl_training._internal.methods.views import distort_images
from mipl_training._internal.steps import Noise, Step

_SHARPENING_START = 0.45  # of the epochs; late, so that every class has been found by then
_SHARPENING_RAMP = 0.2  # of the epochs
_RECENCY = 0.3  # the share of the latest posterior in a bag's label weights


class PromiplPlus(Promipl):
    settings: PromiplPlusSettings

    @property
    def has_two_cycles(self) -> bool:
        return True

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.candidate_model.release.fill_(epoch >= self.first_cycle)

    def view(self, step: Step, noise: Noise) -> tuple[Tensor, Tensor]:
        instances, offsets = super().view(step, noise)
        if self.settings.shift:
            instances = distort_images(instances, self.settings.shift, noise)
        return instances, offsets

    def bag_losses(self, state: BagState, step: Step) -> Tensor:
        losses = super().bag_losses(state, step)
        if self.settings.sharpening_weight:
            losses = losses + self.settings.sharpening_weight * self._sharpening(state, step)
        return losses

    def _sharpening(self, state: BagState, step: Step) -> Tensor:
        """The bound has no gradient once a bag's other classes are ruled out, however unsure it is among the
        candidates. This term pulls each view of a bag towards what its recent views agreed on."""
        step.label_weights.lerp_(self.step_posterior(state, step), _RECENCY)
        ramp = ((self.elapsed - _SHARPENING_START) / _SHARPENING_RAMP).clamp(0, 1)
        return ramp * cross_entropy(state.logits, normalised(step.label_weights.square()))
