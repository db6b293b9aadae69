"""Which words of a sheet are classes: hedges, blanks, commas and class maps."""

import re
from pathlib import Path

import pytest

from mipl_runtime import InputError, read_bags
from tests.runtime.io.sheets import diagnoses, read_aloud, readings_of, sets_of, sheet, truths_of

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("plain_slides")]

HEDGED = (
    "slide_id,Patient No,reader 1,reader 2,Dr C / s1,P1,tumour,tumour/stroma,stroma"
    " / s2,P1,?tumour,unsure,stroma / s3,P2,stroma,Tumor,"
)


def test_hedges_are_refused_until_a_class_map_settles_them():
    with pytest.raises(
        InputError, match=r"'\?tumour' may be a hedge.*'Tumor' may be a second spelling.*--class-map"
    ):
        read_bags("f", labels=sheet(HEDGED))

    meanings = "written,class / tumor,tumour / ?tumour,tumour / tumour/stroma,tumour;stroma / unsure,"
    options = {"label_column": ["reader 1", "reader 2", "Dr C"]}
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
        ("osteoblast", "osteoclast", "osteocyte"),
        ("grade 1", "grade 2", "grade 3"),
        ("hyperplasia", "hypoplasia", "dysplasia"),
        ("stage VI", "stage VII", "stage VIII"),
        ("None", "Mild", "Severe"),
        ("tumour", "non-tumour", "tumour bed"),
        ("ER+", "ER-", "ER"),
        ("T-shirt/top", "Shirt", "Coat"),
        ("1.2", "12", "-1"),
    ],
)
def test_distinct_classes_need_no_class_map(names):
    assert list(sets_of(read_bags("f", labels=diagnoses(*names))).values()) == list(names)


@pytest.mark.parametrize(
    "name",
    [
        *("stroma?", "stroma vs fat", "favor stroma", "suspicious for fat", "r/o fat", "~fat", "fat (80%)"),
        *(
            "stroma & fat",
            "stroma to fat",
            "stroma\\fat",
            "stroma oder fat",
            "stromas",
            "stroma fat",
            "mostly fat",
            "see comment",
            "stro\u00adma",
            "nÃ©crose",
            "[1, 0, 0]",
            "{'fat': 2, 'stroma': 0}",
            "sttroma",
            "<b>fat</b>",
            "fat\tmore",
            "Unknown",
            "None",
            "ND",
            "x",
            "no consensus",
            "-99",
        ),
    ],
)
def test_hedges_and_slips_are_refused(name):
    with pytest.raises(InputError, match=f"{re.escape(repr(name))} (may|holds)"):
        read_bags("f", labels=diagnoses("stroma", "fat", name))


@pytest.mark.parametrize(
    "names",
    [
        ("edema", "oedema"),
        ("haemangioma", "hemangioma"),
        ("leukaemia", "leukemia"),
        ("tumor", "tumour"),
        ("high grade", "high-grade"),
        ("nécrose", "necrose"),
        ("01", "1"),
        ("Grade 2", "Grade II"),
        ("fibre", "fiber"),
        ("naevus", "nevus"),
        ("keratinising", "keratinizing"),
        ("Barrett's", "Barrett\u2019s"),
        ("LGD", "L.G.D."),
        ("G1", "Grade 1"),
        ("1", "1.00"),
        ("1", "2", "1.2"),
        ("low grade", "high grade", "low to high grade"),
        ("G1", "G2", "G1-2"),
        ("a/b", "a/c", "b/c"),
        ("0 1", "0 2", "1 2"),
    ],
)
def test_spellings_and_lists_that_only_show_side_by_side_are_refused(names):
    with pytest.raises(InputError, match=r"may be a (second spelling|hedge)"):
        read_bags("f", labels=diagnoses(*names))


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
    with pytest.raises(InputError, match=r"may stand for a blank.*--class-map"):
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
        ("Astrocytoma, IDH-mutant", "Oligodendroglioma, IDH-mutant", "normal"),
        ("glioma, 2", "glioma, 3", "normal"),
        ("carcinoma,NOS", "normal", "polyp"),
        ("glioma,NEC", "normal", "polyp"),
    ],
)
def test_a_comma_that_may_lie_within_a_name_is_refused_until_the_classes_are_known(cells):
    with pytest.raises(InputError, match=f"{cells[0]!r} may be one class, or a list of 2.*--class-map"):
        read_bags("f", labels=diagnoses(*cells))
    declared = sheet("class / " + " / ".join(f'"{cell}"' for cell in cells), "map.csv")
    for known in ({"class_map": declared}, {"classes": cells}):
        assert list(sets_of(read_bags("f", labels="sheet.csv", **known)).values()) == list(cells)
        listed = diagnoses(f"{cells[0]}, {cells[2]}", *cells[1:])
        assert set(sets_of(read_bags("f", labels=listed, **known))["s1"].split(";")) == {cells[0], cells[2]}
        diagnoses(*cells)


