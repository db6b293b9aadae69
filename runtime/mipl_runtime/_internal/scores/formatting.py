"""Scores in words and in tables, which the terminal and the reports share."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mipl_runtime._internal.base import Texts, aligned, counted
from mipl_runtime._internal.scores.cohort import MOST_SITES, MOST_VALUES, CohortScores
from mipl_runtime._internal.scores.intervals import FEWEST_GROUPS, Estimate
from mipl_runtime._internal.scores.readers import Agreement

Cell = str | int | float | Estimate | None
Rows = list[list[Cell]]  # the first is the header
Methods = Mapping[str, CohortScores]  # of the same bags, by the name of what made the predictions

MOST_TABULATED = 30  # classes

_COMPARED = ("balanced_accuracy", "accuracy", "kappa", "mean_auroc", "candidate_likelihood", "reading_rate")
_BY_SITE = ("accuracy", "balanced_accuracy", "kappa", "mean_auroc")
_BY_SITE_WITHOUT_LABELS = ("reading_rate", "candidate_rate", "candidate_likelihood")


def describe_split(divisions: Iterable[tuple[Texts | None, Texts | None]], unit: str = "patient") -> str:
    """Given the groups of each split's training bags and test bags. It names no group, as reports get shared."""
    for training, test in divisions:
        if training is None or test is None:
            return (
                "Split by bag only, as no groups were given for both sides: "
                "if bags share a patient or a slide, these scores are too high."
            )
        if (shared := np.intersect1d(training, test)).size:
            return (
                f"Split by bag only: the training and the test set share {counted(len(shared), 'group')}, "
                "so these scores are too high."
            )
    return f"Split by {unit}: no group of bags is in both the training and the test set."


