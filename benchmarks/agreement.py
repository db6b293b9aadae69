"""What int8 costs and saves on a cohort of real tile features, which is not part of the project."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.cohorts import DATA, make_cohort
from benchmarks.timing import markdown
from mipl_export._internal.export import convert
from mipl_runtime import Classifier
from mipl_runtime._internal.base import say
from mipl_training import MiplClassifier

_SEEDS = range(4)  # the first gives the training slides, and each gives 300 test slides
_SUFFIXES = (".onnx", ".mipl")


def run(device: str) -> list[dict[str, Any]]:
    if device != "cpu":
        return []
    if not DATA.exists():
        say(f"agreement is not measured: there is no {DATA}")
        return []
    with TemporaryDirectory() as name:
        folder, sizes = Path(name), {}
        checkpoint = MiplClassifier(device="cpu").fit(make_cohort("A", _SEEDS[0])[0]).checkpoint_
        for precision in ("fp32", "int8"):
            model = convert(checkpoint, precision)
            for suffix, form in zip(_SUFFIXES, (model, model.without_graph()), strict=True):
                sizes[precision + suffix] = (folder / (precision + suffix)).write_bytes(form.to_bytes())
        classifiers = [Classifier.load(folder / f"{name}.onnx", device="cpu") for name in ("fp32", "int8")]
        results = []
        for seed in _SEEDS:
            _, bags = make_cohort("A", seed)
            results.append(
                [model.predict(bags.instances, bags.offsets).probabilities for model in classifiers]
            )
    full, narrow = np.concatenate(results, axis=1)
    errors = np.abs(narrow - full).max(axis=1)
    return [
        {
            "bags": len(full),
            "same_labels": int((narrow.argmax(axis=1) == full.argmax(axis=1)).sum()),
            "mean_difference": float(errors.mean()),
            "largest_difference": float(errors.max()),
            "bytes": sizes,
        }
    ]


def format_table(rows: list[dict[str, Any]]) -> str:
    (row,) = rows
    shares = [row["bytes"][f"int8{suffix}"] / row["bytes"][f"fp32{suffix}"] for suffix in _SUFFIXES]
    sizes = [f"Size of the `{suffix}` file" for suffix in _SUFFIXES]
    return markdown(
        [
            ["Same label as fp32", "Mean change of a probability", "Largest change", *sizes],
            [
                f"{row['same_labels']:,} of {row['bags']:,}",
                f"{row['mean_difference']:.4f}",
                f"{row['largest_difference']:.3f}",
                *(f"{share:.1%}" for share in shares),
            ],
        ]
    )
