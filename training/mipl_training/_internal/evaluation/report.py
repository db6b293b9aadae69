"""The results as a table for the terminal, as JSON, and as one self-contained HTML page."""

import base64
import io
from dataclasses import asdict
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from mipl_runtime._internal.base import aligned, printable, write_file
from mipl_training._internal.evaluation import figures
from mipl_training._internal.evaluation.summary import SIGNIFICANCE, DatasetResult
from mipl_training._internal.runs import write_json

_RESULTS_VERSION = 1


def summary_table(result: DatasetResult) -> str:
    names = (
        ["accuracy", "calibration_error"] if result.labelled else ["candidate_likelihood", "candidate_rate"]
    )
    rows = [["method", *(name.replace("_", " ") for name in names), "seconds", "p", "published"]]
    for method in result.methods:
        rows.append(
            [
                method.name,
                *(f"{method.scores[name]:.4f}" for name in names),
                f"{method.scores['seconds']:.1f}",
                "" if method.p_value is None else f"{method.p_value:.3f}",
                "" if method.published is None else f"{method.published:.3f}",
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    heading = f"{printable(result.data)}: mean ± standard deviation, splits: {len(result.methods[0].splits)}"
    return f"{heading}\n{aligned(list(zip(*columns, strict=True)))}"


def write_report(results: list[DatasetResult], failures: list[str], folder: Path) -> None:
    content = {"version": _RESULTS_VERSION, "data_sets": list(map(asdict, results)), "failures": failures}
    write_json(folder / "results.json", content)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["image"] = _data_address
    # Class and file names are users' text, so a dollar sign in one is not the start of a formula.
    with matplotlib.rc_context(
        {"text.parse_math": False, "font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "promipl"}
    ):
        page = environment.get_template("report.html").render(
            results=results, failures=failures, figures=figures, significance=SIGNIFICANCE
        )
    write_file(folder / "report.html", page.encode(errors="replace"))


def _data_address(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
