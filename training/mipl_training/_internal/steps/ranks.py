"""One model trained by several processes under torchrun. See docs/scaling.md.

Every rank takes the same steps. Each encodes and pools only its share of a step's bags, and the pooled
values are summed across the ranks. What follows pooling is cheap, and every rank computes all of it. So
statistics over the step's bags, and the label weights, are those of a single process.
"""

import atexit
import heapq
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from mipl_runtime._internal.base import Indices, InputError


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        total = part.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        """Each rank holds the same gradient of the sum. The factor undoes DistributedDataParallel's mean."""
        return gradient * distributed.get_world_size()


class Ranks(NamedTuple):
    """This process's place among those that train together."""

    own: int = 0
    size: int = 1

    def sum(self, part: Tensor) -> Tensor:
        """Over the ranks, differentiably. Each must go on to compute the same loss from it."""
        return part if self.size == 1 else _Sum.apply(part)

    def share(self, sizes: Indices) -> Indices:
        """The sizes of a step's bags, with 0 for other ranks' bags. Largest first, each goes to the rank with
        the fewest instances, so no two ranks differ by more than one bag's."""
        loads = [(0, rank) for rank in range(self.size)]
        shared = np.zeros_like(sizes)
        for bag in np.argsort(-sizes, kind="stable").tolist():
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + int(sizes[bag]), rank))
            shared[bag] = sizes[bag] if rank == self.own else 0
        return shared

    def check_alike(self, **values: object) -> None:
        gathered: list[Any] = [None] * self.size
        distributed.all_gather_object(gathered, values)
        for rank, theirs in enumerate(gathered):
            if names := [name for name in values if theirs[name] != gathered[0][name]]:
                raise InputError(
                    f"rank {rank} has other {names[0]} than rank 0: give every node the same files and options"
                )


ALONE = Ranks()


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[tuple[Ranks, torch.device]]:
    """Join the other processes if torchrun started any. Also gives this rank's device, of the same type."""
    if not distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield ALONE, device
        return
    if device.type == "cuda":
        if (count := torch.cuda.device_count()) < int(os.environ["LOCAL_WORLD_SIZE"]):
            raise InputError(
                f"each rank needs a GPU, and this node has {count}: lower --nproc-per-node, or use --device cpu"
            )
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # A gloo thread that outlives Python can abort the process, and torchrun then kills the rank that is writing.
    # Imported later, as an optimiser would, this module keeps the group for ever in its default arguments.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    # Freed last from Python, the group lets go of the GIL while it joins those threads, which may need it.
    atexit.register([distributed.group.WORLD].clear)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size()), device
    except BaseException as error:
        # NCCL's teardown can wait for ranks that are waiting for this one, and the cause would never be shown.
        # Once this process has ended, torchrun stops the others.
        if device.type == "cpu":
            distributed.destroy_process_group()
        if isinstance(error, RuntimeError) and "by peer" in str(error):  # gloo has no exception of its own
            raise InputError("another rank has stopped: see its message") from None
        raise
    distributed.destroy_process_group()
