"""From what a reader wrote in a cell to the classes that it means."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mipl_runtime._internal.bags import fold, natural_order, plain
from mipl_runtime._internal.base import MAX_CLASSES, InputError, check_limit, naming
from mipl_runtime._internal.sheets.ambiguous_names import Guess, find_ambiguous, looks_blank
from mipl_runtime._internal.sheets.header import read_table
from mipl_runtime._internal.sheets.names import usual_spellings

_TUPLE = re.compile(r"""c?\((\s*('[^']*'|"[^"]*"|\d+)\s*,)+(\s*('[^']*'|"[^"]*"|\d+))?\s*\)""")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;|'"]+)""")
_NUMPY_TYPE = re.compile(r"np\.\w+\((.*?)\)")
_BITS = {"0": False, "1": True, "false": False, "true": True}
_CLASS_HEADERS = ("class", "classes", "classname")
_NOTE = "note"
_FORMULA = re.compile(r"'*[=+@-].*", re.DOTALL)  # a spreadsheet would calculate it, unless ' comes first
_NAMED = 5


class UnsettledError(InputError):
    """Cells that only a class map can explain. `draft` is such a map, as CSV text, with our guesses."""

    causes: str
    draft: str


@dataclass(frozen=True)
class ClassMap:
    """The classes, and all that may be written for them."""

    path: Path
    classes: list[str]  # in the order of their rows, which is that of grades
    meanings: dict[str, list[str]]  # by folded spelling


def read_class_map(path: Path) -> ClassMap:
    table = read_table(path, ("written", *_CLASS_HEADERS))
    columns = {name: cells for name, cells in table.columns.items() if plain(name) not in ("", _NOTE)}
    with naming(path):
        if len(columns) not in (1, 2):
            raise InputError("must be a sheet of two columns, under a header such as written,class")
        names = sorted(columns, key=lambda name: plain(name) in _CLASS_HEADERS)
        meanings: dict[str, list[str]] = {}
        for cells in zip(columns[names[0]], columns[names[-1]], strict=True):
            written, meant = (cell.removeprefix("'") if _FORMULA.fullmatch(cell) else cell for cell in cells)
            named = [] if looks_blank(meant) and written != meant else _parts(meant, "[;|]")
            if set(meanings.setdefault(fold(written or meant), named)) != set(named):
                raise InputError(f"has {written!r} twice: give it one row, with its classes parted by ;")
            meanings.setdefault(fold(cells[0] or meant), named)
        rows = sorted(meanings.values(), key=lambda named: len(named) > 1)
        usual = usual_spellings(name for named in rows for name in named)
        classes = list(dict.fromkeys(usual.values()))
        for name in classes:
            if "," in name and set(_parts(name, ",")) <= set(classes):
                raise InputError(f"{name!r} looks like several classes: part them by ;")
    meanings = {written: [usual[name] for name in named] for written, named in meanings.items()}
    return ClassMap(path, classes, {fold(name): [name] for name in classes} | meanings)


def read_cells(
    source: str, cells: Iterable[str], titles: Iterable[str], known: Iterable[str], class_map: ClassMap | None
) -> dict[str, list[str]]:
    """The classes of each cell, and of each title of a column of flags. `known` are a model's or a bag file's.

    A cell has one meaning, whatever the other rows hold. They only decide whether that is sure enough.
    """
    own = {fold(name): [name] for name in known}
    settled = own | (class_map.meanings if class_map else {})
    declared = class_map.classes if class_map else [name for (name,) in own.values()]
    counts = Counter(filter(None, cells))
    split = {cell: [cell] if fold(cell) in settled else _listed(cell) for cell in counts}
    split |= {title: [title] for title in titles}
    alone = {fold(name) for names in split.values() for name in names} | settled.keys()
    guesses: dict[str, Guess] = {}
    for cell, names in split.items():
        if cell in counts and not _is_bracketed(cell):
            split[cell] = [part for name in names for part in _at_commas(name, settled, alone, guesses)]
        if split[cell][2:] and len(declared) != 2 and all(fold(name) in _BITS for name in split[cell]):
            ticked = [str(place) for place, name in enumerate(split[cell]) if _BITS[fold(name)]]
            guesses[cell], split[cell] = Guess(ticked, "may be a flag for each class"), [cell]

    mentions = [name for cell, names in split.items() for name in names * counts.get(cell, 1)]
    usual = usual_spellings(name for name in mentions if fold(name) not in settled)
    with naming(source):
        check_limit(len(set(usual.values())), MAX_CLASSES, "classes")
    new = Counter(usual[name] for name in mentions if name in usual)
    if new:
        found = find_ambiguous({**dict.fromkeys(declared, math.inf), **new})
        guesses = {name: guess for name, guess in found.items() if name in new} | guesses
    if class_map:
        guesses = {name: Guess([name], f"is not in {class_map.path}") for name in new} | guesses
    if guesses:
        raise _unsettled(source, guesses, [*declared, *new], class_map)

    def classes_of(name: str) -> list[str]:
        meant = settled.get(fold(name), [usual.get(name, name)])
        return [own.get(fold(name), [name])[0] for name in meant]

    meanings = {
        cell: [meant for name in names for meant in classes_of(name)] for cell, names in split.items()
    }
    return {cell: list(dict.fromkeys(names)) for cell, names in meanings.items()} | {"": []}


def _at_commas(
    text: str, settled: Collection[str], alone: Collection[str], guesses: dict[str, Guess]
) -> list[str]:
    """Commas part a list only if every part is surely a class. Of `settled` names, the longest is taken whole."""
    pieces, parts = text.split(","), []
    while pieces[1:]:
        lengths = range(min(len(pieces), 8), 1, -1)
        length = next((count for count in lengths if fold(",".join(pieces[:count])) in settled), 1)
        parts.append(",".join(pieces[:length]).strip())
        del pieces[:length]
    parts = [part for part in (*parts, *map(str.strip, pieces)) if part]
    if not parts[1:] or all(fold(part) in alone for part in parts) or all(map(str.isdecimal, parts)):
        return parts
    guesses[text] = Guess([text] if ", " in text else parts, f"may be one class, or a list of {len(parts)}")
    return [text]


def _unsettled(
    source: str, guesses: Mapping[str, Guess], names: list[str], class_map: ClassMap | None
) -> UnsettledError:
    causes = "; ".join(f"{name[:100]!r} {guess.why}" for name, guess in list(guesses.items())[:_NAMED])
    more = f"; and {len(guesses) - _NAMED:,} more" if len(guesses) > _NAMED else ""
    causes = f"{source}: {causes}{more}"
    error = UnsettledError(
        f"{causes}. Say what each means with --class-map: `mipl-data inspect` writes a draft"
    )
    clear = [name for name in names if name not in guesses]
    if not class_map:
        clear = (clear and natural_order(clear)) or sorted(clear)
    rows = {fold(name): (name, [name], "") for name in clear}
    for written, meant in class_map.meanings.items() if class_map else ():
        rows.setdefault(written, (written, meant, ""))
    for name, (meant, why) in guesses.items():
        spelled = [
            usual for part in meant for usual in (guesses[part].classes if part in guesses else [part])
        ]
        rows[fold(name)] = (name, spelled, f"Check: {why}")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["written", "class", _NOTE])
    for name, meant, note in rows.values():
        writer.writerow(
            ["'" * bool(_FORMULA.fullmatch(cell)) + cell for cell in (name, ";".join(meant), note)]
        )
    error.causes, error.draft = causes, text.getvalue()
    return error


def _listed(cell: str) -> list[str]:
    """Brackets and quotes are how pandas, NumPy and R write a list."""
    if not _is_bracketed(cell):
        return _parts(cell, "[;|]")
    inner = _NUMPY_TYPE.sub(r"\1", cell.removeprefix("c")[1:-1])
    if re.fullmatch(r"[\d.\s]+", inner):
        return [number.removesuffix(".") for number in inner.split()]
    return [
        name for item in _ITEM.findall(inner) if (name := "".join(item).strip()) and item[2].strip() != "nan"
    ]


def _is_bracketed(cell: str) -> bool:
    is_list = cell[:1] + cell[-1:] in ("[]", "{}") and not looks_blank(cell) and not re.search("['\"]:", cell)
    return is_list or bool(_TUPLE.fullmatch(cell))


def _parts(cell: str, separator: str) -> list[str]:
    return [name for part in re.split(separator, cell) if (name := part.strip())]
