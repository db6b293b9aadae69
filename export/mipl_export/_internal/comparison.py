"""Every backend beside PyTorch, on the same bags: how far off it is, and how fast."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mipl_export._internal.export import convert
from mipl_export._internal.measuring import Measured, measure_backend, time_calls
from mipl_export._internal.probes import checked_probes
from mipl_export._internal.reference import probes_for
from mipl_runtime._internal.backends import PREFERENCE, Setup, run_safely
from mipl_runtime._internal.bags import chunk_bags, naming_bags
from mipl_runtime._internal.base import UnavailableError, aligned, counted, naming, say
from mipl_runtime._internal.io import read_bags
from mipl_runtime._internal.model import PRECISIONS, ModelFile, Probes
from mipl_training._internal.fitting import Checkpoint, load_checkpoint

_MOST_VALUES = 1 << 27  # of the user's bags, as they are held in memory
_SOME_BAGS = 256


def compare(source: Path, data: Path | None) -> tuple[str, bool]:
    """The report, and whether every backend that ran was within its precision's limits."""
    checkpoint = load_checkpoint(source)
    with naming(source):
        models = [convert(checkpoint, precision) for precision in PRECISIONS]
    probes = checked_probes(checkpoint) if data is None else _read_probes(checkpoint, data)
    total = len(probes.probabilities)
    counts = sorted({1, min(_SOME_BAGS, total), total})
    header = ["backend", "device", "precision", "parity", "largest", "mean", "same label"]
    rows = [
        [*header, *(counted(count, "bag") for count in counts)],
        [
            "torch",
            "cpu",
            "fp32",
            "reference",
            "",
            "",
            "",
            *_times(time_calls(checkpoint.predict, probes, counts)),
        ],
    ]
    notes, agreed = [], True
    with TemporaryDirectory() as folder:
        for setup in _contenders(models, Path(folder)):
            row = [setup.backend, setup.device, setup.model.precision]
            say(f"running {setup}, {setup.model.precision}")
            try:
                measured = run_safely(measure_backend, setup, probes, counts)
            except UnavailableError as error:
                row.append("not run")
                notes.append(f"{setup}: {error}")
            else:
                row += _cells(measured, total)
                agreed &= measured.difference.allowed
            rows.append(row + [""] * (len(rows[0]) - len(row)))
    kind = "synthetic bags" if data is None else "bags"
    method = (
        f"Differences in a probability from PyTorch's in float64, over {total:,} {kind}. "
        "Times are median microseconds a call, from and to NumPy arrays."
    )
    return "\n".join([aligned(rows), "", method, *dict.fromkeys(notes)]), agreed


def _contenders(models: list[ModelFile], folder: Path) -> Iterator[Setup]:
    for device, names in PREFERENCE.items():
        for name, model in product(names, models):
            if device in PRECISIONS[model.precision].devices:
                yield Setup(model, name, device, engine=folder / f"{model.precision}.engine")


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


def _cells(measured: Measured, total: int) -> list[str]:
    largest, mean, allowed = measured.difference
    figures = [f"{largest:.1e}", f"{mean:.1e}", f"{measured.same_labels:,} of {total:,}"]
    return ["ok" if allowed else "WRONG", *figures, *_times(measured.microseconds)]


def _times(microseconds: list[float]) -> list[str]:
    return [f"{time:,.1f}" for time in microseconds]
