"""The report on one cohort, with or without true labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mipl_runtime._internal.base import Floats, Indices, InputError, check_replaceable, counted, write_file
from mipl_runtime._internal.diagnostics import CohortShift, NovelTile
from mipl_runtime._internal.reports.classes import class_parts
from mipl_runtime._internal.reports.page import Heading, Paragraph, Part, Tabular, drawing, render_page, under
from mipl_runtime._internal.reports.readers import reader_parts
from mipl_runtime._internal.reports.shift import novelty_parts, prediction_parts
from mipl_runtime._internal.scores import (
    Agreement,
    Methods,
    comparison_rows,
    notes,
    overall_rows,
    score_readers,
    site_rows,
)

_MARK, _HEAD_BYTES = b"<title>MIPL evaluation</title>", 1000


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    protocol: str  # where the predictions come from
    separation: str  # what the scored bags share with the training bags
    methods: Methods
    folds: Indices | None = None  # each bag's, from 1, if there are several

    @cached_property
    def agreements(self) -> dict[str, Agreement]:
        """By method, if it is known who said what."""
        return {name: found for name, scores in self.methods.items() if (found := score_readers(scores))}


def cohort_parts(section: Section) -> Iterator[Part]:
    """Call it inside `drawing`."""
    yield from _opening(section)
    yield from _scores(section)


def check_report(path: Path) -> None:
    """Before the work of `mipl-infer`."""
    if path.suffix.lower() != ".html":
        raise InputError(f"{path}: give --report an .html file")
    check_replaceable(path, "a report", lambda file: _MARK in file.read(_HEAD_BYTES), option="--report")


def write_cohort_report(
    path: Path,
    section: Section,
    shift: CohortShift | None,
    novelty: Floats | None,
    tiles: Sequence[NovelTile],
) -> None:
    """For `mipl-infer`, whose `section` has one method."""
    (scores,) = section.methods.values()
    with drawing():
        parts = list(_opening(section))
        if shift is not None:
            parts.append(Paragraph(shift.verdict, "warning" if shift.differs else "finding"))
        parts += [*_scores(section), *novelty_parts(novelty, tiles)]
        parts += prediction_parts(scores.predicted, scores.classes)
    write_file(path, render_page(parts))


def _opening(section: Section) -> Iterator[Part]:
    first = next(iter(section.methods.values()))
    counts = counted(first.bags, "bag") + (f" in {counted(first.groups, 'group')}" if first.groups else "")
    if first.bags < len(first.predicted):
        counts = f"Of {counted(len(first.predicted), 'bag')}, the scores count {counts}"
    if not first.lone_reader:
        counts += (
            f", {len(first.labels):,} with a true label" if len(first.labels) else ", with no true labels"
        )
    classes = (
        f"The grades are {' < '.join(first.classes)}"
        if first.ordinal
        else f"There are {len(first.classes):,} classes"
    )
    yield Heading(section.title, 2)
    yield Paragraph(f"{counts}. {classes}. {section.protocol}")
    yield Paragraph(section.separation, "finding")


def _scores(section: Section) -> Iterator[Part]:
    methods = section.methods
    first = next(iter(methods.values()))
    if not first.overall:
        return
    yield Heading("Scores")
    yield Tabular("scores", "Over all the bags that are scored.", overall_rows(methods))
    if len(methods) > 1:
        caption = (
            "Methods are compared on the same bags. A difference is clear when its interval leaves out 0."
        )
        yield Tabular("methods-compared", caption, comparison_rows(methods))
    yield Paragraph(" ".join(notes(first)), "note")
    if section.agreements:
        yield from reader_parts(first, section.agreements)
    if first.by_site:
        yield Heading("Each site")
        for name, scores in methods.items():
            yield Tabular(f"{name}-sites", f"{name}, on the bags of each site.", site_rows(scores))
    for name, scores in methods.items():
        yield from under(name, class_parts(name, scores, section.folds))
