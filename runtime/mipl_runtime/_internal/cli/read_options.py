"""The options by which every command is told how to read bags and their sheets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from mipl_runtime._internal.bags import Skipped
from mipl_runtime._internal.base import say
from mipl_runtime._internal.cli.parameters import Option
from mipl_runtime._internal.sheets import ReadOptions

DATA_HELP = "The data is a bag file, a folder with a feature file for each bag, or a table of instances."

_NAMED_BAGS = 10
_SHEETS, _TABLES = "Sheets", "Tables and feature files"

SlideMpp = Annotated[
    float | None,
    Option(
        min=0.01,
        max=100,
        help="Take a slide that gives no believable pixel size to have this many micrometres a pixel. "
        "Default: such a slide cannot be encoded, and its heat map may show no tissue.",
        panel="Slides",
    ),
]


def _option(text: str, metavar: str | None = "COLUMN", panel: str = _SHEETS) -> object:
    return Option(metavar=metavar, help=text, panel=panel)


@dataclass(frozen=True)
class CommandReadOptions(ReadOptions):
    """The fields of `ReadOptions`, as a command line gives them."""

    labels: Annotated[
        list[Path],
        _option(
            "This CSV or .xlsx sheet gives each bag's id and candidates, and book.xlsx:Name picks a worksheet. "
            "Repeat the option to join a slide table and a patient table. Default: the data's own labels.",
            "SHEET",
        ),
    ]
    id_column: Annotated[
        str | None, _option("This column holds the bags' ids. Default: the one whose cells match them.")
    ]
    label_column: Annotated[
        list[str],
        _option(
            "This column names the candidates. Repeat the option with a column for each reader. "
            "Default: columns named candidates, label, diagnosis, reader 1 and so on."
        ),
    ]
    reader_column: Annotated[
        str | None,
        _option(
            "This column says who gave the reading in each row. "
            "Default: a column named reader, pathologist, rater or the like."
        ),
    ]
    truth_column: Annotated[
        str | None,
        _option(
            "This column holds the true labels, which serve only for scoring and calibration. "
            "Default: a column named true_label, truth or label."
        ),
    ]
    group_column: Annotated[
        str | None,
        _option(
            "This column holds the patients, or whatever else a split must keep whole. "
            "Default: a column named patient, case, group or the like, or else the patients in TCGA barcodes."
        ),
    ]
    site_column: Annotated[
        str | None,
        _option(
            "This column holds the hospitals or laboratories, each of which gets scores of its own. "
            "Default: a column named site, centre or hospital."
        ),
    ]
    class_map: Annotated[
        Path | None,
        _option(
            "This sheet lists what a reader may write, beside the class that it means, or several (a;b), or none. "
            "Default: every name is a class, and names that may be hedges or second spellings are refused.",
            "FILE",
        ),
    ]
    bag_by: Annotated[
        Literal["group", "slide"] | None,
        _option(
            "With group, all of a patient's slides become one bag. "
            "Default: slide, or group for a model that was trained so.",
            None,
        ),
    ]
    bag_column: Annotated[
        str | None,
        _option(
            "In a table of instances, this column names each row's bag. Give its name, or its number from 1. "
            "Default: each table in a folder is one bag.",
            panel=_TABLES,
        ),
    ]
    exclude: Annotated[
        list[str],
        _option(
            "This column is left out of the features. Give its name, or its number from 1, and repeat the "
            "option for more. Default: none is.",
            panel=_TABLES,
        ),
    ]
    alias: Annotated[
        list[str],
        _option(
            "A name in the files is the same as one that the model knows: an extractor, a generator, a table's "
            "column, or a tile's side such as 256um=128um. Repeat it for several. Default: none is.",
            "THEIRS=OURS",
            _TABLES,
        ),
    ]
    skip_bad: Annotated[
        bool,
        Option(
            help="Go on without bags that are empty or damaged. Default: the first one stops the command.",
            panel=_TABLES,
        ),
    ]


def report_skipped(skipped: Sequence[Skipped]) -> None:
    for entry in skipped[:_NAMED_BAGS]:
        say(f"skipped bag {entry.id!r}: {entry.reason}")
    if skipped[_NAMED_BAGS:]:
        say(f"skipped {len(skipped):,} bags in all; mipl-data inspect lists them")