@pytest.mark.parametrize("cells", [("a, b", "b", "a"), ("a, b", "b;c", "a"), ("1, 2", "1, 3", "1")])
def test_comma_lists_are_lists(cells):
    assert list(sets_of(read_bags("f", labels=diagnoses(*cells))).values()) == [
        cell.replace(", ", ";") for cell in cells
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ("('1', '2')", "('3',)"),
        ("(1, 2)", "(3,)"),
        ('c(""1"", ""2"")', "3"),
        ("c(1, 2)", "3"),
        ("[1. 2.]", "[3.]"),
        ("[np.int64(1), np.str_('2')]", "['3', nan]"),
        ('{1,""2""}', "{3}"),
    ],
)
def test_tuples_and_r_vectors_are_lists(cells):
    assert sets_of(read_aloud("f", labels=diagnoses(*cells))[0]) == {"s1": "1;2", "s2": "3"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("written,class / a,a", "'b' is not in map.csv; 'c' is not in map.csv"),
        ("written,class / x,a / X,b", "has 'X' twice"),
        ('written,class / a,a / b,b / c,"a, b"', "looks like several classes"),
        ("a,b,c / 1,2,3", "two columns"),
    ],
)
def test_a_bad_class_map_names_the_cause(text, cause):
    with pytest.raises(InputError, match=rf"{cause}"):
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


def test_one_letter_for_another_is_a_slip_only_if_it_is_rare(slides):
    slides(*(f"s{number}" for number in range(1, 7)))
    assert len(read_bags("f", labels=diagnoses(*3 * ["osteoblast", "osteoclast"])).classes) == 2
    with pytest.raises(InputError, match="'carcimoma' may be a second spelling of 'carcinoma'"):
        read_bags("f", labels=diagnoses("carcimoma", "fat", *4 * ["carcinoma"]))


def test_a_list_of_flags_is_drafted_as_the_places_of_its_ticks(command):
    reads = diagnoses("[1, 0, 0]", "[0, 1, 1]", "[0, 1, 0]")
    assert "may be a flag for each class" in command("mipl-data", "inspect", "f", "--labels", reads).err
    bags = read_bags("f", labels=reads, class_map="class-map.csv")
    assert sets_of(bags) == {"s1": "0", "s2": "1;2", "s3": "1"}


def test_a_class_map_gives_the_order_of_grades():
    class_map = sheet("written,class / c or a,c;a / b,b / c,c / a,a", "map.csv")
    bags = read_bags("f", labels=diagnoses("a", "b", "c or a"), class_map=class_map)
    assert (bags.class_names(), bags.grades()) == (("a", "b", "c"), ("b", "c", "a"))


def test_inspect_drafts_a_class_map_and_never_writes_over_a_file(command):
    reads = sheet('id,reader 1,reader 2 / s1,tumour,tumor / s2,"=a, b",tumour or fat / s3,fat,--')
    Path("class-map.csv").write_text("mine")
    for _ in range(2):
        finished = command("mipl-data", "inspect", "f", "--labels", reads)
        assert (finished.code, "--class-map class-map-2.csv" in finished.err) == (2, True)
    assert (Path("class-map.csv").read_text(), Path("class-map-3.csv").exists()) == ("mine", False)
    assert '\n"\'=a, b","\'=a, b",' in Path("class-map-2.csv").read_text("utf-8")
    bags = read_bags("f", labels=reads, class_map="class-map-2.csv")
    assert sets_of(bags) == {"s1": "tumour", "s2": "=a, b;fat;tumour", "s3": "fat"}
    settled = command("mipl-data", "inspect", "f", "--labels", reads, "--class-map", "class-map-2.csv")
    assert "3: =a, b; fat; tumour" in settled.out
