"""The check that a way of training on a GPU must pass. It may crash, so it is run in a child process."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mipl_ext._pooling_choice import Pooling, force_pooling
from mipl_ext._torch_settings import repeatable
from mipl_ext.ops import attention_pool
from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.model import IMAGE_SIDE
from mipl_training._internal.fitting.checkpoint import Checkpoint
from mipl_training._internal.fitting.devices import CPU
from mipl_training._internal.fitting.sampler import open_steps
from mipl_training._internal.fitting.trainer import Trainer
from mipl_training._internal.methods import (
    GradientSettings,
    Model,
    Settings,
    resolve_settings,
    settings_type,
)
from mipl_training._internal.steps import ALONE, Noise

# The kernels take other paths for tiny bags and long ones, and for wide and narrow values. Each case gives
# the bags' sizes, the heads, the width, and whether scores are standardised.
_POOLING_CASES = (
    ((3, 1, 6, 0, 4, 5) * 8, 1, 256, True),
    ((40, 25, 76, 300), 7, 2, False),
    ((2, 3000, 700), 1, 130, True),
)
_PADDING_ROWS = 5
_TEMPERATURE = 0.7
_POOLING_TOLERANCE = 1e-4
# Rounding may tip a ReLU or a maximum, which moves a gradient by far more than the rounding itself.
_STEP_TOLERANCE = 2e-2
_DECIDING = ("method", "encoder", "heads", "readers", "standardize", "feature_noise", "bag_noise")
_BAGS, _BAGS_PER_STEP, _CLASSES, _EPOCHS = 48, 16, 4, 3


def deciding_settings(settings: Settings) -> dict[str, Any]:
    """Those that decide which operators a step calls, and so what is checked."""
    values = asdict(settings)
    deciding = {name: values[name] for name in _DECIDING if name in values}
    if values.get("instance_dropout"):
        deciding["instance_dropout"] = 0.4  # any share calls the same ones
    return deciding


def check_training(
    device: torch.device, pooling: Pooling | None, captured: bool, chosen: dict[str, Any]
) -> None:
    """Raise unless pooling, a step of the method and its capture all agree with their references."""
    torch.cuda.set_device(device)
    if pooling:
        _check_pooling(device, pooling)

    bags = _made_up_bags(IMAGE_SIDE**2 if chosen.get("encoder") == "image" else 10)
    brief: dict[str, Any] = {"epochs": _EPOCHS}
    if issubclass(settings_type(chosen["method"]), GradientSettings):
        brief["batch_size"] = _BAGS_PER_STEP
    settings = resolve_settings(bags, **chosen | brief)
    reference = Trainer(bags, settings, CPU).run()  # trained, since some gradients are zero at the start
    weights = {name: tensor.clone() for name, tensor in reference.state_dict().items()}
    expected = _results(reference, weights, bags, CPU)

    with force_pooling(pooling) if pooling else nullcontext():
        eager = Trainer(bags, settings, device, capture=False, padded=captured and reference.capturable)
        eager.run()
        if captured:
            _check_capture(Trainer(bags, settings, device), eager)
        for what, found in _results(eager.model, weights, bags, device).items():
            _require_close(what, found, expected[what])


def _check_capture(captured: Trainer, eager: Trainer) -> None:
    """A replay draws the same noise as the eager step does, so the two runs should be one."""
    captured.run()
    _require_close("a captured run's losses", torch.tensor(captured.losses), torch.tensor(eager.losses))
    weights = [_joined(trainer.model.parameters()) for trainer in (captured, eager)]
    _require_close("a captured run's weights", weights[0], weights[1])


def _check_pooling(device: torch.device, pooling: Pooling) -> None:
    """Against our CPU kernels, which share no code with either way of pooling on a GPU."""
    for case in _POOLING_CASES:
        expected = _pooling_results(CPU, *case)
        with force_pooling(pooling):
            results = _pooling_results(device, *case)
        for what, found in results.items():
            _require_close(what, found, expected[what], _POOLING_TOLERANCE)


def _pooling_results(
    device: torch.device, sizes: tuple[int, ...], heads: int, width: int, standardize: bool
) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    rows = sum(sizes) + _PADDING_ROWS
    values, scores, *output_gradients = (
        torch.randn(shape, generator=generator).to(device)
        for shape in ((rows, heads, width), (rows, heads), (len(sizes), heads, width), (rows, heads))
    )
    results = attention_pool(
        values.requires_grad_(),
        scores.requires_grad_(),
        torch.tensor([0, *sizes]).cumsum(0).to(device),
        temperature=torch.tensor(_TEMPERATURE, device=device),
        standardize=standardize,
        return_weights=True,
    )
    gradients = torch.autograd.grad(results, (values, scores), output_gradients)
    names = ("pooled values", "attention weights", "the values' gradients", "the scores' gradients")
    return dict(zip(names, results + gradients, strict=True))


class _HostNoise(Noise):
    """The same draws on every device. There is no dropout."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(0, 0.0, CPU)
        self._device = device

    def normal(self, *shape: int) -> Tensor:
        return super().normal(*shape).to(self._device)

    def uniform(self, *shape: int) -> Tensor:
        return super().uniform(*shape).to(self._device)

    def logistic(self, *shape: int) -> Tensor:
        return super().logistic(*shape).to(self._device)


def _results(model: Model, weights: dict[str, Tensor], bags: Bags, device: torch.device) -> dict[str, Tensor]:
    """At these weights: the predictions, and the loss and gradients of an epoch's first step."""
    with repeatable():
        steps = open_steps(model.prepare(bags), model.settings, device, ALONE, padded=False)
        model.load_weights(weights)
        prediction = Checkpoint(model, ()).predict(bags.instances, bags.offsets)
        loss = model.train().loss(steps.take(steps.start(0)[0]), _HostNoise(device))
        if loss.requires_grad:
            loss.backward()
    return {
        "probabilities": torch.from_numpy(prediction.probabilities),
        "a step's losses": loss,
        "a step's gradients": _joined(
            weight.grad for weight in model.parameters() if weight.grad is not None
        ),
    }


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().flatten().cpu() for tensor in tensors)])


def _require_close(what: str, found: Tensor, expected: Tensor, tolerance: float = _STEP_TOLERANCE) -> None:
    """Relative to the reference's norm. NaN fails."""
    expected = expected.detach().double()
    error = ((found.detach().cpu().double() - expected).norm() / expected.norm().clamp_min(1e-12)).item()
    if not error <= tolerance:
        raise ArithmeticError(f"{what} differ from the reference by {error:.2g}")


def _made_up_bags(width: int) -> Bags:
    random = np.random.default_rng(0)
    sizes = random.integers(1, 7, _BAGS)
    labels = np.arange(_BAGS) % _CLASSES
    centres = random.standard_normal((_CLASSES, width))
    instances = centres[labels.repeat(sizes)] + random.standard_normal((sizes.sum(), width))
    candidates = random.random((_BAGS, _CLASSES)) < 0.3
    candidates[np.arange(_BAGS), labels] = True
    read, named = np.nonzero(candidates)
    return Bags.from_arrays(
        instances,
        np.concatenate([[0], sizes.cumsum()]),
        candidates=candidates,
        reading_bags=read,
        reading_readers=(read + named) % _CLASSES,
        reading_named=np.eye(_CLASSES)[named],
        reader_names=[f"reader {number}" for number in range(_CLASSES)],
    )
