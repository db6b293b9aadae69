"""Tables that users bring: the candidate sets of images, and labelled instances."""

import csv
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mipl_runtime.arrays import Texts
from mipl_runtime.errors import InputError, first_line, naming, needing
from mipl_runtime.files import open_input
from mipl_runtime.readers.npz import read_arrays

if TYPE_CHECKING:
    import pandas

_IMAGE_COLUMNS = ("image", "file", "filename", "path", "id")
_KNOWN_COLUMNS = (*_IMAGE_COLUMNS, "candidates", "label", "group")
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


class Annotation(NamedTuple):
    """What is known of one image."""

    image: str  # its path from the folder
    candidates: list[str]
    label: str | None = None
    group: str | None = None


def read_table(path: Path) -> "pandas.DataFrame":
    """Every cell as text, so that 007 and NA stay what they are. The index is the spreadsheet's row number."""
    with needing("images"):
        import pandas

    with open_input(path) as file, naming(path):
        try:
            cells = pandas.read_csv(
                file,
                sep=None,
                engine="python",
                encoding="utf-8-sig",
                header=None,
                dtype=str,
                keep_default_na=False,
                skip_blank_lines=False,
            )
        except UnicodeError:
            raise InputError("is not UTF-8 text: save it as CSV UTF-8") from None
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"is not a table with its header in the first row ({first_line(error)})"
            ) from None
        cells = (
            cells.fillna("")
            .apply(lambda column: column.str.strip().map(_composed))
            .rename(index=lambda row: row + 1)
        )
        cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
        if len(cells) < 2:
            raise InputError("has no rows under its header")
        header = [name.lower() if name.lower() in _KNOWN_COLUMNS else name for name in cells.iloc[0]]
        if "" in header[1:]:  # the first column may be the index that pandas writes
            raise InputError(f"needs a name for every column in its first row, which is {header[:8]}")
        if repeated := [name for name in header if header.count(name) > 1]:
            raise InputError(f"has more than one column named {repeated[0]!r} in its first row")
    table: pandas.DataFrame = cells.iloc[1:].set_axis(header, axis=1)
    return table


def read_annotations(path: Path, images: Sequence[str]) -> list[Annotation]:
    """A table's rows, each matched to one of `images`."""
    table = read_table(path)
    key = next((name for name in _IMAGE_COLUMNS if name in table), None)
    if key is None:
        raise InputError(f"{path}: has no column named image: its first row is {list(table.columns)[:8]}")
    spellings = _spellings(images)
    annotations: list[Annotation] = []
    rows: dict[str, object] = {}
    for number, row in table.to_dict("index").items():
        with naming(f"{path}: row {number}"):
            image = _match(row[key], spellings)
            if rows.setdefault(image, number) != number:
                raise InputError(f"{image} is also in row {rows[image]}: give each image one row")
            annotations.append(_annotation(image, row))
    if left_out := [image for image in images if image not in rows]:
        warnings.warn(
            f"{path} leaves out {len(left_out):,} of the images, such as {left_out[0]}", stacklevel=1
        )
    names = sorted({name for entry in annotations for name in entry.candidates})
    if twins := [name for name in names if [other.casefold() for other in names].count(name.casefold()) > 1]:
        warnings.warn(f"{path} has classes that differ only in case: {twins[:8]}", stacklevel=1)
    return annotations


def _spellings(images: Sequence[str]) -> dict[str, list[str]]:
    """The images that each way of naming one could mean: by path or by file name, with or without the suffix."""
    spellings = defaultdict(list)
    for image in images:
        path = PurePosixPath(_composed(image))
        for spelling in {path.name, path.stem, str(path.with_suffix(""))}:
            spellings[spelling].append(image)
    return spellings | {_composed(image): [image] for image in images}


def _composed(text: str) -> str:
    """macOS stores an accent in a file name apart from its letter, and a keyboard types them as one."""
    return unicodedata.normalize("NFC", text)


def _match(cell: str, spellings: dict[str, list[str]]) -> str:
    matches = spellings.get(cell.replace("\\", "/").removeprefix("./"), [])
    if not matches:
        raise InputError(f"the folder has no image {cell!r}: give its path from the folder, or its file name")
    if len(matches) > 1:
        raise InputError(f"{cell!r} could be {matches[0]} or {matches[1]}: give its path from the folder")
    return matches[0]


def _annotation(image: str, row: dict[Any, str]) -> Annotation:
    label, group = row.get("label"), row.get("group")
    flags = {name: cell for name, cell in row.items() if name and name not in _KNOWN_COLUMNS}
    if "" in (label, group):
        column = "label" if label == "" else "group"
        raise InputError(f"has no {column}: give one in every row, or remove the column")
    if "candidates" in row:
        # Brackets and quotes are how pandas writes a list.
        names = re.split("[;,|]", row["candidates"].strip("[]{}"))
        candidates = [name for name in (name.strip().strip("'\"") for name in names) if name]
    elif other := [name for name, cell in flags.items() if cell.lower() not in _FLAGS]:
        raise InputError(
            f"column {other[0]!r} holds {flags[other[0]]!r}: give a column named candidates, "
            "or a column of 0 and 1 for each class"
        )
    elif flags or label is None:
        candidates = [name for name, cell in flags.items() if _FLAGS[cell.lower()]]
    else:
        candidates = [label]
    if not candidates:
        raise InputError("has no candidates")
    if label is not None and label not in candidates:
        raise InputError(f"its label {label!r} is not among its candidates {candidates}")
    return Annotation(image, candidates, label, group)


def read_instances(path: Path, exclude: Sequence[str]) -> tuple[np.ndarray, Texts]:
    """Instances [N, d] and their labels [N], from arrays of those names or from a table with a column `label`."""
    if path.suffix.lower() == ".npz":
        return _instance_arrays(path, exclude)
    table = read_table(path)
    with naming(path):
        if missing := [name for name in ("label", *exclude) if name not in table]:
            raise InputError(f"has no column named {missing[0]}: its first row is {list(table.columns)[:8]}")
        if others := [
            name for name in ("", *_KNOWN_COLUMNS) if name in table and name not in ("label", *exclude)
        ]:
            raise InputError(
                f"column {others[0]!r} does not look like a feature: give --exclude {others[0]!r}"
            )
        if (unlabelled := table["label"] == "").any():
            raise InputError(f"row {unlabelled.idxmax()} has no label")
        features = table.drop(columns=["label", *exclude])
        return _numbers(features), table["label"].to_numpy().astype(np.str_)


def _numbers(cells: "pandas.DataFrame") -> np.ndarray:
    import pandas

    numbers: np.ndarray = cells.apply(pandas.to_numeric, errors="coerce").to_numpy(np.float64)
    if not (finite := np.isfinite(numbers)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(
            f"row {cells.index[row]}, column {cells.columns[column]!r}: {cells.iat[row, column]!r} is not "
            "a number like -1234.5: mend it, or leave the column out with --exclude"
        )
    return numbers


def _instance_arrays(path: Path, exclude: Sequence[str]) -> tuple[np.ndarray, Texts]:
    with open_input(path) as file, naming(path):
        if exclude:
            raise InputError("has no named columns for --exclude to leave out")
        arrays = read_arrays(file, required=("instances", "labels"), optional=("offsets",))
        if "offsets" in arrays:
            raise InputError("already holds bags, so --reserved does not apply")
    instances, labels = arrays["instances"], arrays["labels"]
    if labels.dtype.kind == "f" and (labels == np.rint(labels)).all():
        labels = labels.astype(np.int64)
    return instances.reshape(len(instances), -1) if instances.ndim > 2 else instances, labels.astype(np.str_)
