"""Self-contained HTML reports, and the one that shows cohorts."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mipl_runtime._internal.base import needing, write_file
from mipl_runtime._internal.scores import measures, wording
from mipl_runtime._internal.scores.cohort import CohortScores

with needing("cohort"):
    import jinja2
    import matplotlib
    from matplotlib.figure import Figure

# Class and file names are users' text, so a dollar sign in one is not the start of a formula.
_STYLE: Any = {"text.parse_math": False, "font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "promipl"}
_MOST_CURVES = 20


class Section(NamedTuple):
    title: str
    protocol: str  # where the predictions come from
    separation: str  # what was kept apart
    methods: wording.Methods


def write_cohort_page(path: Path, sections: Sequence[Section], failures: Sequence[str] = ()) -> None:
    curves = {"roc_curves": _roc_curves, "most_curves": _MOST_CURVES}
    write_page(path, __package__, "cohort.html", sections=sections, failures=failures, **curves)


def write_page(path: Path, package: str, template: str, **content: Any) -> None:
    """`template` lies in `package`, and may extend our page.html and import our parts.html."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, __package__)])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["image"] = _data_address
    environment.globals["wording"] = wording
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with fonts of its own
        page = environment.get_template(template).render(**content)
    write_file(path, page.encode(errors="replace"))


def _roc_curves(scores: CohortScores) -> Figure | None:
    drawn = [one for one in scores.by_class if one.auroc is not None]
    if not 0 < len(drawn) <= _MOST_CURVES:
        return None
    figure = Figure((3.6, 3.6))
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.6, linestyle=":")
    lines = []
    for place, one in enumerate(drawn):
        curve = measures.roc_curve(scores.probabilities[:, one.position], scores.labels == one.position)
        lines += axes.plot(*curve, color=f"C{place}", linestyle="-" if place < 10 else "--", linewidth=1.3)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    labels = [f"{scores.classes[one.position][:60]}: {one.auroc:.3f}" for one in drawn]
    axes.legend(
        lines, labels, title="AUROC", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, alignment="left"
    )
    return figure


def _data_address(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