def formatted(rows: Rows) -> list[list[str]]:
    """Every cell as text."""

    def text(cell: Cell, column: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return cell or ""
        if isinstance(cell, int):
            return f"{cell:,}"
        return format(cell, "+.3f" if str(column).startswith("difference") else ".3f")

    return [list(map(text, row, rows[0])) for row in rows]


def text_table(rows: Rows) -> str:
    return aligned(formatted(rows))


def overall_rows(methods: Methods) -> Rows:
    first = _first(methods)
    rows: Rows = [
        [first.title(name), *(one.overall.get(name) for one in methods.values())] for name in first.overall
    ]
    return [["score", *methods], *rows]


def class_rows(scores: CohortScores) -> Rows:
    rows: Rows = [[scores.classes[one.position], one.bags, one.auroc, one.auprc] for one in scores.by_class]
    return [["class", "bags", "AUROC", "AUPRC"], *rows]


def confusion_rows(corner: str, classes: Sequence[str], counts: Sequence[Sequence[Cell]]) -> Rows:
    rows: Rows = [[label, *row] for label, row in zip(classes, counts, strict=True)]
    return [[corner, *classes], *rows]


def site_rows(scores: CohortScores) -> Rows:
    names = [
        name for name in (_BY_SITE if scores.by_class else _BY_SITE_WITHOUT_LABELS) if name in scores.overall
    ]
    rows: Rows = [
        [site or "(no site)", own.bags, *(own.overall.get(name) for name in names)]
        for site, own in scores.by_site.items()
    ]
    return [["site", "bags", *map(scores.title, names)], *rows]


def reader_rows(agreement: Agreement) -> Rows:
    """With the columns that some reader has."""
    rows: Rows = [
        ["reader", "readings", "with the model", "with the other readers", "difference", "the model agrees"]
    ]
    for one in [*agreement.readers, *([agreement.pooled] if agreement.readers[1:] else [])]:
        verdict = judge(one.difference, "more", "less", "no clear difference")
        rows.append([one.name, one.readings, one.model, one.others, one.difference, verdict])
    return without_empty_columns(rows)


def without_empty_columns(rows: Rows) -> Rows:
    filled = [
        column for column in zip(*rows, strict=True) if any(cell not in (None, "") for cell in column[1:])
    ]
    return [list(row) for row in zip(*filled, strict=True)]


def differences(methods: Methods) -> dict[str, dict[str, Estimate]]:
    """Each later method's scores less the first's."""
    (_, first), *others = methods.items()
    return {
        method: {
            name: one.overall[name] - first.overall[name]
            for name in _COMPARED
            if name in first.overall and name in one.overall
        }
        for method, one in others
    }


def comparison_rows(methods: Methods) -> Rows:
    rows: Rows = [
        [method, _first(methods).title(name), gap, judge(gap, "better", "worse", "no clear difference")]
        for method, gaps in differences(methods).items()
        for name, gap in gaps.items()
    ]
    return [["method", "score", f"difference from {next(iter(methods))}", "verdict"], *rows]


def judge(gap: Estimate | None, above: str, below: str, unclear: str) -> str:
    """By where the interval of a difference lies."""
    if gap is None or gap.interval is None:
        return ""
    low, high = gap.interval
    return above if low > 0 else below if high < 0 else unclear


def notes(scores: CohortScores) -> list[str]:
    """How to read the tables."""
    lines, cohort = [_about_intervals(scores)], scores.cohort
    if scores.lone_reader:
        lines.append(
            "Each bag has one label and no other reading, so these scores measure agreement with whoever gave it. "
            "They are accuracy only if that label is the truth."
        )
    if 0 < len(scores.labels) < scores.bags:
        lines.append(
            f"The scores that need a true label count only the {counted(len(scores.labels), 'bag')} with one."
        )
    if len(scores.labels) and len(scores.by_class) < len(scores.classes):
        absent = len(scores.classes) - len(scores.by_class)
        lines.append(f"Classes that are no bag's true label, here {absent:,}, are left out of the means.")
    if "candidate_likelihood" in scores.overall:
        lines.append(
            "Candidate likelihood is the mean log of the probability given to a bag's candidates together: "
            "0 is the best. Candidate rate is how often the prediction is a candidate."
        )
    if "reading_rate" in scores.overall:
        lines.append(
            "Agreement with the readers is the share of their readings that name the predicted class. "
            "No prediction can reach 1 where they disagree with each other."
        )
    if "candidate_likelihood" in scores.overall and not len(scores.labels):
        lines.append(
            "With no true labels, these measure agreement with the readers, not accuracy: "
            "an error that the readers and the model share goes unseen."
        )
    if cohort.candidates is not None and (undecided := int(cohort.candidates.all(axis=1).sum())):
        lines.append(
            f"Every class is a candidate of {counted(undecided, 'bag')}, so any prediction satisfies those."
        )
    if cohort.sites is not None and not scores.by_site and any(cohort.sites):
        lines.append(f"There are no results for each site, as there are over {MOST_SITES} sites.")
    return lines


def cohort_text(methods: Methods, separation: str, agreement: Agreement | None = None) -> str:
    """For a terminal: every method's overall scores, and the first one's for each class, site and reader."""
    name, first = next(iter(methods.items()))
    parts, own = [text_table(overall_rows(methods))], []
    if len(methods) > 1:
        parts.append(text_table(comparison_rows(methods)))
    if 0 < len(first.by_class) <= MOST_TABULATED:
        own.append(text_table(class_rows(first)))
    elif first.by_class:
        own.append("The report has each class's scores: there are too many to list here.")
    if first.by_class and len(first.classes) <= MOST_TABULATED:
        corner = f"{'reader' if first.lone_reader else 'true'} \\ predicted"
        own.append(text_table(confusion_rows(corner, first.classes, first.confusion().tolist())))
    if first.by_site:
        own.append(text_table(site_rows(first)))
    if agreement is not None:
        header, *rows = reader_rows(agreement)
        shown = rows if len(rows) <= MOST_TABULATED else rows[-1:]
        own.append(f"{first.title('kappa')} of each reader:\n{text_table([header, *shown])}")
    if own and len(methods) > 1:
        own[0] = f"{name}:\n{own[0]}"
    return "\n\n".join([*parts, *own, "\n".join([separation, *notes(first)])])


def _about_intervals(scores: CohortScores) -> str:
    drawn = f"{scores.bags:,} bags" if scores.groups is None else f"{scores.groups:,} whole groups"
    if any(estimate.interval for estimate in scores.overall.values()):
        return (
            f"In brackets are 95% intervals, for a sample of {drawn}. "
            "They leave out the variation between one training and another."
        )
    if scores.cohort.probabilities.size > MOST_VALUES:
        return f"There are no intervals, as bags times classes is over {MOST_VALUES:,}."
    kind = "bags" if scores.groups is None else "groups"
    return f"There are no intervals, as fewer than {FEWEST_GROUPS} {kind} cannot give one that holds."


def _first(methods: Methods) -> CohortScores:
    return next(iter(methods.values()))
