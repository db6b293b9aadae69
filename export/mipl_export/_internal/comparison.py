"""Every backend beside PyTorch, on the same bags: how far off it is, and how fast."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mipl_export._internal.export import convert
from mipl_export._internal.probes import checked_probes
from mipl_export._internal.reference import probes_for
from mipl_runtime._internal.backends import PREFERENCE, open_backend
from mipl_runtime._internal.bags import chunk_bags, naming_bags
from mipl_runtime._internal.base import BagError, Floats, Indices, UnavailableError, aligned, naming, say
from mipl_runtime._internal.model import Backend, ModelFile, Precision, Prediction, Probes, measure_parity
from mipl_runtime._internal.readers import read_bags
from mipl_training._internal.fitting import Checkpoint, load_checkpoint

_PRECISIONS: dict[str, tuple[Precision, ...]] = {"cpu": ("fp32",), "cuda": ("fp32", "fp16")}
_MOST_VALUES = 1 << 27  # of the user's bags, as they are held in memory
_SOME_BAGS = 256
_SECONDS = 0.3  # for each timing
_FEWEST_CALLS = 3


def compare(source: Path, data: Path | None) -> tuple[str, bool]:
    """The report, and whether every backend that ran was within its precision's limits."""
    checkpoint = load_checkpoint(source)
    with naming(source):
        models = {precision: convert(checkpoint, precision) for precision in _PRECISIONS["cuda"]}
    probes = checked_probes(checkpoint) if data is None else _read_probes(checkpoint, data)
    total = len(probes.probabilities)
    counts = sorted({1, min(_SOME_BAGS, total), total})
    header = ["backend", "device", "precision", "parity", "largest", "mean", "same label"]
    rows = [
        [*header, *(f"{count:,} bag{'s' * (count > 1)}" for count in counts)],
        ["torch", "cpu", "fp32", "reference", "", "", "", *_times(checkpoint.predict, probes, counts)],
    ]
    notes, agreed = [], True
    with TemporaryDirectory() as folder:
        for name, device, model in _contenders(models):
            row = [name, device, model.precision]
            say(f"running {name} on {device}, {model.precision}")
            try:
                backend = open_backend(model, name, device, engine=Path(folder, f"{model.precision}.engine"))
                difference = measure_parity(backend, probes, model.precision)
                same = _same_labels(backend, probes)
                times = _times(partial(_plain, backend), probes, counts)
            except UnavailableError as error:
                rows.append([*row, "not run", *[""] * (3 + len(counts))])
                notes.append(f"{name} on {device}: {error}")
                continue
            except BagError as error:  # PyTorch took this bag, but in fp16 it may overflow
                rows.append([*row, "WRONG", *[""] * (3 + len(counts))])
                notes.append(f"{name} on {device}, {model.precision}: {error}")
                agreed = False
                continue
            agreed &= (allowed := difference.allowed)
            figures = [f"{difference.largest:.1e}", f"{difference.mean:.1e}", f"{same:,} of {total:,}"]
            rows.append([*row, "ok" if allowed else "WRONG", *figures, *times])
    method = (
        f"Differences from PyTorch in a probability, over {total:,} {'synthetic bags' if data is None else 'bags'}. "
        "Times are median microseconds a call, from and to NumPy arrays."
    )
    return "\n".join([aligned(rows), "", method, *dict.fromkeys(notes)]), agreed


def _contenders(models: dict[Precision, ModelFile]) -> Iterator[tuple[str, str, ModelFile]]:
    for device, names in PREFERENCE.items():
        for name in names:
            for precision in _PRECISIONS[device]:
                yield name, device, models[precision]


def _read_probes(checkpoint: Checkpoint, data: Path) -> Probes:
    bags = read_bags(data, classes=checkpoint.classes)
    first, _ = next(chunk_bags(bags.offsets, _MOST_VALUES // bags.width))
    if first.stop < len(bags):
        say(f"taking the first {first.stop:,} of {len(bags):,} bags")
        bags = bags.select(np.arange(first.stop))
    every = np.ones((len(bags), len(checkpoint.classes)), np.bool_)
    with naming(data), naming_bags(bags.ids):
        candidates = every if bags.candidates is None else bags.candidates
        return probes_for(checkpoint, np.asarray(bags.instances), bags.offsets, candidates)


def _plain(backend: Backend, instances: Floats, offsets: Indices) -> Prediction:
    return backend.predict(instances, offsets, None, False)


def _same_labels(backend: Backend, probes: Probes) -> int:
    labels = _plain(backend, probes.instances, probes.offsets).labels
    return int((labels == probes.probabilities.argmax(axis=1)).sum())


def _times(predict: Callable[..., object], probes: Probes, counts: list[int]) -> list[str]:
    times = []
    for count in counts:
        instances, offsets = probes.instances[: probes.offsets[count]], probes.offsets[: count + 1]
        predict(instances, offsets)  # a backend may prepare itself for each new shape
        samples: list[float] = []
        deadline = time.perf_counter() + _SECONDS
        while (start := time.perf_counter()) < deadline or len(samples) < _FEWEST_CALLS:
            predict(instances, offsets)
            samples.append(time.perf_counter() - start)
        times.append(f"{1e6 * statistics.median(samples):,.1f}")
    return times
