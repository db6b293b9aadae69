"""Small learnable bags, and quick ways to train on them and to run a command."""

import importlib
import sys
import warnings
from dataclasses import dataclass

import h5py
import numpy as np
import torch

from mipl_runtime import Bags
from mipl_runtime._internal.backends import library
from mipl_training._internal.fitting import Checkpoint, Trainer
from mipl_training._internal.methods import resolve_settings

CPU = torch.device("cpu")
CLASSES = ("stroma", "tumour", "mucosa", "débris")


def offsets_of(sizes):
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def make_bags(count=160, *, seed=0, width=6, sizes=(3, 6), shares=(1, 1, 1, 1)):
    """The first two instances of a bag lie near its class's centre, and the rest are noise.

    Features differ in scale by up to 1e5, as real ones do. Each bag has one false label.
    """
    random = np.random.default_rng(seed)
    centres = 3.5 * np.linalg.qr(np.random.default_rng(99).standard_normal((width, len(CLASSES))))[0].T
    labels = random.choice(len(CLASSES), count, p=np.divide(shares, sum(shares)))
    offsets = offsets_of(random.integers(sizes[0], sizes[1] + 1, count))
    instances = 0.7 * random.standard_normal((offsets[-1], width))
    instances[offsets[:-1]] += centres[labels]
    instances[np.minimum(offsets[:-1] + 1, offsets[1:] - 1)] += centres[labels]
    candidates = np.zeros((count, len(CLASSES)), bool)
    candidates[np.arange(count), labels] = True
    candidates[np.arange(count), (labels + random.integers(1, len(CLASSES), count)) % len(CLASSES)] = True
    scales = np.logspace(-1, 4, width) if width < 784 else 1
    ids = [f"bag-{index:03}" for index in range(count)]
    arrays = {"candidates": candidates, "labels": labels, "classes": CLASSES, "ids": ids}
    return Bags.from_arrays((instances + 4) * scales, offsets, **arrays)


def open_in_onnxruntime(graph):
    """On one thread, since ONNX Runtime's others spin while they wait."""
    options = library().SessionOptions()
    options.intra_op_num_threads = 1
    return library().InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def write_h5(path, extractor=None, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        if extractor:
            file.attrs["extractor"] = extractor


def write_cohort(bags, folder, extractor=None):
    """A file for each bag, with its instances on a grid three tiles wide."""
    folder.mkdir(exist_ok=True)
    for name, rows in zip(bags.ids, np.split(bags.instances, bags.offsets[1:-1]), strict=True):
        write_h5(
            folder / f"{name}.h5",
            extractor,
            features=rows,
            coords=256 * np.c_[np.divmod(range(len(rows)), 3)],
        )
    return folder


def start_trainer(bags, device=CPU, padded=False, **chosen):
    return Trainer(bags, resolve_settings(bags, **chosen), device, padded=padded)


def run_epochs(trainer, count=None):
    for _ in range(trainer.settings.epochs - trainer.epoch if count is None else count):
        trainer.start_epoch()
        trainer.finish_epoch()
    return trainer


def train(bags, device=CPU, **chosen):
    return Checkpoint(start_trainer(bags, device, **chosen).run(), bags.class_names())


def accuracy(predictor, bags):
    return (predictor.predict(bags.instances, bags.offsets).labels == bags.labels).mean()


def same_weights(first, second):
    return all(torch.equal(tensor, second.state_dict()[name]) for name, tensor in first.state_dict().items())


COMMANDS = {
    "mipl-train": "mipl_training._internal.cli.train",
    "mipl-eval": "mipl_training._internal.cli.evaluate",
    "mipl-data": "mipl_training._internal.cli.data",
    "mipl-export": "mipl_export._internal.cli",
    "mipl-compare": "mipl_export._internal.compare_cli",
    "mipl-serve": "mipl_runtime._internal.cli.serve",
    "mipl-infer": "mipl_runtime._internal.cli.infer",
}


@dataclass
class Finished:
    code: int
    out: str
    err: str

    def refusal(self):
        """The one line of a command that refused its input."""
        assert self.code == 2, self.err
        assert self.out == ""
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.err.endswith(line + "\n")
        return line


def run_in_process(monkeypatch, capfd, command, *arguments):
    """As a shell would, but without importing torch again."""
    monkeypatch.setattr(sys, "argv", [command, *map(str, arguments)])
    capfd.readouterr()
    code = 0
    with warnings.catch_warnings(action="default"):
        try:
            importlib.import_module(COMMANDS[command]).main()
        except SystemExit as stop:
            code = stop.code
    return Finished(code, *capfd.readouterr())
