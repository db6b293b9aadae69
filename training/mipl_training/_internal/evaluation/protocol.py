"""Every method on every split of a data set. A finished split is kept on disk, and never trained again."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mipl_runtime._internal.base import InputError, make_folder, naming, printable, say
from mipl_training._internal.datasets import Dataset
from mipl_training._internal.evaluation.side_by_side import Failure, Job, Outcome, run_jobs
from mipl_training._internal.evaluation.variants import Variant
from mipl_training._internal.fitting import Route, describe_device
from mipl_training._internal.methods import resolve_settings
from mipl_training._internal.runs import (
    confusion,
    fingerprint,
    labelled,
    reliability,
    score_predictions,
    write_json,
)

_Record = dict[str, Any]  # one method on one split


def evaluate_dataset(
    dataset: Dataset, variants: list[Variant], split_count: int, route: Route, folder: Path
) -> tuple[dict[str, list[_Record]], list[str]]:
    """The records, by split, of each variant that finished all its splits, and a line for each run that failed."""
    splits = [dataset.split(number) for number in range(1, split_count + 1)]
    keys = [(fingerprint(training), fingerprint(test, labels=True)) for training, test in splits]
    release = version("promipl")
    paths: dict[str, list[Path]] = {variant.name: [] for variant in variants}
    jobs: dict[Path, Job] = {}
    for variant in variants:
        for index, (training, test) in enumerate(splits):
            with naming(dataset.name):
                settings = resolve_settings(training, dataset.name, **variant.chosen)
            causes = (
                keys[index],
                asdict(settings),
                route.device.type,
                release,
            )  # a change in any trains afresh
            digest = hashlib.sha256(repr(causes).encode()).hexdigest()
            path = folder / "splits" / f"{variant.method}-{index + 1}-{digest[:16]}.json"
            paths[variant.name].append(path)
            jobs[path] = Job(training, test, settings, traced=index == 0)

    make_folder(folder / "splits")
    pending = [path for path in jobs if not path.exists()]
    if done := len(jobs) - len(pending):
        say(f"{dataset.name}: {done} of {len(jobs)} runs are already in {folder}")
    outcomes = run_jobs([jobs[path] for path in pending], route.device, capture=route.captured)
    failed: dict[Path, str] = {}
    for outcome in tqdm(outcomes, printable(Path(dataset.name).stem), len(jobs), initial=done, unit="run"):
        path = pending[outcome.position]
        if isinstance(outcome, Failure):
            failed[path] = outcome.cause
        else:
            write_json(path, _record(jobs[path], outcome, route))
    records = {
        name: list(map(_read_record, files))
        for name, files in paths.items()
        if failed.keys().isdisjoint(files)
    }
    return records, [
        f"{dataset.name}, split {number}, --method {name}: {failed[path]}"
        for name, files in paths.items()
        for number, path in enumerate(files, 1)
        if path in failed
    ]


def _record(job: Job, outcome: Outcome, route: Route) -> _Record:
    probabilities, labels = labelled(outcome.probabilities, job.test)
    return {
        **score_predictions(outcome.probabilities, job.test),
        "seconds": outcome.seconds,
        "device": describe_device(route.device),
        "route": route.name,
        "settings": asdict(job.settings),
        "reliability": reliability(probabilities, labels).tolist(),
        "confusion": confusion(probabilities, labels).tolist(),
        "trace": outcome.trace,
    }


def _read_record(path: Path) -> _Record:
    try:
        record: _Record = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: is damaged: delete it, and that split is trained again") from None
    return record
