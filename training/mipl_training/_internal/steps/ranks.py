"""One model trained by several processes under torchrun. See docs/training.md.

Every rank takes the same steps. Each encodes and pools only its share of a step's bags, and the pooled
values are summed across the ranks. What follows pooling is cheap, and every rank computes all of it. So
statistics over the step's bags, and the label weights, are those of a single process.
"""

import atexit
import heapq
import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from mipl_runtime._internal.base import Indices, InputError

_Value = TypeVar("_Value")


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
    own_on_node: int = 0  # which is also the number of its GPU
    on_node: int = 1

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

    def gather(self, value: _Value) -> list[_Value]:
        """Every rank's value, by rank."""
        gathered = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(gathered, value)
        return gathered

    def check_alike(self, **values: object) -> None:
        gathered = self.gather(values)
        for rank, theirs in enumerate(gathered):
            if names := [name for name in values if theirs[name] != gathered[0][name]]:
                raise InputError(
                    f"rank {rank} has other {names[0]} than rank 0: give every node the same files and options"
                )


ALONE = Ranks()


@contextmanager
def joined_ranks(*, with_gpus: bool) -> Iterator[Ranks]:
    """Join the other processes if torchrun started any.

    What is on the CPU always goes by gloo, so ranks can agree on a device before any of them trusts a GPU.
    """
    if not distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield ALONE
        return
    with warnings.catch_warnings(action="ignore"):  # choosing the device says why a GPU is not available
        with_nccl = with_gpus and distributed.is_nccl_available() and torch.cuda.is_available()
    # A gloo thread that outlives Python can abort the process, and torchrun then kills the rank that is writing.
    # Imported later, as an optimiser would, this module keeps the group for ever in its default arguments.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
    # Freed last from Python, the group lets go of the GIL while it joins those threads, which may need it.
    atexit.register([distributed.group.WORLD].clear)
    try:
        on_node = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), *on_node)
    except BaseException as error:
        # NCCL's teardown can wait for ranks that are waiting for this one, and the cause would never be shown.
        # Once this process has ended, torchrun stops the others.
        if not with_nccl:
            distributed.destroy_process_group()
        if isinstance(error, RuntimeError) and "by peer" in str(error):  # gloo has no exception of its own
            raise InputError("another rank has stopped: see its message") from None
        raise
    distributed.destroy_process_group()
