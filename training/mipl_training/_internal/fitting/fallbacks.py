"""The ways to train, from the quickest down, and the first of them that passes its self-test on this machine."""

import gc
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

import torch

from mipl_ext._pooling_choice import Pooling, force_pooling, kernel_obstacle
from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import REPORT, InputError, UnavailableError, first_line, verdict, why_no_gpu
from mipl_training._internal.fitting.devices import CPU, SMALLER_STEPS, describe_device
from mipl_training._internal.fitting.self_test import check_training, deciding_settings
from mipl_training._internal.fitting.torch_gpu import NO_GPU, build_obstacle, torch_obstacle
from mipl_training._internal.fitting.trainer import can_capture
from mipl_training._internal.methods import AttentionSettings, Settings
from mipl_training._internal.steps import ALONE, Ranks

_Result = TypeVar("_Result")

_CHECK_SECONDS = 300  # nearly all of a passing self-test's time goes to loading torch and CUDA


class Route(NamedTuple):
    """One way to run a training step. `metrics.json` records it under "route"."""

    name: str  # in metrics.json
    wording: str  # for the user
    device: torch.device = CPU
    pooling: Pooling | None = None  # on a GPU, for a method that pools
    captured: bool = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        if self.device != CPU:
            # No sooner: this takes the GPU, which a cluster may give to only one process at a time.
            torch.cuda.set_device(self.device)
        with force_pooling(self.pooling) if self.pooling else nullcontext():
            yield


class PassedOver(NamedTuple):
    route: Route
    reason: str  # with the remedy


_ON_CPU = Route("cpu", "the CPU")


class Fallbacks:
    """Chooses `current` for some runs: the first route that passes its self-test, in a child process.

    `device` is the user's choice. "cuda" steps down among the GPU's routes, and never to the CPU.
    Every rank must make this call, and all get the same route.
    """

    current: Route

    def __init__(self, device: str, runs: Sequence[tuple[Bags, Settings]], ranks: Ranks = ALONE) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, not {device!r}")
        self.passed_over: list[PassedOver] = []
        self._runs, self._ranks = runs, ranks
        self._left = [] if device == "cpu" else self._gpu_routes(named=device == "cuda")
        if device != "cuda":
            self._left.append(_ON_CPU)
        self._step_down()

    def run(self, work: Callable[[Route], _Result]) -> _Result:
        """If `work` fails on a GPU, it is called again with the next route. Ranks cannot, as the others wait."""
        while True:
            try:
                with self.current.in_use():
                    return work(self.current)
            except (InputError, OSError, MemoryError):
                raise
            except Exception as error:
                if self.current.device == CPU:
                    raise
                reason = _why_failed(error)
            if self._ranks.size > 1:
                raise UnavailableError(
                    f"{self.current.wording}: {reason}; --resume goes on from the last save"
                )
            warnings.warn(f"leaving {self.current.wording}, because {reason}", stacklevel=1)
            self.passed_over.append(PassedOver(self.current, reason))
            _free_gpu_memory()
            self._step_down()

    def where(self) -> str:
        """Such as "cuda (Tesla T4) by PyTorch's pooling"."""
        device = describe_device(self.current.device)
        return device if self.current == _ON_CPU else f"{device} by {self.current.wording}"

    def why_passed_over(self) -> str:
        """What was passed over, why, and the remedy: the end of a line, or nothing."""
        clauses = []
        for reason, entries in itertools.groupby(self.passed_over, lambda entry: entry.reason):
            routes = " and ".join(entry.route.wording for entry in entries)
            clauses.append(f"; passed over {routes}, because {reason}")
        return "".join(clauses)

    def record(self) -> dict[str, Any]:
        return {
            "device": describe_device(self.current.device),
            "route": self.current.name,
            "passed_over": [{"route": route.name, "reason": reason} for route, reason in self.passed_over],
        }

    def _gpu_routes(self, *, named: bool) -> list[Route]:
        obstacles = self._ranks.gather(torch_obstacle(self._ranks.on_node))
        if set(obstacles) == {NO_GPU} and not named:
            return []  # an ordinary machine, of which there is nothing to say
        device = CPU
        obstacle = _first_reason([why_no_gpu() if reason == NO_GPU else reason for reason in obstacles])
        if obstacle is None:
            device, own_obstacle = _own_gpu(self._ranks)
            obstacle = _first_reason(self._ranks.gather(own_obstacle))
        if obstacle is not None:
            self.passed_over.append(PassedOver(Route("gpu", "the GPU"), obstacle))
            return []

        if any(isinstance(settings, AttentionSettings) for _, settings in self._runs):
            captured = Route("graph", "our kernels in a CUDA graph", device, "kernels", captured=True)
            eager = [
                Route("kernels", "our kernels without capture", device, "kernels"),
                Route("torch", "PyTorch's pooling", device, "torch"),
            ]
        else:
            captured = Route("graph", "PyTorch's operators in a CUDA graph", device, captured=True)
            eager = [Route("torch", "PyTorch's operators without capture", device)]
        if self._ranks.size == 1 and any(can_capture(*run, device) for run in self._runs):
            return [captured, *eager]
        return eager

    def _step_down(self) -> None:
        while self._left:
            route = self._left.pop(0)
            reason = None if route == _ON_CPU else _first_reason(self._ranks.gather(self._fault(route)))
            if reason is None:
                self.current = route
                return
            self.passed_over.append(PassedOver(route, reason))
        raise UnavailableError(
            f"--device cuda cannot be used, though --device cpu can{self.why_passed_over()}"
        )

    def _fault(self, route: Route) -> str | None:
        if route.pooling == "kernels" and (obstacle := kernel_obstacle(route.device, load_code=False)):
            return obstacle
        for chosen in (deciding_settings(settings) for _, settings in self._runs):
            arguments = route.device, route.pooling, route.captured, chosen
            key = f"{route.name} {route.device} {chosen}"
            if failure := verdict(check_training, *arguments, key=key, seconds=_CHECK_SECONDS):
                return failure if REPORT in failure else f"its self-test failed ({failure}): {REPORT}"
        return None


def _own_gpu(ranks: Ranks) -> tuple[torch.device, str | None]:
    """This process's GPU, and why torch cannot use it."""
    try:
        device = torch.device("cuda", ranks.own_on_node if ranks.size > 1 else torch.cuda.current_device())
        return device, build_obstacle(device)
    except Exception as error:  # a GPU that is counted may still be busy, or lost
        return CPU, f"torch cannot start CUDA ({first_line(error)}): check nvidia-smi"


def _free_gpu_memory() -> None:
    """That of a failed run, which the next route's check may need."""
    gc.collect()
    with suppress(RuntimeError):  # from a context that the failure has poisoned
        torch.cuda.empty_cache()


def _first_reason(by_rank: list[str | None]) -> str | None:
    for rank, reason in enumerate(by_rank):
        if reason is not None:
            return reason if len(set(by_rank)) == 1 else f"on rank {rank}, {reason}"
    return None


def _why_failed(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return f"the GPU ran out of memory: {SMALLER_STEPS}"
    return f"it failed ({first_line(error)}): {REPORT}"
