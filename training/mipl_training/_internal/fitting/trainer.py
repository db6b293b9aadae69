"""One model's optimisation, an epoch at a time."""

import gc
import math
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mipl_ext._torch_private import skip_capture_check
from mipl_ext._torch_settings import repeatable
from mipl_ext.ops import check_device_offsets
from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import InputError
from mipl_training._internal.fitting.checkpoint import Checkpoint
from mipl_training._internal.fitting.devices import SMALLER_STEPS, needing_memory
from mipl_training._internal.fitting.fine_tuning import carried_weights
from mipl_training._internal.fitting.sampler import ResidentSteps, open_steps, stay_resident
from mipl_training._internal.methods import (
    AttentionSettings,
    FusedStep,
    Model,
    Settings,
    build_model,
    can_fuse,
)
from mipl_training._internal.steps import ALONE, Noise, Ranks, Step

_EAGER_STEPS = 3  # before capture, so that the optimiser's state and the libraries' workspaces exist


class _Loss(nn.Module):
    """DistributedDataParallel follows only what `forward` computes."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, step: Step, noise: Noise) -> Tensor:
        return self.model.loss(step, noise)


def can_capture(bags: Bags, settings: Settings, device: torch.device) -> bool:
    """Whether a `Trainer` in one process would capture its step on this GPU."""
    with torch.device("meta"):
        model = build_model(settings, settings.architecture(bags.width, len(bags.class_names())))
    return model.capturable and stay_resident(bags, settings, device)


class Trainer:
    """Never sees a true label. The same bags, settings, device and thread count give the same model.

    On a GPU, unless `capture` is off, the step is captured in a CUDA graph on the trainer's own stream.
    `start_epoch` then only queues work and `finish_epoch` waits for it, so several trainers can share a GPU
    side by side. `padded` gives a run without capture the steps of fixed shape that a capture gets.

    On a CPU, unless `fused` is off, the default method's step runs in our C++ code.
    """

    def __init__(
        self,
        bags: Bags,
        settings: Settings,
        device: torch.device,
        ranks: Ranks = ALONE,
        *,
        capture: bool = True,
        padded: bool = False,
        fused: bool = True,
    ) -> None:
        if ranks.size > 1 and not isinstance(settings, AttentionSettings):
            raise InputError(f"{settings.method} trains in one process only: run it without torchrun")
        started = time.perf_counter()
        self.settings = settings
        self.losses: list[float] = []  # the mean of each finished epoch
        self._bags = replace(bags, labels=None)
        self._device = device
        self._fine_tuning = False
        class_count = len(bags.class_names())
        with needing_memory(f"for {settings.method} on {len(bags):,} bags of {class_count:,} classes"):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(settings.seed)
                self.model = build_model(settings, settings.architecture(bags.width, class_count)).to(device)
            self.model.ranks = ranks
            captured = capture and device.type == "cuda" and self.model.capturable and ranks.size == 1
            with repeatable():
                prepared = self.model.prepare(self._bags)
            self.steps = open_steps(
                prepared, settings, device, ranks, padded=padded or captured, kept=self.model.kept_instances
            )
        captured = captured and isinstance(self.steps, ResidentSteps)
        dropout = settings.dropout if isinstance(settings, AttentionSettings) else 0.0
        # Another seed than the weights': on a CPU the two would otherwise be the same stream of numbers.
        self._noise = Noise(settings.seed ^ 0x9E3779B9, dropout, device, ranks)
        self._learning_rate = torch.zeros((), device=device)
        self._total = torch.zeros((), device=device)
        self.seconds = time.perf_counter() - started
        self._fused = (
            FusedStep(self.model) if fused and not (padded or captured) and can_fuse(self.model) else None
        )
        self._optimiser = None if self._fused else self.model.optimiser(self._learning_rate)
        if self._optimiser:
            skip_capture_check(self._optimiser)
        self._loss: nn.Module = _Loss(self.model)
        if ranks.size > 1:
            self._loss = DistributedDataParallel(self._loss)
        self._stream = torch.cuda.Stream(device) if captured else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0
        self._started = 0.0

    @property
    def epoch(self) -> int:
        return len(self.losses)

    @property
    def finished(self) -> bool:
        return self.epoch >= self.settings.epochs

    def start_from(self, initial: Checkpoint) -> None:
        """Fine-tune. With the same classes, the method's schedules stay where `initial` ended: starting them
        again would flatten its attention and drop its logits' scale."""
        self._fine_tuning = self._bags.class_names() == initial.classes
        self.model.load_state_dict(carried_weights(initial, same_classes=self._fine_tuning), strict=False)

    def run(self) -> Model:
        """All the epochs that are left."""
        while not self.finished:
            self.start_epoch()
            self.finish_epoch()
        return self.model

    def start_epoch(self) -> None:
        self._started = time.perf_counter()
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())
        on_stream = torch.cuda.stream(self._stream) if self._stream else nullcontext()
        with on_stream, repeatable(), self._needing_memory():
            self._run_epoch()

    def finish_epoch(self) -> float:
        """Wait for the epoch, and return its mean loss. After the last one, the model is ready to predict."""
        if self._stream is not None:
            self._stream.synchronize()
        loss = self._total.item() / self.steps.count
        if self._device.type == "cuda":
            check_device_offsets()
        self.losses.append(loss)
        if not math.isfinite(loss):
            raise InputError(
                f"{self.settings.method} diverged in epoch {self.epoch}: try a lower --learning-rate"
            )
        with torch.no_grad(), repeatable(), self._needing_memory():
            self.model.eval().after_epoch(self.epoch, self._bags)
            if self.finished:
                self.model.finish(self._bags)
        self.seconds += time.perf_counter() - self._started
        return loss

    def progress(self) -> dict[str, Any]:
        """What `restore` needs, beside the model's weights, to go on as if the run had not stopped."""
        moments = self._optimiser.state_dict()["state"] if self._optimiser else {}
        return {
            "losses": list(self.losses),
            "seconds": self.seconds,
            "moments": self._fused.moments() if self._fused else moments,
            "label_weights": self.steps.label_weights,
            "generator": self._noise.generator.get_state(),
            "device": self._device.type,
            "fine_tuning": self._fine_tuning,
        }

    def restore(self, weights: dict[str, Tensor], progress: dict[str, Any]) -> None:
        self.model.load_weights(weights)
        if self._fused:
            self._fused.load_moments(progress["moments"])
        if self._optimiser:
            self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": progress["moments"]})
            for group in self._optimiser.param_groups:
                group["lr"] = self._learning_rate  # loading replaced it with a copy
        self.steps.label_weights.copy_(progress["label_weights"])
        self.losses, self.seconds = list(progress["losses"]), progress["seconds"]
        self._fine_tuning = progress.get("fine_tuning", False)
        if progress["device"] == self._device.type:
            self._noise.generator.set_state(progress["generator"])
        else:  # a CPU's generator and a GPU's are of different kinds
            self._noise.generator.manual_seed(self._noise.generator.initial_seed() + self.epoch)

    def _needing_memory(self) -> AbstractContextManager[None]:
        purpose = f"to train {self.settings.method} on {self.steps.size:,} bags at a step"
        if isinstance(self.settings, AttentionSettings):
            purpose += f": {SMALLER_STEPS}"
        return needing_memory(purpose)

    def _run_epoch(self) -> None:
        self.model.train()
        if not self._fine_tuning:
            self.model.start_epoch(self.epoch)
        if self._optimiser:
            self._learning_rate.fill_(self.model.learning_rate_at(self.epoch))
        self._noise.start_epoch(self.epoch)
        self._total.zero_()
        if self._fused:
            steps = map(self.steps.take_in_place, self.steps.start(self.epoch))
            self._total += self._fused.run(steps, self._noise, self.model.learning_rate_at(self.epoch))
            return
        for row_count in self.steps.start(self.epoch):
            if self._stream is None or self._eager_steps < _EAGER_STEPS:
                self._step(row_count)
                self._eager_steps += 1
            else:
                self._graph = self._graph or self._capture(row_count)
                self._graph.replay()

    def _capture(self, row_count: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # later ones find the generator by themselves, and warn at this call
            graph.register_generator_state(self._noise.generator)
        collecting = gc.isenabled()
        gc.disable()  # freeing an earlier run's graph or memory during a capture would abort it
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._step(row_count)
        finally:
            if collecting:
                gc.enable()
        return graph

    def _step(self, row_count: int) -> None:
        step = self.steps.take(row_count)
        loss = self._loss(step, self._noise)
        if self._optimiser:
            loss.backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        with torch.no_grad():
            self.model.after_step(step)
            self.steps.put_back(step)
            self._total += loss
