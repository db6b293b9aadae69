"""A team's sheet as it is: its own column names, ids and worksheets."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import InputError, read_bags
from tests.runtime.io.sheets import PLAIN, diagnoses, read_aloud, readings_of, sets_of, sheet, truths_of

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("plain_slides")]


def workbook(merged=(), **worksheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in worksheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
        for cells in merged:
            page.merge_cells(cells)
    book.save("book.xlsx")
    return "book.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        "image_id,label / s1,a / s2,b / s3,a",
        "Patient,label / s1,a / s2,b / s3,a",
        ",label / s1,a / s2,b / s3,a",
        "Scan,label / /data/s1.npy,a / D:\\x\\s2.ome.tiff,b / site/s3,a",
        "label,scan / a,s1.svs.h5 / b,s2.ISYNTAX / a,s3.0A1B2C3D-11AA-22BB.svs",
        "id,file,label / rec-1,s1.svs,a / rec-2,s2.svs,b / rec-3,s3.svs,a",
    ],
)
def test_the_column_that_matches_the_bags_is_the_id(text):
    assert sets_of(read_bags("f", labels=sheet(text))) == PLAIN


def test_a_barcode_matches_where_it_is_unique(slides):
    slides("TCGA-AA-0001-01Z.7F0C-90AB", "TCGA-AA-0002-01Z.7F1C-90AB", "TCGA-AA-0002-01Z.7F2C-90AB")
    bags, _ = read_aloud("f", labels=sheet("slide,label / TCGA-AA-0001-01Z,a / TCGA-AA-0002-01Z.7F1C-90AB,b"))
    assert sets_of(bags) == {"TCGA-AA-0001-01Z.7F0C-90AB": "a", "TCGA-AA-0002-01Z.7F1C-90AB": "b"}
    with pytest.raises(InputError, match=r"row 2: 'TCGA-AA-0002-01Z' could be .*7F1C.* or .*7F2C"):
        read_bags("f", labels=sheet("slide,label / TCGA-AA-0002-01Z,a"))
    bags, _ = read_aloud(
        "f", labels=sheet("slide,label / TCGA-AA-0002-01Z.7F1C-90AB,a / TCGA-AA-0002-01Z.7F2C-90AB,b")
    )
    assert bags.groups.tolist() == 2 * ["TCGA-AA-0002"]
    stains = "slide,Group,label / TCGA-AA-0002-01Z.7F1C-90AB,HE,a / TCGA-AA-0002-01Z.7F2C-90AB,PAS,b"
    with pytest.raises(InputError, match="'Group' divides the slides of patient TCGA-AA-0002"):
        read_aloud("f", labels=sheet(stains))


def test_numbers_that_happen_to_match_are_no_ids():
    np.savez("numbered.npz", instances=np.ones((70, 1)), offsets=range(71))
    with pytest.raises(InputError, match="no column that holds the bags' ids"):
        read_bags("numbered.npz", labels=sheet("who,age,label / x,61,a / y,45,b"))
    text = "slide no,case no,label / 1,2,a / 2,3,b"
    with pytest.raises(InputError, match="could both give the ids: name one with --id-column"):
        read_bags("numbered.npz", labels=sheet(text))
    assert sets_of(read_aloud("numbered.npz", labels=sheet(text), id_column="Slide No")[0]) == {
        "1": "a",
        "2": "b",
    }


def test_two_paths_to_one_bag_are_refused():
    with pytest.raises(InputError, match=r"'north/s1\.svs' and 'south/s1\.svs' would both be bag 's1'"):
        read_bags("f", labels=sheet("id,candidates / north/s1.svs,a / south/s1.svs,b / s2,a / s3,b"))


def test_options_name_every_column():
    text = "who,scan,status,final / q0,s1,pos,pos / q0,s2,neg;pos, / q1,s3,neg,neg"
    with pytest.raises(InputError, match="name each reader's column with --label-column"):
        read_bags("f", labels=sheet(text))
    for key in ({}, {"id_column": "2"}):
        bags = read_bags(
            "f", labels="sheet.csv", label_column="Status", truth_column="final", group_column="who", **key
        )
        assert sets_of(bags) == {"s1": "pos", "s2": "neg;pos", "s3": "neg"}
        assert (truths_of(bags), bags.groups.tolist(), bags.readings) == (
            ["pos", None, "neg"],
            ["q0", "q0", "q1"],
            None,
        )


@pytest.mark.parametrize(
    "option", ["id_column", "label_column", "truth_column", "group_column", "reader_column", "site_column"]
)
def test_a_named_column_must_be_there(option):
    with pytest.raises(InputError, match=r"sheet\.csv: has no column named other"):
        read_bags("f", labels=diagnoses(*"aba"), **{option: "other"})
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')} goes with --labels"):
        read_bags("f", **{option: "other"})


@pytest.mark.parametrize("names", ["reader F,reader X", "Reader.1,Reader.2", "Rater #1,Rater #2"])
def test_readers_are_lettered_or_numbered(names):
    bags = read_bags("f", labels=sheet(f"id,{names} / s1,a,b / s2,b,b / s3,a,a"))
    assert (bags.readings.names.tolist(), sets_of(bags)["s1"]) == (names.split(","), "a;b")


def test_a_readers_name_in_a_cell_does_not_make_its_row_the_header():
    text = "Scan,Who,label,kind / s1,Reader 1,a,slide / s2,Reader 2,b,slide / s3,Reader 1,a,slide"
    assert sets_of(read_bags("f", labels=sheet(text))) == PLAIN


def test_a_column_called_pathologist_may_hold_readings():
    with pytest.raises(InputError, match="'pathologist' could name readers or classes"):
        read_bags("f", labels=sheet("id,diagnosis,pathologist / s1,a,b / s2,b,b / s3,a,a"))
    bags, _ = read_aloud(
        "f", labels=sheet("id,reader 1,reader 2,pathologist / s1,a,b,Ng / s2,b,b,Ng / s3,a,a,Ng")
    )
    assert bags.readings.names.tolist() == ["reader 1", "reader 2"]


def test_long_and_wide_sheets_give_the_same_readings():
    @given(
        st.lists(
            st.lists(st.sampled_from(["", "a", "b", "a;c"]), min_size=2, max_size=2), min_size=3, max_size=3
        )
    )
    def check(rows):
        said = [
            (bag, reader, cell)
            for bag, row in zip(PLAIN, rows, strict=True)
            for reader, cell in zip("XY", row, strict=True)
            if cell
        ]
        wide = "id,X,Y / " + " / ".join(",".join([bag, *row]) for bag, row in zip(PLAIN, rows, strict=True))
        long = "id,rater,diagnosis / " + " / ".join(map(",".join, said[::-1] + said[:1]))
        for text, options in ((wide, {"label_column": ["X", "Y"]}), (long, {})) if said else ():
            bags, _ = read_aloud("f", labels=sheet(text), **options)
            assert sorted(readings_of(bags)) == said
            assert (
                sorted(readings_of(bags.with_classes(["c", "z", "b", "a"]).with_classes([*"abcz"]))) == said
            )
            last = bags.ids[-1]
            assert sorted(readings_of(bags.select([-1, -1]))) == sorted(
                2 * [row for row in said if row[0] == last]
            )

    check()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("key", ["PATIENT", "Patient No"])
def test_a_patient_table_is_joined_to_a_slide_table(key, order):
    slides = sheet(f"FILENAME,site,{key} / s1.h5,x,q0 / s2.h5,x,q0 / s3.h5,x,q1", "slides.csv")
    patients = workbook(
        Patients=[[key.lower(), "site", "label"], ["q1", "x", "b"], ["q0", "x", "a"], ["q9", "x", "c"]]
    )
    bags, said = read_aloud("f", labels=[slides, patients][::order])
    assert (sets_of(bags), bags.groups.tolist()) == ({"s1": "a", "s2": "a", "s3": "b"}, ["q0", "q0", "q1"])
    assert "has no bag: 'q9'" in said
    with pytest.raises(InputError, match="add a second --labels"):
        read_bags("f", labels=patients)
    with pytest.raises(InputError, match="shares no column"):
        read_bags("f", labels=[slides, sheet("person,label / q0,a")])


@pytest.mark.parametrize("key", ["ID", "Study ref"])
def test_the_joining_column_is_the_group_whatever_it_is_called(key):
    sheets = [sheet(f"file,{key} / s1,7 / s2,8 / s3,7"), sheet(f"{key},label / 7,a / 8,b", "patients.csv")]
    bags = read_bags("f", labels=sheets)
    assert (sets_of(bags), bags.groups.tolist()) == (PLAIN, ["7", "8", "7"])


def test_one_reader_does_not_overrule_a_bag_files_true_labels():
    np.savez("own.npz", instances=[[0], [1]], offsets=range(3), ids=[*"xy"], labels=[0, 1], classes=[*"ab"])
    bags = read_bags("own.npz", labels=sheet("id,Dr A / x,b / y,a"), label_column="Dr A")
    assert (sets_of(bags), truths_of(bags)) == ({"x": "b", "y": "a"}, ["a", "b"])


def test_patients_numbers_are_not_taken_for_slides_numbers():
    np.savez("numbered.npz", instances=np.ones((3, 1)), offsets=range(4))
    sheets = [sheet("patient,label / 1,a / 2,b", "patients.csv"), sheet("slide,patient / 0,2 / 1,2 / 2,1")]
    assert sets_of(read_bags("numbered.npz", labels=sheets)) == {"0": "b", "1": "b", "2": "a"}


def test_sheets_of_the_same_kind_are_read_one_under_another():
    sheets = [sheet("slide,candidates / s1,a / s2,a"), sheet("File,Candidates / s2,b / s3,b", "more.csv")]
    assert sets_of(read_bags("f", labels=sheets)) == {"s1": "a", "s2": "a;b", "s3": "b"}


def test_a_workbook_is_read_as_it_looks():
    rows = [
        [],
        [None, "slide", "patient", "reader 1", "reader 2"],
        [None, "s1", 7, 1, 2.0],
        [None, "s2", None, 2],
        [None, "s3", "007", 1],
    ]
    book = workbook(["C3:C4", "E3:E4"], Notes=[["Read in May"], ["by two"]], Reads=rows)
    bags = read_bags("f", labels=book)
    assert (sets_of(bags), bags.groups.tolist()) == ({"s1": "1;2", "s2": "2", "s3": "1"}, ["7", "7", "007"])
    assert len(bags.readings) == 5


def test_worksheets_are_chosen_by_name():
    slides = [["slide", "case"], ["s1", "q0"], ["s2", "q1"], ["s3", "q0"]]
    book = workbook(Slides=slides, Cases=[["case", "label"], ["q0", "a"], ["q1", "b"]])
    with pytest.warns(UserWarning, match="worksheets that are not used: 'Cases'"), pytest.raises(InputError):
        read_bags("f", labels=book)
    assert sets_of(read_bags("f", labels=[f"{book}:Slides", f"{book}:cases"])) == PLAIN
    with pytest.raises(InputError, match=r"no such worksheet, only \['Slides', 'Cases'\]"):
        read_bags("f", labels=f"{book}:Other")


def test_a_bad_workbook_names_the_cause():
    with pytest.raises(InputError, match="'#REF!' may stand for a blank"):
        read_bags("f", labels=workbook(A=[["id", "label"], ["s1", "#REF!"]]))
    Path("book.xlsx").write_bytes(Path("book.xlsx").read_bytes()[:-99])
    with pytest.raises(InputError, match=r"book\.xlsx: is cut off, damaged"):
        read_bags("f", labels="book.xlsx")
    with pytest.raises(InputError, match="row 4: column 'label' is a formula with no result"):
        read_bags("f", labels=workbook(main=[["id", "label"], ["s1", "a"], ["s2", "b"], ["s3", "=B2"]]))


def test_a_note_far_away_is_one_unused_column():
    book = openpyxl.load_workbook(workbook(main=[["id", "label"], *PLAIN.items()]))
    book.active["XFD3"] = "recut"
    book.save("book.xlsx")
    bags = read_bags("f", labels="book.xlsx")
    assert (sets_of(bags), bags.schemas[0].unused) == (PLAIN, ("(column 3)",))


def test_cells_are_read_as_they_are_shown(slides):
    day = datetime.datetime(2020, 1, 2)
    shown = {
        "007": (7, "000"),
        "5.10": (5.1, "0.00"),
        "5.1": (5.1, "General"),
        "8": (8.0, "0_ "),
        "S-012": (12, '"S-"000'),
        "20-0034": (200034, r"00\-0000"),
        "123456789012345": (123456789012345, "General"),
        "1234": (1234, "#,##0"),
        "2020-01-02": (day, "yyyy-mm-dd"),
        "02.01.20": (day, r"dd\.mm\.yy;@"),
        "2-Jan": (day, "d-mmm"),
        "2020-01-04": (day.replace(day=4, hour=9), "yyyy-mm-dd"),
        "a b": ("a_x0020_b", "@"),
        "2020-01-03": (day.replace(day=3), "mm-dd-yy"),
    }
    slides(*shown)
    book = openpyxl.load_workbook(workbook(main=[["id", "label"], *PLAIN.items()]))
    for number, (value, form) in enumerate(shown.values()):
        book.active.append([value, f"c{number}"])
        book.active.cell(book.active.max_row, 1).number_format = form
    book.save("book.xlsx")
    assert sets_of(read_bags("f", labels="book.xlsx")) == PLAIN | {
        name: f"c{n}" for n, name in enumerate(shown)
    }


def test_remarks_without_a_name_of_their_own_are_named_and_left_out():
    text = "id,A,Comment,B,Comment, / s1,a,fold,b,,recut / s2,b,,b,pale, / s3,a,,a,,"
    bags = read_bags("f", labels=sheet(text), label_column=["A", "4"])
    assert sets_of(bags) == {"s1": "a;b", "s2": "b", "s3": "a"}
    assert bags.schemas[0].unused == ("Comment", "Comment (column 5)", "(column 6)")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,candidates, / s1,a,b / s2,b, / s3,a,", "may have classes under no name"),
        ("id,label, / s1,a,p / s2,b,q / s3,a,r", "may have classes under no name"),
        ("id,label,Label / s1,a,b / s2,b,b / s3,a,a", "more than one column named 'label'"),
    ],
)
def test_other_columns_need_a_name_of_their_own(text, cause):
    with pytest.raises(InputError, match=cause):
        read_bags("f", labels=sheet(text))


def test_a_reader_who_read_nothing_is_named():
    labels = sheet("id,A,B / s1,a, / s2,b, / s3,a,")
    assert "columns that are empty: 'B'" in read_aloud("f", labels=labels, label_column=["A", "B"])[1]


@pytest.mark.parametrize("mark", ["ditto", "Same", "missing"])
def test_a_mark_for_another_row_is_no_patient(mark):
    with pytest.raises(InputError, match=f"{mark!r}, which looks like a blank"):
        read_bags("f", labels=sheet(f"id,label,patient / s1,a,P1 / s2,b,{mark} / s3,a,P2"))


def test_a_model_needs_no_candidates_from_a_sheet():
    bags = read_bags(
        "f", labels=sheet("id,final / s1,b / s2, / s3,a"), truth_column="final", classes=["b", "a"]
    )
    assert (bags.candidates, bags.labels.tolist()) == (None, [0, -1, 1])
