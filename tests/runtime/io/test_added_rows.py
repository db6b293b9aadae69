"""Adding a row may turn a result into a refusal, or a refusal into a result, but changes no other row."""

import random
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

import pytest

from mipl_runtime import InputError, read_bags
from mipl_runtime._internal.sheets import ReadOptions, read_sheet
from tests.runtime.io.sheets import sheet

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("slides")]

IDS = [*"123456"]
NAMES = (
    "tumour/Tumour/tumor/stroma/tumour,stroma/tumour;stroma/stroma or tumour/NA/Astrocytoma, IDH-mutant/"
    "Astrocytoma, Oligodendroglioma/Astrocytoma/IDH-mutant/1/1.0/1,2/['a', 'b']/a, b/a/b/a|b"
)
BOTH = {"label_column": ["A", "B"]}

# The cells that each column may hold. A # is the row's number.
SHEETS = {
    "commas and spellings": ({"id": "#", "diagnosis": NAMES}, {}),
    "commas beside true labels": ({"id": "#", "candidates": "a/b/a,b/a;b/a, c", "truth": "/a/c"}, {}),
    "a lone label": ({"id": "1/2/3/4", "label": "a/a/b/b/a;b"}, {}),
    "a running number": ({"id": "#", "slide": "#/#/#/#/1/2/9", "diagnosis": "a/b"}, {}),
    "two columns of ids": ({"task": "1/2/3/4/8/9/", "user": "1/2/3/9/", "diagnosis": "a/b"}, {}),
    "an index": ({"": "#", "slide": "2/3/4/5/8/9", "diagnosis": "a/b"}, {}),
    "a study number": ({"id": "#", "Study no": "P1/P2/P3/P4", "diagnosis": "a/b"}, {}),
    "another number": ({"id": "#", "Block no": "P1/P2/P3/P4", "diagnosis": "a/b"}, {}),
    "two groups": ({"id": "#", "Group": "g/h/i/", "patient": "p/q/r/", "diagnosis": "a/b"}, {}),
    "a case": ({"id": "#", "case": "0/1/1/P7", "A": "0/1", "B": "1"}, {}),
    "a pathologist": ({"id": "1/2/3", "pathologist": "a/b/Ng", "grade": "a/b"}, {"label_column": ["grade"]}),
    "a pathologist beside readers": ({"id": "1/2/3", "pathologist": "a/Ng", "A": "a/b", "B": "a/b"}, BOTH),
    "flags or readers": ({"id": "#", "A": "0/1/x/2", "B": "0/1//x/2"}, BOTH),
    "numbered flags": (
        {"id": "#", "diagnosis_1": "0/1/1", "diagnosis_2": "0/1/", "diagnosis_3": "0/0/1/2"},
        {},
    ),
    "a list of flags": ({"id": "#", "candidates": "0/1/2/0;1/0;1;1/[1, 0, 0]"}, {}),
    "flags": ({"id": "#", "A": "0/1/x/?", "B": "0/1", "C": "0/1"}, {}),
    "flags beside a label": ({"id": "#", "a": "0/1", "b": "0/1", "label": "a/b/c"}, {}),
    "clinical data": ({"id": "#", "male": "0/1", "smoker": "0/1", "class": "a/b"}, {}),
}


def facts_of(text, options):
    """All that the sheet says of each bag, and its schema; or None if it is refused."""
    try:
        found = read_sheet(ReadOptions([Path(sheet(text))], **options), IDS)
        found.check_learnable()
    except InputError:
        return None
    facts = set()
    for bag, entry in found.entries.items():
        facts |= {(bag, "group", entry.group), (bag, "truth", entry.label)}
        facts |= {(bag, reader, name) for reader, named in entry.readings.items() for name in named}
    (schema,) = found.schemas
    return {(bag, what, name.lower().removesuffix(".0")) for bag, what, name in facts if name}, schema


@pytest.mark.parametrize("kind", SHEETS)
def test_adding_a_row_changes_the_meaning_of_no_other(kind):
    columns, options = SHEETS[kind]
    draw, compared = random.Random(0), 0

    @cache
    def read(rows):
        return facts_of(" / ".join([",".join(columns), *rows]), options)

    for _ in range(20):
        rows = ()
        for number in IDS:
            cells = (draw.choice(choices.split("/")).replace("#", number) for choices in columns.values())
            longer = (*rows, ",".join(f'"{cell}"' for cell in cells))
            if (before := read(rows)) and (after := read(longer)):
                compared += 1
                lost = before[0] - after[0]
                if before[1].truth in before[1].labels and not after[1].truth:  # a warning says so
                    lost = {fact for fact in lost if fact[1] != "truth"}
                assert not lost, longer
                assert before[1].group == after[1].group, longer
            rows = longer
    assert compared >= 5


def test_adding_a_row_changes_no_other_rows_number():
    def first_number(*cells):
        table = sheet(" / ".join(["bag;u", *(f"b;{cell}" for cell in cells)]))
        with suppress(InputError):
            return float(read_bags(table, bag_column="bag").instances[0, 0])

    for first, added in product(["1,234", "1.234", "0,5", "1,234.5", "1 234"], repeat=2):
        assert len({first_number(first), first_number(first, added)} - {None}) < 2, (first, added)
    assert (first_number("1,234"), first_number("1,234", "0,5")) == (None, pytest.approx(1.234))
