"""A team's sheet as it is: its own column names, spellings, ids and worksheets."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import InputError, read_bags
from tests.runtime.readers.sheets import read_aloud, readings_of, sets_of, sheet, truths_of

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = {"s1": "a", "s2": "b", "s3": "a"}
HEDGED = (
    "slide_id,Patient No,reader 1,reader 2,Dr C / s1,P1,tumour,tumour/stroma,stroma"
    " / s2,P1,?tumour,unsure,stroma / s3,P2,stroma,Tumor,"
)


@pytest.fixture(autouse=True)
def cohort(slides):
    slides(*PLAIN)


def diagnoses(*cells):
    return sheet("id,diagnosis / " + " / ".join(f's{n},"{cell}"' for n, cell in enumerate(cells, 1)))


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
    bags, said = read_aloud(
        "f", labels=sheet("slide,label / TCGA-AA-0001-01Z,a / TCGA-AA-0002-01Z.7F1C-90AB,b")
    )
    assert sets_of(bags) == {"TCGA-AA-0001-01Z.7F0C-90AB": "a", "TCGA-AA-0002-01Z.7F1C-90AB": "b"}
    with pytest.raises(InputError, match=r"row 2: 'TCGA-AA-0002-01Z' could be .*7F1C.* or .*7F2C"):
        read_bags("f", labels=sheet("slide,label / TCGA-AA-0002-01Z,a"))
    _, said = read_aloud(
        "f", labels=sheet("slide,label / TCGA-AA-0002-01Z.7F1C-90AB,a / TCGA-AA-0002-01Z.7F2C-90AB,b")
    )
    assert "will not keep patients apart: TCGA-AA-0002 has several slides" in said


def test_numbers_that_happen_to_match_are_no_ids():
    np.savez("numbered.npz", instances=np.ones((70, 1)), offsets=range(71))
    with pytest.raises(InputError, match="none that holds the bags' ids"):
        read_bags("numbered.npz", labels=sheet("who,age,label / x,61,a / y,45,b"))
    text = "slide no,case no,label / 1,2,a / 2,3,b"
    with pytest.raises(InputError, match="could each give the ids: name one with --id-column"):
        read_bags("numbered.npz", labels=sheet(text))
    assert sets_of(read_aloud("numbered.npz", labels=sheet(text), id_column="Slide No")[0]) == {
        "1": "a",
        "2": "b",
    }


def test_two_paths_to_one_bag_are_named():
    _, said = read_aloud("f", labels=sheet("id,candidates / north/s1.svs,a / south/s1.svs,b / s2,a / s3,b"))
    assert said == "sheet.csv: different ids that are taken for one bag: 'north/s1.svs', 'south/s1.svs'"


def test_options_name_every_column():
    text = "who,scan,status,final / q0,s1,pos,pos / q0,s2,neg;pos, / q1,s3,neg,neg"
    with pytest.raises(InputError, match="name yours with --label-column"):
        read_bags("f", labels=sheet(text))
    for key in ({}, {"id_column": "2"}, {"bag_column": "scan"}):
        bags = read_bags(
            "f", labels="sheet.csv", label_column="Status", truth_column="final", group_column="who", **key
        )
        assert sets_of(bags) == {"s1": "pos", "s2": "neg;pos", "s3": "neg"}
        assert (truths_of(bags), bags.groups.tolist(), bags.readings) == (
            ["pos", None, "neg"],
            ["q0", "q0", "q1"],
            None,
        )


@pytest.mark.parametrize("option", ["id_column", "label_column", "truth_column", "group_column"])
def test_a_named_column_must_be_there(option):
    with pytest.raises(InputError, match=r"sheet\.csv: has no column named other"):
        read_bags("f", labels=diagnoses(*"aba"), **{option: "other"})
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')} goes with --labels"):
        read_bags("f", **{option: "other"})


def test_hedges_a_reader_and_patients_are_named_until_options_settle_them():
    _, said = read_aloud("f", labels=sheet(HEDGED))
    assert "spellings: '?tumour', 'Tumor', 'tumour', 'tumour/stroma', 'unsure'; say what" in said
    assert "name classes, but are not used: 'Dr C'" in said
    assert "will not keep patients apart: give --group-column 'Patient No'" in said

    meanings = "written,class / tumor,tumour / ?tumour,tumour / tumour/stroma,tumour;stroma / unsure,"
    options = {"label_column": ["reader 1", "reader 2", "Dr C"], "group_column": "Patient No"}
    bags = read_bags("f", labels="sheet.csv", class_map=sheet(meanings, "map.csv"), **options)
    assert (bags.class_names(), bags.groups.tolist(), bags.labels) == (
        ("stroma", "tumour"),
        ["P1", "P1", "P2"],
        None,
    )
    assert readings_of(bags) == [
        ("s1", "reader 1", "tumour"),
        ("s1", "reader 2", "stroma;tumour"),
        ("s1", "Dr C", "stroma"),
        ("s2", "reader 1", "tumour"),
        ("s2", "Dr C", "stroma"),
        ("s3", "reader 1", "stroma"),
        ("s3", "reader 2", "tumour"),
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("grade II", "grade III", "grade IV"),
        ("Luminal A", "Luminal B", "HER2+"),
        ("classA", "classB", "+"),
        ("none", "MSI-H", "MSI-L"),
        ("1p/19q", "T1", "T10"),
        ("ccRCC", "chRCC", "pRCC"),
        ("macro", "micro", "negative"),
        ("Typical carcinoid", "Atypical carcinoid", "normal"),
        ("HGSOC", "LGSOC", "normal"),
        ("ER+/PR+", "ER+/PR-", "ER-/PR-"),
        ("8140/3", "8070/3", "8140/2"),
        ("3+3", "3+4", "4+3"),
    ],
)
def test_sound_classes_raise_no_doubt(names):
    assert list(sets_of(read_bags("f", labels=diagnoses(*names))).values()) == list(names)


@pytest.mark.parametrize(
    "name",
    [
        *("stroma?", "stroma vs fat", "favor stroma", "suspicious for fat", "r/o fat", "~fat", "fat (80%)"),
        *(
            "stroma & fat",
            "stroma to fat",
            "stromas",
            "sttroma",
            "<b>fat</b>",
            "Unknown",
            "None",
            "ND",
            "x",
            "no consensus",
            "-99",
        ),
    ],
)
def test_doubtful_classes_are_quoted(name):
    assert repr(name) in read_aloud("f", labels=diagnoses("stroma", "fat", name))[1]


@pytest.mark.parametrize(
    "names",
    [
        ("edema", "oedema"),
        ("haemangioma", "hemangioma"),
        ("leukaemia", "leukemia"),
        ("tumor", "tumour"),
        ("a/b", "a/c", "b/c"),
        ("0 1", "0 2", "1 2"),
    ],
)
def test_spellings_and_lists_that_only_show_side_by_side_are_quoted(names):
    assert f"second spellings: {', '.join(map(repr, names))};" in read_aloud("f", labels=diagnoses(*names))[1]


@pytest.mark.parametrize(
    "mark",
    [
        "--",
        "'--",
        "\u2014",
        "[Not Available]",
        "[Unknown]",
        "not reported",
        "n.a.",
        "<NA>",
        "#REF!",
        "(n/a)",
        "a;--",
    ],
)
def test_a_mark_for_nothing_is_no_class(mark):
    with pytest.raises(InputError, match=r"row 4: .* looks like a blank.*--class-map"):
        read_bags("f", labels=diagnoses("a", "b", mark))
    bags, said = read_aloud(
        "f", labels="sheet.csv", class_map=sheet(f"text,class / a,a / b,b / {mark},", "map.csv")
    )
    assert (sets_of(bags), said) == (
        {"s1": "a", "s2": "b"},
        "sheet.csv: bags with no row, or no candidates: 's3'",
    )


@pytest.mark.parametrize(
    "cells",
    [
        ("Alphaoma, type X", "Alphaoma, type Y", "Betaoma, type X"),
        ("Glioblastoma, IDH-wildtype", "Glioblastoma", "Meningioma"),
        ("carcinoma,NOS", "normal", "polyp"),
        ("glioma,NEC", "normal", "polyp"),
    ],
)
def test_a_comma_that_may_lie_within_a_name_is_refused_until_the_classes_are_known(cells):
    with pytest.raises(InputError, match=f"{cells[0]!r} could be one class, or a list of 2.*--class-map"):
        read_bags("f", labels=diagnoses(*cells))
    declared = sheet("class / " + " / ".join(f'"{cell}"' for cell in cells), "map.csv")
    for known in ({"class_map": declared}, {"classes": cells}):
        assert list(sets_of(read_bags("f", labels="sheet.csv", **known)).values()) == list(cells)
        listed = diagnoses(f"{cells[0]}, {cells[2]}", *cells[1:])
        assert set(sets_of(read_bags("f", labels=listed, **known))["s1"].split(";")) == {cells[0], cells[2]}
        diagnoses(*cells)


@pytest.mark.parametrize("cells", [("a, b", "a, c", "b, c"), ("a, b", "b", "a"), ("1, 2", "1, 3", "1")])
def test_comma_lists_are_lists(cells):
    assert list(sets_of(read_bags("f", labels=diagnoses(*cells))).values()) == [
        cell.replace(", ", ";") for cell in cells
    ]


@pytest.mark.parametrize(
    "cells", [("('1', '2')", "('3',)"), ("(1, 2)", "(3,)"), ('c(""1"", ""2"")', "3"), ("c(1, 2)", "3")]
)
def test_tuples_and_r_vectors_are_lists(cells):
    assert sets_of(read_aloud("f", labels=diagnoses(*cells))[0]) == {"s1": "1;2", "s2": "3"}


def test_nec_may_be_a_class_among_lists():
    bags, said = read_aloud("f", labels=diagnoses("NET, NEC", "ADC, NET", "ADC, NEC"))
    assert sets_of(bags) == {"s1": "NEC;NET", "s2": "ADC;NET", "s3": "ADC;NEC"}
    assert "read as lists: 'NET, NEC', 'ADC, NEC';" in said


def test_readers_are_lettered_beyond_f():
    bags = read_bags("f", labels=sheet("id,reader F,reader G / s1,a,b / s2,b,b / s3,a,a"))
    assert (bags.readings.names.tolist(), sets_of(bags)["s1"]) == (["reader F", "reader G"], "a;b")


@pytest.mark.parametrize(
    "cells", [("a,b", "a", "c"), ("glioma, wildtype", "a, b", "b"), ("[big cat]", "a", "b")]
)
def test_a_list_that_might_be_a_name_is_quoted(cells):
    assert f"read as lists: {cells[0]!r};" in read_aloud("f", labels=diagnoses(*cells))[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("written,class / a,a", "does not say what these mean: 'b', 'c'"),
        ("written,class / x,a / X,b", "has 'X' twice"),
        ('written,class / a,a / b,b / c,"a, b"', "looks like several classes"),
        ("a,b,c / 1,2,3", "two columns"),
    ],
)
def test_a_bad_class_map_names_the_cause(text, cause):
    with pytest.raises(InputError, match=rf"map\.csv.*{cause}"):
        read_bags("f", labels=diagnoses(*"abc"), class_map=sheet(text, "map.csv"))


def test_a_class_map_reaches_true_labels_and_flags():
    class_map = sheet("class,written / cancer,T / cancer,LN / normal,N / rare,", "map.csv")
    bags, _ = read_aloud(
        "f",
        labels=sheet("id,T,LN,N,male,truth / s1,1,1,0,1,ln / s2,0,1,1,0,N / s3,0,0,1,1,"),
        class_map=class_map,
    )
    assert sets_of(bags) == {"s1": "cancer", "s2": "cancer;normal", "s3": "normal"}
    assert (truths_of(bags), bags.class_names()) == (["cancer", "normal", None], ("cancer", "normal", "rare"))


def test_a_column_called_pathologist_may_hold_readings():
    bags, said = read_aloud("f", labels=sheet("id,diagnosis,pathologist / s1,a,b / s2,b,b / s3,a,a"))
    assert (bags.readings, "name classes, but are not used: 'pathologist'" in said) == (None, True)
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
    sheets = [sheet(f"file,{key} / s1,7 / s2,8 / s3,7"), sheet(f"{key},status / 7,a / 8,b", "patients.csv")]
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
    with pytest.raises(InputError, match="row 2: '#N/A' looks like a blank"):
        read_bags("f", labels=workbook(A=[["id", "label"], ["s1", "#REF!"]]))
    Path("book.xlsx").write_bytes(Path("book.xlsx").read_bytes()[:-99])
    with pytest.raises(InputError, match=r"book\.xlsx: is empty, cut off"):
        read_bags("f", labels="book.xlsx")
    book = openpyxl.Workbook()
    book.active["XFD1000000"] = "stray"
    book.save("book.xlsx")
    with pytest.raises(InputError, match="reaches row 1,000,000 and column 16,384"):
        read_bags("f", labels="book.xlsx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("s1,a / s2,b", "has no header"), ("Slide data,Reads / id,label / s1,a", "row 2 looks like the header")],
)
def test_a_missing_or_late_header_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        read_bags("f", labels=sheet(text))


def test_a_title_above_the_header_is_named_and_left_out():
    rows = [["Readings of 2026"], [], ["id", "label"], *PLAIN.items()]
    for labels in (workbook(main=rows), sheet("Readings of 2026, / id,label / s1,a / s2,b / s3,a")):
        bags, said = read_aloud("f", labels=labels)
        assert (sets_of(bags), "taken as a title: 'Readings of 2026'" in said) == (PLAIN, True)


def test_remarks_without_a_name_of_their_own_are_named_and_left_out():
    text = "id,A,Comment,B,Comment, / s1,a,fold,b,,recut / s2,b,,b,pale, / s3,a,,a,,"
    bags, said = read_aloud("f", labels=sheet(text), label_column=["A", "4"])
    assert sets_of(bags) == {"s1": "a;b", "s2": "b", "s3": "a"}
    assert said == "sheet.csv: columns that are not used: 'Comment', 'Comment (column 5)', 'column 6'"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,candidates, / s1,a,b / s2,b, / s3,a,", "needs a name for every column"),
        ("id,label, / s1,a,p / s2,b,q / s3,a,r", "needs a name for every column"),
        ("id,Dx,Dx / s1,a,b / s2,b,b / s3,a,a", "more than one column named 'dx'"),
    ],
)
def test_other_columns_need_a_name_of_their_own(text, cause):
    with pytest.raises(InputError, match=cause):
        read_bags("f", labels=sheet(text))


def test_a_formula_that_was_never_calculated_is_named():
    labels = workbook(main=[["id", "label"], ["s1", "a"], ["s2", "b"], ["s3", "=B2"]])
    assert "formulas with no result, which are read as empty: 'main!B4'" in read_aloud("f", labels=labels)[1]


def test_a_reader_who_read_nothing_is_named():
    labels = sheet("id,A,B / s1,a, / s2,b, / s3,a,")
    assert "columns that are empty: 'B'" in read_aloud("f", labels=labels, label_column=["A", "B"])[1]


@pytest.mark.parametrize("mark", ["ditto", "Same", "missing"])
def test_a_mark_for_another_row_is_no_patient(mark):
    with pytest.raises(InputError, match=f"group {mark!r} looks like a blank"):
        read_bags("f", labels=sheet(f"id,label,patient / s1,a,P1 / s2,b,{mark} / s3,a,P2"))


def test_a_class_that_only_ends_sorted_lists_is_read_and_quoted(slides):
    slides(*PLAIN, "s4")
    bags, said = read_aloud("f", labels=diagnoses("a, c", "b, c", "a", "b"))
    assert list(sets_of(bags).values()) == ["a;c", "b;c", "a", "b"]
    assert "read as lists: 'a, c', 'b, c';" in said


def test_a_comma_before_a_number_may_lie_within_a_name():
    with pytest.raises(InputError, match="could be one class, or a list of 2"):
        read_bags("f", labels=diagnoses("glioma, 2", "glioma, 3", "normal"))


def test_a_model_needs_no_candidates_from_a_sheet():
    bags = read_bags(
        "f", labels=sheet("id,final / s1,b / s2, / s3,a"), truth_column="final", classes=["b", "a"]
    )
    assert (bags.candidates, bags.labels.tolist()) == (None, [0, -1, 1])


TABLE = "id,f0,hot,heron,wren / x,0.5,1,1,0 / x,1.5,0,1,0 / y,2.5,0,1,1 / y,3.5,0,1,1 / z,4.5,1,0,1"


@pytest.mark.parametrize("source", ["nothing", "sheet", "model", "class map"])
def test_a_long_tables_class_flags_are_never_features(source):
    options = {
        "nothing": {},
        "sheet": {"labels": sheet("id,candidates / x,heron / y,heron;wren / z,wren")},
        "model": {"classes": ["heron", "wren"]},
        "class map": {"class_map": sheet("class / heron / wren", "map.csv")},
    }[source]
    bags, said = read_aloud(sheet(TABLE, "t.csv"), bag_column="id", **options)
    assert (bags.extractor, bags.instances[:, 1].tolist()) == ("columns f0, hot", [1, 0, 0, 0, 1])
    assert sets_of(bags) == {"x": "heron", "y": "heron;wren", "z": "wren"}
    assert ("taken as the candidates" in said) == (source == "nothing")


def test_a_lone_class_flag_is_no_feature_either():
    bags, said = read_aloud(sheet(TABLE, "t.csv"), bag_column="id", classes=["heron", "crow"])
    assert (bags.extractor, bags.candidates) == ("columns f0, hot, wren", None)
    assert "not used: 'heron'" in said


def test_flags_of_other_things_stay_features():
    bags = read_bags(sheet(TABLE, "t.csv"), bag_column="id", labels=sheet("id,label / x,a / y,b / z,a"))
    assert bags.width == 4
    bags, said = read_aloud("t.csv", bag_column="id", labels=sheet("id,label / x,hot / y,cold / z,hot"))
    assert (bags.width, "features with the name of a class: 'hot'" in said) == (4, True)


def test_numbered_features_are_not_taken_for_numbered_classes():
    bags = read_bags(sheet("id,label,0,1,2 / x,0,1,0,1 / y,1,1,1,0 / z,1,0,0,1", "t.csv"), bag_column="id")
    assert bags.instances.tolist() == [[1, 0, 1], [1, 1, 0], [0, 0, 1]]
    flagged = sheet("id,f,0,1 / x,0.5,1,0 / y,1.5,1,1 / z,2.5,0,1", "t.csv")
    bags = read_bags(flagged, bag_column="id", classes=["0", "1"])
    assert (bags.width, sets_of(bags)) == (1, {"x": "0", "y": "0;1", "z": "1"})


def test_a_measurement_is_not_taken_for_readers():
    with pytest.raises(InputError, match="column 'expert' holds fractions"):
        read_bags(sheet("id,label,f,expert / x,a,1,0.25 / y,b,2,0.5", "t.csv"), bag_column="id")
    bags = read_bags(sheet("id,label,f,expert / x,a,1,1.0 / y,b,2,2.0", "t.csv"), bag_column="id")
    assert readings_of(bags) == [("x", "1.0", "a"), ("y", "2.0", "b")]


def test_a_long_table_takes_the_options_of_a_sheet():
    text = "scan,who,A,B,f / x,7,a,b,1 / y,7,a,,2 / x,7,a,b,3 / z,8,b,b,4"
    bags = read_bags(
        sheet(text, "t.csv"), id_column="scan", label_column=["A", "B"], group_column="who", bag_by="group"
    )
    assert (bags.instances.ravel().tolist(), bags.offsets.tolist()) == ([1, 3, 2, 4], [0, 3, 4])
    assert readings_of(bags) == [("7", "A", "a"), ("7", "B", "b"), ("8", "A", "b"), ("8", "B", "b")]


def test_a_row_of_totals_is_no_bag():
    with pytest.raises(InputError, match="row 4, 'Total', looks like a summary"):
        read_bags(sheet("id,f / x,1 / y,2 / Total,3", "t.csv"), bag_column="id")


def table_with(header, cells_of):
    """Eight bags of two instances, whose classes are a, b, c, a and so on."""
    rows = [
        f"bag{bag},{'abc'[bag % 3]},{bag + row / 4},{cells_of(bag, row)}"
        for bag in range(8)
        for row in (1, 2)
    ]
    return sheet(" / ".join([f"id,label,f,{header}", *rows]), "t.csv")


@pytest.mark.parametrize(
    ("header", "cells_of", "warning"),
    [
        ("code", lambda bag, _: 10 + bag % 3, "features that give the answer away: 'code'"),
        ("is_first", lambda bag, _: 2 * (bag % 3 == 0), "features that give the answer away: 'is_first'"),
        ("x,y", lambda bag, row: f"{224 * bag},{224 * row}", "features that look like coordinates: 'x', 'y'"),
    ],
)
def test_features_that_describe_the_bag_or_the_tile_are_named(header, cells_of, warning):
    assert warning in read_aloud(table_with(header, cells_of), bag_column="id")[1]


@pytest.mark.parametrize(
    ("header", "cells_of"),
    [("age", lambda bag, _: 40 + bag // 2), ("x,y", lambda bag, row: f"{bag / 3},{row}")],
)
def test_true_features_raise_no_doubt(header, cells_of):
    assert read_aloud(table_with(header, cells_of), bag_column="id")[1] == ""
