"""The default method's training step on a CPU, as two calls of our C++ code. `Promipl` is its definition."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mipl_ext import _cpu
from mipl_training._internal.methods.candidate_model import FEW_CLASSES
from mipl_training._internal.methods.model import Model
from mipl_training._internal.methods.promipl import Promipl
from mipl_training._internal.methods.views import choose_shifts, drop_instances
from mipl_training._internal.steps import HostStep, Noise

Moments = dict[int, dict[str, Tensor]]  # the "state" of torch's AdamW


def can_fuse(model: Model) -> bool:
    return (
        type(model) is Promipl
        and model.device.type == "cpu"
        and model.ranks.size == 1
        and not model.architecture.channels
        and model.architecture.class_count <= FEW_CLASSES
    )


class FusedStep:
    """Stands in for a prepared model's `loss`, its backward pass and its optimiser.

    It draws the same noise as they do, so the results differ only by rounding. The model's parameters and
    statistics may change between steps, but only in place.
    """

    def __init__(self, model: Model) -> None:
        assert isinstance(model, Promipl)
        self._model = model
        self._updates = 0
        self._jitters = bool(model.encoder.noise_deviation)
        # In the order of `adamw`'s groups. Each holds a gradient and two moments.
        parameters = dict(sorted(model.named_parameters(), key=lambda named: named[1].ndim <= 1))
        self._states = {name: torch.zeros(3, *value.shape) for name, value in parameters.items()}
        settings, scaling = model.settings, model.encoder.scaling
        self._kernel = _cpu.TrainingStep(
            {name: (_array(value), _array(self._states[name])) for name, value in parameters.items()},
            feature_mean=_array(scaling.mean),
            feature_scale=_array(scaling.scale),
            logit_mean=_array(model.output.mean),
            logit_variance=_array(model.output.variance),
            class_heads=settings.heads == "class",
            standardize=settings.standardize,
            dropout=settings.dropout,
            noise_deviation=model.encoder.noise_deviation,
            entropy_weight=settings.entropy_weight,
            reconstruction_weight=settings.reconstruction_weight,
            fairness_weight=settings.fairness_weight,
            wrong_labels=settings.wrong_labels,
        )

    @property
    def gradients(self) -> dict[str, Tensor]:
        """Of the latest step, by the parameters' names."""
        return {name: state[0] for name, state in self._states.items()}

    def moments(self) -> Moments:
        return {
            number: {"step": torch.tensor(float(self._updates)), "exp_avg": first, "exp_avg_sq": second}
            for number, (first, second) in enumerate(state[1:].clone() for state in self._states.values())
        }

    def load_moments(self, moments: Moments) -> None:
        states = list(self._states.values())
        for number, saved in moments.items():
            states[number][1:] = torch.stack([saved["exp_avg"], saved["exp_avg_sq"]])
            self._updates = int(saved["step"])

    def run(self, steps: Iterable[HostStep], noise: Noise, learning_rate: float) -> float:
        """Take the steps of an epoch, and return the sum of their losses."""
        model, total = self._model, 0.0
        when, release = model.output.when, float(model.output.release)
        schedule = _cpu.Schedule(
            temperature=float(model.temperature),
            weighting=float(model.weighting()),
            observes_logits=when == "always" or (when == "early" and not release),
            output_release=release,
            candidate_release=float(model.candidate_model.release),
        )
        with _torch_on_one_thread() as threads:
            for step in steps:
                total += self._find_gradients(step, noise, schedule, threads)
                self._updates += 1
                self._kernel.update(self._updates, learning_rate, model.settings.weight_decay)
        return total

    def _find_gradients(self, step: HostStep, noise: Noise, schedule: _cpu.Schedule, threads: int) -> float:
        model, settings, architecture = self._model, self._model.settings, self._model.architecture
        rows, offsets, bags = step.rows, step.offsets, step.bags
        if settings.instance_dropout and step.log_weights is None:  # as `Promipl.view`
            share = 1 - settings.instance_dropout
            rows, offsets = map(
                _array, drop_instances(torch.from_numpy(rows), torch.from_numpy(offsets), share, noise)
            )
        shifts, jitter = None, None
        if model.shifts is not None:
            shifts = _array(model.shifts[choose_shifts(len(offsets), model.shifts, noise)[:-1]])
        if self._jitters:
            jitter = noise.host_integers(len(rows) * architecture.width, np.int8)
        dropped = architecture.layers if settings.dropout else ()
        drops = [noise.host_integers(len(rows) * width, np.int16) for width in dropped]
        logits = np.empty(step.candidates.shape, np.float32)
        loss = self._kernel.find_gradients(
            schedule,
            *step.locate(rows),
            offsets,
            step.log_weights,
            step.candidates,
            model.counted.numpy()[bags] if settings.withheld else np.ones(len(bags), np.float32),
            _array(model.readers.support)[bags] if model.readers else None,
            shifts,
            jitter,
            drops,
            noise.normal(len(bags), architecture.latent_width).numpy(),
            logits,
            threads,
        )
        if model.readers:
            model.readers.remember(torch.from_numpy(logits), torch.from_numpy(bags))
        return loss


def _array(tensor: Tensor) -> Any:
    return tensor.detach().numpy()


@contextmanager
def _torch_on_one_thread() -> Iterator[int]:
    """Its threads go to the step. After an operator they would spin for milliseconds, on the cores that ours need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)
