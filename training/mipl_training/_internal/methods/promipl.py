"""PROMIPL. docs/method.md gives the equations, and where they depart from the paper's."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.model import Architecture
from mipl_runtime._internal.scores import fit_temperature
from mipl_training._internal.methods.attention import AttentionModel, annealed
from mipl_training._internal.methods.calibration import (
    LEAST_ERROR,
    Validation,
    draw_validation_bags,
    second_cycle_gain,
    suspect_share,
    validate,
)
from mipl_training._internal.methods.candidate_model import FEW_CLASSES, CandidateModel
from mipl_training._internal.methods.model import MASKED, BagState, adamw, cosine_decay
from mipl_training._internal.methods.normalisation import BatchNormalisation
from mipl_training._internal.methods.probe import main_deviation, scaled_sample, telling_instances
from mipl_training._internal.methods.promipl_settings import PromiplSettings
from mipl_training._internal.methods.reader_fit import check_readings
from mipl_training._internal.methods.reader_training import ReaderTraining
from mipl_training._internal.methods.views import drop_instances, shift_bags
from mipl_training._internal.steps import Noise, Step, in_chunks

_HIDDEN_WIDTH = 64
_START_VARIANCE = 0.02
_MIN_VARIANCE = 1e-6
_FULL_EPOCHS = 100
_WARM_UP = 0.3  # the share of the epochs before the logits' scale and bias, and p(s | z, y), are learned
_WEIGHTING_RAMP = 0.3  # of the epochs, after the warm-up
_NOISY_TEMPERATURE = 0.5  # a network that learned on noisy features is too unsure of clean ones
_SPREAD_BAGS = 128
_SUSPECT_BAGS = 512
_FIRST_CYCLE = 0.7  # of the epochs
_REHEAT = 0.5  # of the learning rate, at the start of the second cycle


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


class Promipl(AttentionModel):
    """With `withheld`, training has two cycles of the learning rate. The first leaves some bags out of the
    loss, and ends by fitting the logits' scale to them. The second learns from all, then restores that scale."""

    fitted: tuple[str, ...] = ("counted", "validated")

    settings: PromiplSettings
    output: BatchNormalisation
    counted: Tensor  # [training bags]: 1 for those in the loss
    validated: Tensor  # the fields of `Validation` once the first cycle has ended, and empty until then
    calibrated_scale: Tensor
    reader_confusions: Tensor  # with `readers` only; as `ReaderModel.confusions`

    def __init__(self, architecture: Architecture, settings: PromiplSettings) -> None:
        super().__init__(architecture, settings, BatchNormalisation)
        self.output.when = settings.standardize_logits
        self.variance = nn.Linear(architecture.embedding_width, architecture.latent_width)
        self.posterior = Posterior(architecture)
        self.candidate_model = CandidateModel(architecture, settings.fairness_weight)
        self.register_buffer("calibrated_scale", torch.zeros(()))
        self.shifts: Tensor | None = None
        self.readers: ReaderTraining | None = None
        if settings.readers:
            self.fitted = (*self.fitted, "reader_confusions")
            self.register_buffer("reader_confusions", torch.zeros(0))
        if architecture.class_count > FEW_CLASSES:
            self.capturable = False  # the number of candidates, and so a shape, differs between steps
        nn.init.zeros_(self.variance.weight)
        nn.init.constant_(self.variance.bias, math.log(math.expm1(_START_VARIANCE)))

    @property
    def first_cycle(self) -> int:
        """Its number of epochs."""
        return max(1, round(_FIRST_CYCLE * self.settings.epochs))

    @property
    def has_two_cycles(self) -> bool:
        return self.settings.withheld > 0

    def prepare(self, bags: Bags) -> Bags:
        self.counted = torch.ones(len(bags), device=self.device)
        if self.settings.withheld:
            self.counted[draw_validation_bags(bags, self.settings.withheld, self.settings.seed)] = 0
        if self.settings.readers:
            self.readers = ReaderTraining(
                check_readings(bags.readings), len(bags), self.device, ordinal=self.settings.ordinal
            )
            self.reader_confusions = self.readers.first_confusions().to(self.device)
            self.readers.believe(self.reader_confusions)
        super().prepare(bags)
        settings, scale = self.settings, self.encoder.scaling.scale.cpu().numpy()
        if settings.feature_noise or settings.bag_noise:
            sample = scaled_sample(bags, scale)
            self.encoder.noise_deviation = settings.feature_noise * main_deviation(sample)
            if settings.bag_noise:  # sources differ along much the same directions as instances do
                shifts = settings.bag_noise * np.concatenate([sample, -sample]) / scale
                self.shifts = torch.tensor(shifts, device=self.device)
        if settings.samples_bags:
            learners = np.flatnonzero(self.counted.cpu().numpy())
            targets = self.support(bags).exp().cpu().numpy()
            steps = math.ceil(settings.epochs * len(bags) / settings.batch_size / 2)
            self.kept_instances = telling_instances(
                bags, scale, targets, learners, settings.kept_instances, steps, settings.seed
            )
        return bags

    def load_weights(self, weights: dict[str, Any], *, assign: bool = False) -> None:
        super().load_weights({"validated": torch.zeros(0)} | weights, assign=assign)  # older files lack it
        if self.readers:
            self.readers.believe(self.reader_confusions)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        warm = epoch >= _WARM_UP * self.settings.epochs
        self.output.release.fill_(warm or self.settings.standardize_logits == "never")
        self.candidate_model.release.fill_(warm)

    def temperature_at(self, epoch: int) -> float:
        """A run of under 100 epochs passes through the same fall faster."""
        if not self.settings.annealing:
            return self.settings.min_temperature
        return annealed(epoch * max(1, _FULL_EPOCHS / self.settings.epochs), self.settings.min_temperature)

    def learning_rate_at(self, epoch: int) -> float:
        if not self.has_two_cycles:
            return super().learning_rate_at(epoch)
        rate, boundary = self.settings.learning_rate, self.first_cycle
        if epoch < boundary:
            return cosine_decay(rate, epoch, boundary)
        return cosine_decay(_REHEAT * rate, epoch - boundary, self.settings.epochs - boundary)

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
        """`FusedStep` computes the same in C++, so a change here needs one there."""
        log_weights = None if step.log_weights is None else step.log_weights * self.weighting()
        losses = self.bag_losses(self(*self.view(step, noise), noise, log_weights), step)
        if not self.settings.withheld:
            return losses.mean()
        counted = self.counted[step.bags]
        return (losses * counted).sum() / counted.sum().clamp_min(1)

    def weighting(self) -> Tensor:
        """The factor of a step's log weights. At first it is 0, so the kept instances count in full, which makes
        a small lesion a large part of its sample."""
        return ((self.elapsed - _WARM_UP) / _WEIGHTING_RAMP).clamp(0, 1)

    def view(self, step: Step, noise: Noise) -> tuple[Tensor, Tensor]:
        """The instances and the offsets of the step's bags, as the model sees them this time."""
        instances, offsets = step.instances, step.offsets
        if self.settings.instance_dropout and step.log_weights is None:  # with weights it is a sample already
            instances, offsets = drop_instances(instances, offsets, 1 - self.settings.instance_dropout, noise)
        if step.read:
            instances = step.read(instances)
        if self.shifts is not None:
            instances = shift_bags(instances, offsets, self.shifts, noise)
        return instances, offsets

    def bag_losses(self, state: BagState, step: Step) -> Tensor:
        if self.readers is None:
            return -self.bound(state, step.candidates) * self._chance_of_holding(state, step.candidates)
        # The readings alone move the classifier. The bound still teaches q, for bags that come with only candidates.
        bound = self.bound(state._replace(logits=state.logits.detach()), step.candidates)
        return self.readers.bag_losses(state.logits, step.bags) - (bound - bound.detach())

    def _chance_of_holding(self, state: BagState, candidates: Tensor) -> Tensor | float:
        """That a bag's candidates hold its class, if `wrong_labels` of the sets are random. As the weight of the
        bag's loss it gives that model's gradient, so a label that defies all the others is not learned by heart."""
        share = self.settings.wrong_labels
        if not share:
            return 1.0
        held = (state.logits.detach().softmax(dim=1) * candidates).sum(dim=1)
        return held / held.add(candidates.sum(dim=1), alpha=share / (1 - share) / candidates.shape[1])

    def step_posterior(self, state: BagState, step: Step) -> Tensor:
        """[B, k], given all that training knows of these bags' labels. No gradient passes."""
        if self.readers is None:
            return self.log_posterior(state, step.candidates).detach().exp()
        return self.readers.log_joint(state.logits.detach(), step.bags).softmax(dim=1)

    def support(self, bags: Bags) -> Tensor:
        """[training bags, k]: the log likelihood, up to a constant, of what is known of a label, by class."""
        if self.readers:
            return self.readers.support
        return torch.where(torch.tensor(bags.candidates, device=self.device), 0, MASKED)

    def after_epoch(self, epoch: int, bags: Bags) -> None:
        if self.readers:
            self.reader_confusions.copy_(self.readers.next_confusions(self.reader_confusions))
            self.readers.believe(self.reader_confusions)
        if self.settings.withheld and epoch == self.first_cycle:
            self._calibrate(bags)
            self.counted.fill_(1)

    def finish(self, bags: Bags) -> None:
        if self.settings.withheld:
            self.output.rescale(self.calibrated_scale / self._unscaled_spread(bags))

    def _unscaled_spread(self, bags: Bags) -> Tensor | float:
        """The deviation of the logits before their scale. The second cycle moves it, unless they are standardised."""
        if self.settings.standardize_logits == "always":
            return 1.0
        logits = self._logits(bags.select(np.arange(0, len(bags), math.ceil(len(bags) / _SPREAD_BAGS))))
        return (logits - logits.mean(dim=1, keepdim=True)).square().mean().sqrt().clamp_min(
            1e-6
        ) / self.output.scale()

    def _logits(self, bags: Bags) -> Tensor:
        chunks = in_chunks(bags.instances, bags.offsets, self.architecture, self.device)
        return torch.cat([self(instances, offsets).logits for _, _, instances, offsets in chunks])

    def _calibrate(self, bags: Bags) -> None:
        is_validation = (self.counted == 0).cpu().numpy()
        logits = self._logits(bags.select(is_validation)).cpu().numpy()
        support = self.support(bags).cpu().numpy()
        own, others = support[is_validation], support[~is_validation]
        usual = _NOISY_TEMPERATURE if self.settings.feature_noise else 1.0
        suspect = 0.0
        if self.settings.wrong_labels:
            learners = np.flatnonzero(~is_validation)
            learned = bags.select(learners[:: math.ceil(len(learners) / _SUSPECT_BAGS)])
            assert learned.candidates is not None
            suspect = suspect_share(self._logits(learned).cpu().numpy(), learned.candidates)
        temperature = usual * fit_temperature(logits / usual, own, suspect=suspect)
        self.validated = torch.tensor(validate(logits / temperature, own, others), device=self.device)
        gain = second_cycle_gain(self.settings.withheld, len(bags))
        self.calibrated_scale.copy_(gain * self.output.scale() / temperature * self._unscaled_spread(bags))

    @property
    def validation(self) -> Validation | None:
        return Validation(*self.validated.tolist()) if len(self.validated) else None

    @property
    def learned_nothing(self) -> bool:
        return self.validation is not None and self.validation.learned_nothing

    @property
    def classifier_error(self) -> float:
        """As `ReaderModel.classifier_error`."""
        return self.validation.classifier_error if self.validation else LEAST_ERROR

    def remarks(self) -> list[str]:
        return self.settings.reasons() + ([self.validation.remark()] if self.validation else [])

    def reconstruct(self, state: BagState, candidates: Tensor, label_weights: Tensor) -> Tensor:
        """Each class's chance of being a candidate, under q."""
        assert state.latent is not None
        posterior = self.log_posterior(state, candidates).exp()
        return self.candidate_model.inclusion_chances(state.latent, candidates, posterior)

    def optimiser(self, learning_rate: Tensor) -> torch.optim.Optimizer:
        return adamw(self, learning_rate, self.settings.weight_decay)
