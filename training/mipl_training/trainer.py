"""One model's optimisation, an epoch at a time."""

import math
import time
from typing import Any

import torch

from mipl_runtime.bags import Bags
from mipl_runtime.errors import InputError
from mipl_training.devices import repeatable
from mipl_training.model import Promipl
from mipl_training.noise import Noise
from mipl_training.settings import Settings
from mipl_training.steps import Steps

_EAGER_STEPS = 3  # before capture, so that the optimiser's state and the libraries' workspaces exist


def check_trainable(bags: Bags) -> None:
    if bags.candidates is None:
        raise InputError("training needs `candidates` [B, k]; true labels are used for scoring only")
    if bags.candidates.shape[1] < 2:
        raise InputError("training needs at least two classes")
    if len(bags) < 2:
        raise InputError("training needs at least two bags")


class Trainer:
    """Never sees a true label. The same bags, settings, device and thread count give the same model.

    On a GPU the step is captured in a CUDA graph on the trainer's own stream. `start_epoch` then only queues
    work and `finish_epoch` waits for it, so several trainers can share a GPU side by side.
    """

    def __init__(self, bags: Bags, settings: Settings, device: torch.device, *, padded: bool = False) -> None:
        check_trainable(bags)
        assert bags.candidates is not None
        self.settings = settings
        self.losses: list[float] = []  # the mean of each finished epoch
        self.seconds = 0.0
        self._started = 0.0
        on_gpu = device.type == "cuda"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.model = Promipl(settings.architecture(bags.width, bags.candidates.shape[1]))
        self.model.encoder.scaling.fit(bags.instances, per_feature=settings.encoder == "features")
        self.model.to(device)
        self._steps = Steps(
            bags.instances,
            bags.offsets,
            bags.candidates,
            batch_size=settings.batch_size,
            epochs=settings.epochs,
            seed=settings.seed,
            device=device,
            padded=padded or on_gpu,
        )
        # Another seed than the weights': on a CPU the two would otherwise be the same stream of numbers.
        self._noise = Noise(settings.seed ^ 0x9E3779B9, settings.dropout, device)
        self._learning_rate = torch.tensor(settings.learning_rate, device=device)
        self._total = torch.zeros((), device=device)
        parameters = list(self.model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [matrix for matrix in parameters if matrix.ndim > 1]},
            {"params": [bias for bias in parameters if bias.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(
            groups, self._learning_rate, weight_decay=settings.weight_decay, fused=True, capturable=on_gpu
        )
        self._stream = torch.cuda.Stream(device) if on_gpu else None  # type: ignore[no-untyped-call]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0

    @property
    def epoch(self) -> int:
        return len(self.losses)

    @property
    def finished(self) -> bool:
        return self.epoch >= self.settings.epochs

    def start_epoch(self) -> None:
        self._started = time.perf_counter()
        if self._stream is None:
            self._run_epoch()
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), repeatable():
            self._run_epoch()

    def finish_epoch(self) -> float:
        """Wait for the epoch, and return its mean loss."""
        if self._stream is not None:
            self._stream.synchronize()
        self.seconds += time.perf_counter() - self._started
        loss = self._total.item() / self._steps.count
        self.losses.append(loss)
        if not math.isfinite(loss):
            raise InputError(f"training diverged in epoch {self.epoch}: try a lower --learning-rate")
        return loss

    def progress(self) -> dict[str, Any]:
        """What `restore` needs, beside the model's weights, to go on as if the run had not stopped."""
        return {
            "losses": list(self.losses),
            "seconds": self.seconds,
            "moments": self._optimiser.state_dict()["state"],
            "generator": self._noise.generator.get_state(),
        }

    def restore(self, weights: dict[str, torch.Tensor], progress: dict[str, Any]) -> None:
        self.model.load_state_dict(weights)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": progress["moments"]})
        for group in self._optimiser.param_groups:
            group["lr"] = self._learning_rate  # loading replaced it with a copy
        self._noise.generator.set_state(progress["generator"])
        self.losses, self.seconds = list(progress["losses"]), progress["seconds"]

    def _run_epoch(self) -> None:
        settings = self.settings
        self.model.train()
        self.model.temperature.fill_(settings.temperature_at(self.epoch))
        self.model.normalisation.release.fill_(self.epoch >= settings.warm_up * settings.epochs)
        self._learning_rate.fill_(settings.learning_rate_at(self.epoch))
        self._total.zero_()
        for row_count in self._steps.start(self.epoch):
            if self._stream is None or self._eager_steps < _EAGER_STEPS:
                self._step(row_count)
                self._eager_steps += 1
            else:
                self._graph = self._graph or self._capture(row_count)
                self._graph.replay()

    def _capture(self, row_count: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._noise.generator)
        with torch.cuda.graph(graph, stream=self._stream):
            self._step(row_count)
        return graph

    def _step(self, row_count: int) -> None:
        settings = self.settings
        instances, offsets, candidates = self._steps.take(row_count)
        state = self.model(instances, offsets, self._noise)
        loss = -self.model.bound(
            state, candidates, settings.entropy_weight, settings.reconstruction_weight
        ).mean()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._total += loss.detach()
