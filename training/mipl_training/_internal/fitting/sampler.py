"""The training bags on their device, and the bags that each step takes."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, Indices, InputError, offsets_from_sizes, select_rows
from mipl_training._internal.fitting.instance_samples import InstanceSamples, sample_sizes
from mipl_training._internal.methods import AttentionSettings, GradientSettings, PromiplSettings, Settings
from mipl_training._internal.steps import HostStep, Ranks, Step, bags_per_step, to_device

_RESIDENT_BYTES = 512 << 20  # a cohort on disk that is no larger is read once, and kept on the device
_GPU_SHARE = 0.5  # the most of a GPU's memory that resident instances may take


def _keeps_instances(settings: Settings) -> bool:
    return isinstance(settings, PromiplSettings) and settings.samples_bags


def _taken_sizes(bags: Bags, settings: Settings) -> Indices:
    """[B]: how many of each bag's instances a step takes."""
    sizes = np.diff(bags.offsets)
    if _keeps_instances(settings):
        assert isinstance(settings, PromiplSettings)
        sizes = sample_sizes(sizes, 1 - settings.instance_dropout)
    if isinstance(settings, AttentionSettings) and settings.sample_instances:
        return np.minimum(sizes, settings.sample_instances)
    return sizes


class Steps:
    """Divides the bags into steps of one size, in a seeded order, and keeps their label weights.

    With `kept`, as `Model.kept_instances`, the host draws each epoch's rows in advance, and only those are read.
    """

    def __init__(
        self, bags: Bags, settings: Settings, device: torch.device, ranks: Ranks, kept: Indices | None
    ) -> None:
        assert bags.candidates is not None
        self._ranks = ranks
        self._seed = settings.seed
        self._host_sizes = _taken_sizes(bags, settings)
        batch_size = settings.batch_size if isinstance(settings, GradientSettings) else len(bags)
        self.size = bags_per_step(len(bags), batch_size)
        self.count = math.ceil(len(bags) / self.size)
        if self.size < ranks.size:
            raise InputError(
                f"a step of {self.size} bags cannot be shared by {ranks.size} ranks: raise --batch-size"
            )
        self._bags, self._host_candidates = bags, bags.candidates
        self._candidates = to_device(bags.candidates, device)
        drops = isinstance(settings, PromiplSettings) and settings.instance_dropout > 0
        self._leaves_unread = drops and kept is None  # see `Step.read`
        self.label_weights = self._candidates / self._candidates.sum(dim=1, keepdim=True)
        self._order = torch.zeros(self.count, self.size, dtype=torch.int64, device=device)
        self._sizes = torch.zeros_like(self._order)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self._samples = None if kept is None else InstanceSamples(bags.offsets, kept, self._seed)
        if self._samples:
            fullest = int(np.sort(self._host_sizes)[-self.size :].sum())
            self._rows = torch.zeros(self.count, fullest, dtype=torch.int64, device=device)
            self._log_weights = torch.zeros(self.count, fullest, device=device)

    def order(self, epoch: int) -> Indices:
        """[steps, bags]: every bag once, and the first few again where the last step would fall short."""
        shuffled = np.random.default_rng([self._seed, epoch]).permutation(len(self._host_sizes))
        return np.resize(shuffled, (self.count, self.size))

    def start(self, epoch: int) -> list[int]:
        """Begin an epoch, and return the number of rows to ask `take` for at each of its steps."""
        order, sizes = self.order(epoch), self._own_sizes(epoch)
        self._random = np.random.default_rng([self._seed, epoch, 1 + self._ranks.own])
        # Kept, since a GPU may read the arrays after `copy_` has returned.
        self._being_copied: list[tuple[Tensor, np.ndarray]] = [(self._order, order), (self._sizes, sizes)]
        if self._samples:
            rows, log_weights = self._samples.draw(order, sizes, self._rows.shape[1], self._random)
            self._being_copied += [(self._rows, rows), (self._log_weights, log_weights)]
        for tensor, array in self._being_copied:
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        self._cursor.zero_()
        self._host_steps = zip(*(array for _, array in self._being_copied), strict=True)
        return list(map(int, sizes.sum(axis=1)))

    def take(self, row_count: int) -> Step:
        bags = self._order.index_select(0, self._cursor)[0]
        sizes = self._sizes.index_select(0, self._cursor)[0]
        offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        log_weights = None
        if self._samples:
            instances = self._read(self._rows.index_select(0, self._cursor)[0, :row_count])
            log_weights = self._log_weights.index_select(0, self._cursor)[0, :row_count]
        elif self._leaves_unread:
            instances = self._positions(bags, offsets, row_count)
        else:
            instances = self._gather(bags, offsets, row_count)
        self._cursor += 1
        read = self._read if self._leaves_unread else None
        return Step(
            instances, offsets, self._candidates[bags], self.label_weights[bags], bags, log_weights, read
        )

    def take_in_place(self, row_count: int) -> HostStep:
        """The step that `take` would give, with none of PyTorch's operators. An epoch uses one or the other."""
        bags, sizes, *sample = next(self._host_steps)
        offsets = offsets_from_sizes(sizes)
        if sample:
            rows, log_weights = (array[:row_count] for array in sample)
        else:
            rows, log_weights = self._host_positions(bags, offsets), None
        return HostStep(rows, offsets, self._host_candidates[bags], bags, log_weights, self._locate)

    def put_back(self, step: Step) -> None:
        self.label_weights.index_copy_(0, step.bags, step.label_weights)

    def _own_sizes(self, epoch: int) -> Indices:
        """[steps, bags]: the instances that this rank takes of each bag in `order`."""
        sizes: Indices = self._host_sizes[self.order(epoch)]
        return sizes if self._ranks.size == 1 else np.stack([self._ranks.share(step) for step in sizes])

    def _gather(self, bags: Tensor, offsets: Tensor, row_count: int) -> Tensor:
        return self._read(self._positions(bags, offsets, row_count))

    def _positions(self, bags: Tensor, offsets: Tensor, row_count: int) -> Tensor:
        raise NotImplementedError

    def _read(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def _host_positions(self, bags: Indices, offsets: Indices) -> Indices:
        raise NotImplementedError

    def _locate(self, rows: Indices) -> tuple[Floats, Indices]:
        raise NotImplementedError


class ResidentSteps(Steps):
    """The instances stay on the device, and nothing is read back from it.

    With `padded`, every step has the same number of rows, as a CUDA graph needs: the rows after the last bag
    repeat an instance, and pooling gives them no weight and no gradient.
    """

    def __init__(
        self,
        bags: Bags,
        settings: Settings,
        device: torch.device,
        ranks: Ranks,
        kept: Indices | None,
        *,
        padded: bool,
    ) -> None:
        super().__init__(bags, settings, device, ranks, kept)
        self._instances = to_device(np.asarray(bags.instances), device)
        self._starts = to_device(bags.offsets[:-1], device)
        # The order of every epoch follows from the seed, so the fullest step of the whole run is known now.
        self._capacity = None
        if padded:
            rows_by_epoch = (self._own_sizes(epoch).sum(axis=1) for epoch in range(settings.epochs))
            self._capacity = max(int(rows.max()) for rows in rows_by_epoch)

    def start(self, epoch: int) -> list[int]:
        return [self._capacity or rows for rows in super().start(epoch)]

    def _positions(self, bags: Tensor, offsets: Tensor, row_count: int) -> Tensor:
        rows = torch.arange(row_count, device=offsets.device).minimum(offsets[-1] - 1)
        shifts = self._starts[bags] - offsets[:-1]
        owners = torch.searchsorted(offsets[1:], rows, right=True)
        return rows + shifts[owners]

    def _read(self, rows: Tensor) -> Tensor:
        return self._instances.index_select(0, rows)

    def _host_positions(self, bags: Indices, offsets: Indices) -> Indices:
        return select_rows(self._bags.offsets, bags)[0]

    def _locate(self, rows: Indices) -> tuple[Floats, Indices]:
        return self._instances.numpy(), rows


class FetchedSteps(Steps):
    """The host fetches each step's instances: from their files, or as a random sample of each bag, or both."""

    def _positions(self, bags: Tensor, offsets: Tensor, row_count: int) -> Tensor:
        return to_device(self._host_positions(bags.cpu().numpy(), offsets.cpu().numpy()), offsets.device)

    def _read(self, rows: Tensor) -> Tensor:
        instances, places = self._locate(rows.cpu().numpy())
        return to_device(instances[places], rows.device)

    def _gather(self, bags: Tensor, offsets: Tensor, row_count: int) -> Tensor:
        """Each bag's rows rise, so they can be read straight into their place."""
        bounds = offsets.cpu().numpy()
        rows = self._host_positions(bags.cpu().numpy(), bounds)
        instances: Floats = np.empty((row_count, self._bags.width), np.float32)
        for begin, end in pairwise(np.unique(bounds)):
            self._bags.store.gather(rows[begin:end], instances[begin:end])
        return to_device(instances, offsets.device)

    def _host_positions(self, bags: Indices, offsets: Indices) -> Indices:
        starts, rows = self._bags.offsets, np.empty(offsets[-1], np.int64)
        for bag, own in zip(bags, np.split(rows, offsets[1:-1]), strict=True):
            if len(own):
                chosen = self._random.choice(starts[bag + 1] - starts[bag], len(own), replace=False)
                own[:] = starts[bag] + np.sort(chosen)
        return rows

    def _locate(self, rows: Indices) -> tuple[Floats, Indices]:
        rising, places = np.unique(rows, return_inverse=True)
        instances: Floats = np.empty((len(rising), self._bags.width), np.float32)
        self._bags.store.gather(rising, instances)
        return instances, places


def stay_resident(bags: Bags, settings: Settings, device: torch.device) -> bool:
    """Whether all the instances are put on the device once. Otherwise the host fetches those of each step."""
    size = bags.instances.nbytes
    if bags.store.on_disk and size > _RESIDENT_BYTES:
        return False
    if device.type == "cuda" and size > _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory:
        return False
    return _keeps_instances(settings) or bool(_taken_sizes(bags, settings).sum() == len(bags.instances))


def open_steps(
    bags: Bags,
    settings: Settings,
    device: torch.device,
    ranks: Ranks,
    *,
    padded: bool,
    kept: Indices | None = None,
) -> Steps:
    if stay_resident(bags, settings, device):
        return ResidentSteps(bags, settings, device, ranks, kept, padded=padded)
    return FetchedSteps(bags, settings, device, ranks, kept)
