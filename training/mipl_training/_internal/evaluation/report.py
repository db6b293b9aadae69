"""The results as text for the terminal, as JSON, as tables and as one self-contained HTML page."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Indices, counted, printable, write_file
from mipl_runtime._internal.predictions import Table, write_csv
from mipl_runtime._internal.reports import (
    Heading,
    Paragraph,
    Part,
    Section,
    cohort_parts,
    companion_files,
    csv_bytes,
    drawing,
    render_page,
    under,
)
from mipl_runtime._internal.scores import Rows, cohort_text, differences, text_table, without_empty_columns
from mipl_training._internal.evaluation import splits_page
from mipl_training._internal.evaluation.cross_validation import predict_out_of_fold
from mipl_training._internal.evaluation.folder import Content, StudyFolder
from mipl_training._internal.evaluation.methods_paragraph import methods_paragraph
from mipl_training._internal.evaluation.plan import Plan
from mipl_training._internal.evaluation.protocol import Runs
from mipl_training._internal.evaluation.summary import DatasetResult, summarise
from mipl_training._internal.evaluation.variants import Variant
from mipl_training._internal.runs import write_json

_RESULTS_VERSION = 1
_PAGE, _NUMBERS, _PREDICTIONS = "report.html", "results.json", "predictions.csv"
_READERS, _METHODS, _BASELINE = "readers.csv", "methods.txt", "baseline-predictions.csv"
_READER_COLUMNS = (
    "dataset",
    "method",
    "reader",
    "readings",
    "kappa_model",
    "kappa_others",
    "kappa_difference",
    "kappa_truth",
    "grade_offset",
)


class Report:
    """It refuses at once a folder in which it would replace anything but its own earlier files."""

    def __init__(self, plans: Sequence[Plan], variants: Sequence[Variant], folder: Path) -> None:
        self._plans, self._variants = plans, variants
        self._finished: list[str] = []
        self._numbers: list[dict[str, Any]] = []
        planned = [key for plan in plans for variant in variants for key in plan.keys(variant)]
        self._folder = StudyFolder(folder, planned, [_PAGE, _NUMBERS, *self._other_names()])

    def add(self, plan: Plan, runs: Runs) -> str:
        """Take in one data set, and return its text."""
        self._finished += [
            key for variant in self._variants if variant.name in runs for key in plan.keys(variant)
        ]
        result = summarise(
            plan, self._variants, {name: [run.record() for run in own] for name, own in runs.items()}
        )
        self._numbers.append(asdict(result))
        return "\n".join([self._add(plan, runs, result), *result.remarks()])

    def write(self, failures: Sequence[str]) -> list[Path]:
        """Returns what is in the folder itself."""
        with drawing():
            failed = (
                Paragraph(f"This run failed, so its method is left out: {one}", "warning") for one in failures
            )
            parts = [*failed, *self._parts()]
        numbers = {"version": _RESULTS_VERSION, "data_sets": self._numbers, "failures": failures}
        files = {
            _PAGE: render_page(parts),
            _NUMBERS: partial(write_json, content=numbers),
            **self._other_files(),
            **companion_files(parts),
        }
        self._folder.write(files, self._finished)
        return [self._folder.path / name for name in dict.fromkeys(name.partition("/")[0] for name in files)]

    def _add(self, plan: Plan, runs: Runs, result: DatasetResult) -> str:
        raise NotImplementedError

    def _parts(self) -> Iterable[Part]:
        raise NotImplementedError

    def _other_names(self) -> Iterable[str]:
        return ()

    def _other_files(self) -> dict[str, Content]:
        return {}


class SplitsReport(Report):
    """Of numbered splits, whose scores are averaged."""

    def __init__(self, plans: Sequence[Plan], variants: Sequence[Variant], folder: Path) -> None:
        super().__init__(plans, variants, folder)
        self._results: list[DatasetResult] = []

    def _add(self, plan: Plan, runs: Runs, result: DatasetResult) -> str:
        self._results.append(result)
        names = ["candidate_likelihood", "candidate_rate"]
        if result.labelled:
            names = ["accuracy", "balanced_accuracy", "calibration_error"]
        tables = [
            text_table(rows)
            for rows in (splits_page.score_rows(result, names), splits_page.site_rows(result))
            if rows[1:]
        ]
        heading = f"{printable(result.data)}: mean ± standard deviation, splits: {len(plan.divisions)}"
        return "\n".join([heading, *tables, result.kept_apart])

    def _parts(self) -> Iterable[Part]:
        yield from (Paragraph(remark, "warning") for result in self._results for remark in result.remarks())
        yield from splits_page.splits_parts(self._results)


class FoldsReport(Report):
    """Of folds, whose predictions are pooled and scored once.

    folds/fold-N.npz has a fold's test bags, and folds/METHOD/fold-N.pt the model that did not see them.
    """

    def __init__(self, plans: Sequence[Plan], variants: Sequence[Variant], folder: Path) -> None:
        own_names = _folder_names([Path(plan.dataset.name).stem for plan in plans]) if plans[1:] else [""]
        self._own_names = dict(zip(plans, own_names, strict=True))
        names = [variant.name for variant in variants]
        self._method_folders = dict(zip(names, _folder_names(names), strict=True))
        self._prediction_names = {one.name: _BASELINE if one.baseline else _PREDICTIONS for one in variants}
        super().__init__(plans, variants, folder)
        # Each comes with its methods paragraph and remarks.
        self._sections: list[tuple[Plan, Section, str, list[str]]] = []
        self._predictions: dict[str, list[Table]] = {}  # by their file
        self._readers: Rows = []
        self._folds: dict[str, Content] = {}

    def _add(self, plan: Plan, runs: Runs, result: DatasetResult) -> str:
        name, count = plan.dataset.name, len(plan.divisions)
        found = {method: predict_out_of_fold(plan, method, own) for method, own in runs.items()}
        first = next(iter(found.values()))
        scores = {method: own.scores for method, own in found.items()}
        section = Section(name, plan.protocol, plan.separation, scores, first.folds if count > 1 else None)
        agreements = section.agreements
        self._sections.append((plan, section, methods_paragraph(plan, runs, first.scores), result.remarks()))
        for method, predicted in found.items():
            self._predictions.setdefault(self._prediction_names[method], []).append(predicted.predictions)
        for method, agreement in agreements.items():
            for one in agreement.readers:
                estimates = one.model, one.others, one.difference, one.truth, one.offset
                self._readers.append([name, method, one.name, one.readings, *estimates])

        for number, division in enumerate(plan.divisions, 1):
            self._folds[self._fold_name(plan, number)] = partial(_save_bags, plan.dataset.bags, division.test)
            for method, own in runs.items():
                self._folds[self._fold_name(plan, number, method)] = partial(_copy, own[number - 1].model)

        numbers, gaps = self._numbers[-1], differences(scores)
        numbers |= {"folds": count, "fold_names": plan.fold_names}
        for entry in numbers["methods"]:
            method = entry["name"]
            entry["out_of_fold"] = scores[method].as_json()
            entry["differences"] = {score: gap.as_json() for score, gap in gaps.get(method, {}).items()}
            entry["readers"] = agreements[method].as_json() if method in agreements else None
        heading = (
            f"{printable(name)}: out-of-fold scores of {first.scores.bags:,} bags in {counted(count, 'fold')}"
        )
        return f"{heading}\n{cohort_text(scores, plan.separation, next(iter(agreements.values()), None))}"

    def _parts(self) -> Iterable[Part]:
        for plan, section, paragraph, remarks in self._sections:
            heading, *parts = under(self._own_names[plan], cohort_parts(section))
            yield from (heading, *(Paragraph(remark, "warning") for remark in remarks), *parts)
            yield from (Heading("Methods"), Paragraph(paragraph))

    def _other_names(self) -> Iterable[str]:
        yield from (*self._prediction_names.values(), _METHODS)
        for plan in self._plans:
            if plan.dataset.bags.readings is not None:
                yield _READERS
            for number in range(1, len(plan.divisions) + 1):
                yield from (self._fold_name(plan, number, method) for method in (None, *self._method_folders))

    def _other_files(self) -> dict[str, Content]:
        paragraphs = "\n\n".join(paragraph for _, _, paragraph, _ in self._sections)
        files: dict[str, Content] = {
            **{name: _as_csv(tables) for name, tables in self._predictions.items()},
            _METHODS: f"{paragraphs}\n".encode(errors="replace"),
        }
        if self._readers:
            files[_READERS] = csv_bytes(without_empty_columns([[*_READER_COLUMNS], *self._readers]))
        return files | self._folds

    def _fold_name(self, plan: Plan, number: int, method: str | None = None) -> str:
        name = f"fold-{number}.npz" if method is None else f"{self._method_folders[method]}/fold-{number}.pt"
        return Path("folds", self._own_names[plan], name).as_posix()


def _folder_names(names: Sequence[str]) -> list[str]:
    """Plain enough for a shell, and numbered if two would be alike."""
    plain = [re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:100] or "bags" for name in names]
    if len({name.casefold() for name in plain}) == len(plain):
        return plain
    return [f"{number}-{name}" for number, name in enumerate(plain, 1)]


def _as_csv(tables: Sequence[Table]) -> bytes:
    file = io.BytesIO()
    write_csv(file, *tables)
    return file.getvalue()


def _save_bags(bags: Bags, chosen: Indices, path: Path) -> None:
    bags.select(chosen).save(path)


def _copy(source: Path, path: Path) -> None:
    write_file(path, source.read_bytes())
