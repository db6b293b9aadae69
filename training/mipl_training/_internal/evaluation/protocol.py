"""Every method on every split or fold of a data set. A finished run is kept on disk, and never trained again."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from mipl_runtime._internal.base import InputError, make_folder, naming, printable, say
from mipl_runtime._internal.scores import confusion_lists, reliability, score_cohort
from mipl_training._internal.evaluation.parallel import Failure, Job, JobResult, run_jobs
from mipl_training._internal.evaluation.plan import Plan, digest
from mipl_training._internal.evaluation.variants import Variant
from mipl_training._internal.fitting import Route, describe_device
from mipl_training._internal.methods import resolve_settings
from mipl_training._internal.runs import code_digest, write_json

Record = dict[str, Any]  # of one method on one split or fold


class PlannedRun(NamedTuple):
    job: Job
    path: Path  # of its record

    @property
    def finished(self) -> bool:
        return self.path.exists() and (self.job.model is None or self.job.model.exists())

    @property
    def model(self) -> Path:
        """Only a fold keeps one."""
        assert self.job.model is not None
        return self.job.model

    def record(self) -> Record:
        try:
            record: Record = json.loads(self.path.read_bytes())
        except ValueError:
            raise InputError(f"{self.path}: is damaged: delete it, and that run is trained again") from None
        return record


Runs = dict[str, list[PlannedRun]]  # by the variant's name, in the order of the plan


def evaluate_dataset(
    plan: Plan, variants: Sequence[Variant], route: Route, folder: Path
) -> tuple[Runs, list[str]]:
    """The runs of each variant that finished them all, and a line for each run that failed."""
    name = plan.dataset.name
    runs = _list_runs(plan, variants, route, make_folder(folder / "splits"))
    distinct = {run.path: run for own in runs.values() for run in own}.values()
    pending = [run for run in distinct if not run.finished]
    if done := len(distinct) - len(pending):
        say(f"{name}: {done} of {len(distinct)} runs {'is' if done == 1 else 'are'} already in {folder}")
    failed: dict[Path, str] = {}
    with closing(run_jobs([run.job for run in pending], route.device, capture=route.captured)) as outcomes:
        for outcome in tqdm(outcomes, printable(Path(name).stem), len(distinct), initial=done, unit="run"):
            run = pending[outcome.position]
            if isinstance(outcome, Failure):
                failed[run.path] = outcome.cause
            else:
                write_json(run.path, _record(run.job, outcome, route))
    failures = [
        f"{name}, {plan.unit} {number}, --method {variant}: {failed[run.path]}"
        for variant, own in runs.items()
        for number, run in enumerate(own, 1)
        if run.path in failed
    ]
    return {variant: own for variant, own in runs.items() if all(run.finished for run in own)}, failures


def _list_runs(plan: Plan, variants: Sequence[Variant], route: Route, folder: Path) -> Runs:
    """A record's name has a hash of all that decides it, so a change in any of that trains afresh."""
    bags, name = plan.dataset.bags, plan.dataset.name
    scored_by = digest(*(None if known is None else known.tolist() for known in (bags.labels, bags.sites)))
    runs: Runs = {variant.name: [] for variant in variants}
    for number, division in enumerate(plan.divisions, 1):
        training = bags.select(division.training)  # a copy, so one division at a time
        traced = plan.benchmark and number == 1
        for variant in variants:
            with naming(name):
                settings = resolve_settings(training, name, **variant.chosen)
            causes = (
                plan.digests[number - 1],
                scored_by,
                asdict(settings),
                traced,
                route.device.type,
                code_digest(),
            )
            path = folder / f"{variant.method}-{number}-{digest(*causes)}.json"
            model = path.with_suffix(".pt").absolute() if plan.folds else None
            runs[variant.name].append(PlannedRun(Job(bags, division, settings, traced, model), path))
        del training
    return runs


def _record(job: Job, outcome: JobResult, route: Route) -> Record:
    test = job.bags.select(job.division.test)
    scores = score_cohort(outcome.probabilities, test, test.class_names(), sites=test.sites)
    probabilities, labels = scores.probabilities, scores.labels
    return {
        **scores.numbers(),
        "by_site": {site: own.numbers() for site, own in scores.by_site.items()},
        "remarks": outcome.remarks,
        "learned_nothing": outcome.learned_nothing,
        "seconds": outcome.seconds,
        "device": describe_device(route.device),
        "route": route.name,
        "settings": asdict(job.settings),
        "reliability": reliability(probabilities, labels).tolist(),
        "confusion": confusion_lists(probabilities, labels),
        "trace": outcome.trace,
    }
