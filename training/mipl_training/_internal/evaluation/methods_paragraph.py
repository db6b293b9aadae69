"""A paragraph for a paper's methods section, with the counts, settings and versions of a study."""

import platform
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from mipl_runtime._internal.base import counted
from mipl_runtime._internal.scores import MOST_TABULATED, CohortScores
from mipl_training._internal.evaluation.plan import Plan
from mipl_training._internal.evaluation.protocol import PlannedRun, Runs
from mipl_training._internal.runs import describe_features, library_versions


def methods_paragraph(plan: Plan, runs: Runs, scores: CohortScores) -> str:
    versions = _listed(f"{name} {number}" for name, number in library_versions().items())
    device = next(iter(runs.values()))[0].record()["device"]
    sentences = [
        *_data(plan, scores),
        plan.protocol,
        plan.separation,
        "Training saw only the readers' labels of its own bags, and the last epoch's model was tested.",
        *(f"{name} was trained with {_settings(own)}." for name, own in runs.items()),
        *_statistics(plan, scores),
        f"The analysis ran on {device}, with Python {platform.python_version()}, {versions}.",
    ]
    return " ".join(sentences)


def _data(plan: Plan, scores: CohortScores) -> Iterable[str]:
    bags, classes = plan.dataset.bags, plan.dataset.bags.class_names()
    sizes = np.diff(bags.offsets)
    cohort = f"The study had {len(bags):,} bags"
    if bags.slides is not None:
        cohort += f" made of {len(bags.slides.ids):,} slides"
    if bags.groups is not None:
        cohort += f", from {len(np.unique(bags.groups)):,} {plan.dataset.unit}s"
    if scores.by_site:
        sites = (
            f"{site or 'no given site'} ({counted(own.bags, 'test bag')})"
            for site, own in scores.by_site.items()
        )
        cohort += f" at {_listed(sites)}"
    yield f"{cohort}."
    yield f"A bag had a median of {np.median(sizes):,.0f} instances (from {sizes.min():,} to {sizes.max():,})."
    yield describe_features(bags)
    yield f"The {'ordered grades' if scores.ordinal else 'classes'} were {_listed(classes)}."
    assert bags.candidates is not None
    candidates = bags.candidates.sum(axis=1)
    if bags.readings is not None:
        readers = len(np.unique(bags.readings.readers))
        yield f"In all, {counted(readers, 'reader')} gave {counted(len(bags.readings), 'reading')}."
    yield f"A bag had {candidates.mean():.2f} candidate labels on average."
    yield f"The candidates of {counted((candidates > 1).sum(), 'bag')} named more than one class."
    if scores.lone_reader:
        yield "Each bag had one label, so the scores measure agreement with it."
    elif scores.by_class:
        counts = _listed(f"{one.bags:,} {classes[one.position]}" for one in scores.by_class)
        yield f"Of the test bags, {len(scores.labels):,} had a true label: {counts}."
    else:
        yield "There were no true labels, so the scores measure agreement with the readers."


def _settings(runs: list[PlannedRun]) -> str:
    """Defaults follow the training bags, so they may differ between folds."""
    by_fold = [asdict(run.job.settings) for run in runs]
    values = {
        name: dict.fromkeys(str(own[name]).lower() for own in by_fold)
        for name in by_fold[0]
        if name != "method"
    }
    return _listed(f"{name.replace('_', ' ')} {' or '.join(own)}" for name, own in values.items())


def _statistics(plan: Plan, scores: CohortScores) -> Iterable[str]:
    if scores.cohort.readings is not None or "kappa" in scores.overall:
        weights = " with quadratic weights" if scores.ordinal else ""
        yield f"Agreement is Cohen's kappa{weights}, in which a reading of several classes is shared evenly among them."
    if plan.divisions[1:]:
        yield "The test folds' predictions were pooled."
    if plan.divisions[1:] and len(scores.classes) <= MOST_TABULATED:
        yield (
            "For sensitivity and specificity, each fold's threshold was the class's prevalence in its training folds, "
            "which maximises Youden's index for a calibrated model."
        )
    if any(estimate.interval for estimate in scores.overall.values()):
        unit = "bag" if scores.groups is None else plan.dataset.unit
        yield (
            "The 95% intervals are Wilson intervals with continuity correction, at an effective sample size from the "
            f"jackknife variance over {unit}s. They are not adjusted for multiple comparisons."
        )


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
