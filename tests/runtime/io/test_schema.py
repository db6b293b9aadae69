"""Which column gets which role, and that two candidates for one are refused."""

from pathlib import Path

import numpy as np
import pytest

from mipl_runtime import Bags, InputError, read_bags
from mipl_runtime._internal.io import read_with_sides
from mipl_runtime._internal.sheets import PublishedSplit, ReadOptions
from tests.runtime.io.sheets import read_aloud, readings_of, sets_of, sheet

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("slides")]


def with_columns(columns, ids="123456", **options):
    """Six numbered bags. Each column is a text with a letter for each row, or a list."""
    np.savez("bags.npz", instances=np.ones((len(ids), 1)), offsets=range(len(ids) + 1), ids=[*ids])
    rows = [columns, *zip(*columns.values(), strict=True)]
    return read_aloud("bags.npz", labels=sheet(" / ".join(map(",".join, rows))), **options)[0]


@pytest.mark.parametrize("slides_column", ["465213", "465219"])
@pytest.mark.parametrize("name", ["slide", "Biopsy no"])
def test_a_running_number_never_beats_the_slides(name, slides_column):
    columns = {"id": "123456", name: slides_column, "label": "aaabbb"}
    with pytest.raises(InputError, match=f"'id' and '{name}' could both give the ids: .* --id-column"):
        with_columns(columns)
    assert sets_of(with_columns(columns, id_column=name))["1"] == "b"


@pytest.mark.parametrize("name", ["case_no", "patient", "Biopsy", "SpecimenID"])
@pytest.mark.parametrize("ids", ["123456", "1234", "123456789"])
def test_a_running_number_never_beats_cases_that_have_a_row_for_each_reading(name, ids):
    columns = {"id": "123456", name: "331122", "diagnosis": "aabbcc"}
    with pytest.raises(InputError, match=f"'id' and '{name}' could both give the ids: .* --id-column"):
        with_columns(columns, ids)
    assert sets_of(with_columns(columns, ids, id_column=name)) == {"1": "b", "2": "c", "3": "a"}


@pytest.mark.parametrize("name", ["cores", "class_id", "thyroid"])
def test_other_small_numbers_do_not_rival_a_running_number(name):
    assert with_columns({"id": "123456", name: "331122", "label": "aabbcc"}).schemas[0].id == "id"


@pytest.mark.parametrize("counter", ["123456", "351246"])
@pytest.mark.parametrize("form", ["00{}", "S{}", "{}0"])
def test_a_running_number_is_refused_even_if_the_slides_match_no_bag(counter, form):
    columns = {"No.": counter, "wsi": [form.format(number) for number in "465213"], "label": "aaabbb"}
    with pytest.raises(InputError, match=r"'No\.' and 'wsi' could both give the ids"):
        with_columns(columns)
    assert len(with_columns(columns | {"wsi": [f"{number}.svs" for number in counter]})) == 6
    for others in ([f"scan_0{number}.svs" for number in counter], 3 * ["20x", "40x"]):
        assert with_columns(columns | {"wsi": others}).schemas[0].id == "No."


@pytest.mark.parametrize(
    ("columns", "ids", "key"),
    [
        ({"ID": "123456", "Slide no": "345678"}, "345678", "Slide no"),
        ({"task": "112233445566", "user_id": "121212121231"}, "123456", "task"),
        ({"slide": "123456", "patient": "112233", "cores": "232321"}, "123456", "slide"),
        ({"": "012345", "slide": "543210"}, "012345", "slide"),
    ],
)
def test_the_ids_are_in_the_column_that_matches_the_bags_best(columns, ids, key):
    bags = with_columns(columns | {"label": "a" * len(columns[key])}, ids)
    assert (len(bags), bags.schemas[0].id) == (6, key)


@pytest.mark.parametrize(
    "name",
    [
        "Patient No",
        "case_submitter_id",
        "MRN",
        "Study no",
        "Group",
        "Patient (anon.)",
        "Mouse",
        "Patient.ID",
        "Case #",
        "Donor*",
    ],
)
def test_patients_are_found_under_their_usual_names(name):
    bags = with_columns({"slide": "123456", name: "pPqqrs", "label": "aabbab"})
    assert (bags.groups.tolist(), bags.schemas[0].group) == ([*"ppqqrs"], name)


@pytest.mark.parametrize("name", ["Patient No", "subject", "Study no"])
def test_two_candidates_for_the_group_are_refused(name):
    columns = {"slide": "123456", "Group": "hphphp", name: "ppqqrs", "label": "aabbab"}
    with pytest.raises(
        InputError, match=f"'Group' and '{name}' could both give the group: .* --group-column"
    ):
        with_columns(columns)
    assert with_columns(columns, group_column=name).groups.tolist() == [*"ppqqrs"]
    assert with_columns(columns, group_column="slide").groups.tolist() == [*"123456"]
    assert with_columns(columns | {"Group": "aabbcd"}).schemas[0].group == "Group"


def test_patients_with_many_slides_or_under_any_name_are_not_missed():
    ids = [f"s{number}" for number in range(50)]
    columns = {"slide": ids, "label": 25 * "ab", "Study no": [f"P{number // 5}" for number in range(50)]}
    assert len(set(with_columns(columns, ids).groups)) == 10
    with pytest.raises(InputError, match="'s49' has no Study no"):
        with_columns(columns | {"Study no": [*columns["Study no"][:-1], ""]}, ids)
    with pytest.raises(InputError, match=r"'Biopsy no' may hold patients.*--group-column.*'slide'"):
        with_columns({name.replace("Study", "Biopsy"): cells for name, cells in columns.items()}, ids)
    assert with_columns(columns | {"Study no": 50 * "1", "patient": ids}, ids).schemas[0].group == "patient"
    columns |= {"Group": 25 * "hp", "Who": columns.pop("Study no")}
    with pytest.raises(InputError, match="'Group' and 'Who' could both give the group"):
        with_columns(columns, ids)


def test_a_class_called_case_is_no_group():
    columns = {"id": "123", "case": "101", "control": "011"}
    bags = with_columns(columns, "123")
    assert (list(sets_of(bags).values()), bags.groups) == (["case", "control", "case;control"], None)


def test_barcodes_give_the_patients_with_no_sheet(slides):
    slides("TCGA-AA-0001-01Z-00-DX1", "TCGA_AA_0001_01Z_00_DX2", "own")
    assert read_bags("f").groups.tolist() == ["TCGA-AA-0001", "TCGA-AA-0001", "own"]
    assert read_bags("f", bag_by="group").ids.tolist() == ["TCGA-AA-0001", "own"]


def test_options_name_the_reader_and_the_site():
    columns = {"image_id": "1122", "rad_id": "pqpq", "lab": "nNss", "grade": "abbb"}
    bags = with_columns(columns, "12", label_column="grade", reader_column="rad_id", site_column="lab")
    assert readings_of(bags) == [("1", "p", "a"), ("1", "q", "b"), ("2", "p", "b"), ("2", "q", "b")]
    assert bags.sites.tolist() == ["n", "s"]
    assert [schema.as_dict() for schema in bags.schemas] == [
        {
            "sheet": "sheet.csv",
            "header_row": 1,
            "id": "image_id",
            "labels": ["grade"],
            "reader": "rad_id",
            "site": "lab",
        }
    ]


@pytest.mark.parametrize(
    ("one", "other", "option"),
    [
        ("site", "Hospital", "--site-column"),
        ("reader", "rater", "--reader-column"),
        ("truth", "true label", "--truth-column"),
    ],
)
def test_two_candidates_for_any_role_are_refused(one, other, option):
    with pytest.raises(InputError, match=f"{one!r} and {other!r} could both give .*{option}"):
        with_columns({"id": "12", "diagnosis": "ab", one: "pq", other: "qp"}, "12")


FLAGS = {"id": "1234", "alpha": "1001", "beta": "0101", "gamma": "0010"}


@pytest.mark.parametrize("options", [{}, {"label_column": ["alpha", "beta", "gamma"]}])
def test_flags_are_classes_beside_notes_and_under_label_column(options):
    bags = with_columns(FLAGS | {"notes": ["seen", "", "thin", "seen"]}, "1234", **options)
    assert (list(sets_of(bags).values()), bags.readings) == (["alpha", "beta", "gamma", "alpha;beta"], None)


@pytest.mark.parametrize("prefix", ["diagnosis___", "candidate_"])
def test_flags_under_numbered_names_are_no_readers_of_0_and_1(prefix):
    columns = {"id": "1234", f"{prefix}1": "1001", f"{prefix}2": "0101", f"{prefix}3": "0010"}
    assert sets_of(with_columns(columns, "1234"))["4"] == f"{prefix}1;{prefix}2"


@pytest.mark.parametrize(("yes", "no"), [("T", "F"), ("+", ""), ("present", "absent"), ("1", "-1")])
def test_ticks_that_are_not_known_never_become_classes(yes, no):
    ticked = {
        name: [yes if cell == "1" else no for cell in FLAGS[name]] for name in ("alpha", "beta", "gamma")
    }
    with pytest.raises(InputError, match=r"look like a column for each class.*write 1 and 0"):
        with_columns(FLAGS | ticked, "1234", label_column=list(ticked))


def test_counts_of_votes_are_no_readers_unless_a_class_map_says_so():
    columns = {"id": "1234", "A": "2000", "B": "1320", "C": "0013"}
    with pytest.raises(InputError, match="look like a column for each class"):
        with_columns(columns, "1234", label_column=[*"ABC"])
    declared = sheet("class / 0 / 1 / 2 / 3", "map.csv")
    assert sets_of(with_columns(columns, "1234", label_column=[*"ABC"], class_map=declared))["2"] == "0;3"


def test_readers_names_beside_their_diagnoses_are_no_classes():
    columns = {
        "id": "12",
        "reader 1": ["Ng", "Li"],
        "diagnosis 1": "ab",
        "reader 2": ["Li", "Wu"],
        "diagnosis 2": "bb",
    }
    with pytest.raises(InputError, match="'reader 1' and 'diagnosis 1' have no class in common"):
        with_columns(columns, "12")


def test_a_stray_cell_among_flags_is_a_tick_or_is_named():
    assert sets_of(with_columns(FLAGS | {"alpha": "100x"}, "1234"))["4"] == "alpha;beta"
    with pytest.raises(InputError, match=r"row 5: column 'alpha' holds '\?'"):
        with_columns(FLAGS | {"alpha": "100?"}, "1234")


def test_a_column_that_is_ticked_in_every_row_does_not_become_a_class():
    columns = {"id": "123456", "alpha": "100101", "beta": "011010", "include": "111111"}
    with pytest.raises(InputError, match=r"'include' may be a class.*--class-map"):
        with_columns(columns)
    assert with_columns(columns, class_map=sheet("class / alpha / beta", "map.csv")).classes.size == 2


def test_flags_with_an_empty_and_a_full_row_are_not_taken_for_readers():
    columns = {"id": "123456789", "alpha": "100100101", "beta": "010010001", "gamma": "001001001"}
    with pytest.raises(InputError, match="could be classes, or readers"):
        with_columns(columns, "123456789", label_column=["alpha", "beta", "gamma"])


def test_readers_of_two_classes_and_clinical_data_are_no_flags():
    columns = {"id": "1234", "A": "1001", "B": "1011"}
    assert with_columns(columns, "1234", label_column=["A", "B"]).class_names() == ("0", "1")
    mostly_ones = {"id": "1234", "A": "1113", "B": "1112", "C": "1123"}
    assert with_columns(mostly_ones, "1234", label_column=[*"ABC"]).class_names() == (*"123",)
    for more in ({}, {"B": "0010", "age": "5678"}):
        with pytest.raises(InputError, match="has no column named candidates or label"):
            with_columns(columns | more, "1234")


def test_candidates_with_no_class_names_are_not_matched_to_named_classes_by_position():
    bags = Bags.from_arrays([[0]], [0, 1], candidates=[[1, 0]])
    assert bags.with_classes(["0", "1"]).candidates.tolist() == [[True, False]]
    with pytest.raises(InputError, match="no class names"):
        bags.with_classes(["fat", "stroma"])


def test_inspect_prints_the_schema(command, slides):
    slides("s1", "s2")
    labels = sheet("Readings / scan,Patient No,label,age / s1,p,a,50 / s2,q,b,60")
    out = command("mipl-data", "inspect", "f", "--labels", labels).out
    assert (
        "header in row 2; id 'scan'; labels 'label'; truth 'label'; group 'Patient No'; unused 'age'" in out
    )


def test_inspect_finds_no_problem_in_a_consensus_or_in_readers_who_all_differ(command):
    generator = '{"name": "row", "size": 2}'
    np.savez("bags.npz", instances=[[1], [2], [3], [4]], offsets=range(5), generator=generator)
    labels = sheet("id,reader A,reader B,reader C,Consensus / 0,a,b,c,b / 1,a,a,a,a / 2,b,b,b,b / 3,c,c,c,c")
    words = " ".join(command("mipl-data", "inspect", "bags.npz", "--labels", labels).out.split())
    assert words.endswith("unused 'Consensus' problems none")
    assert "generator row: size=2" in words


def test_a_split_may_have_each_sides_labels_beside_its_ids(slides):
    slides("s1", "s2", "s3", "s4")
    fold = Path(sheet(",train,train_label,val,val_label,test,test_label / 0,s1,0,s3,0.0,s4,1.0 / 1,s2,1,,,,"))
    for labels in ([], [fold]):
        bags, sides = read_with_sides(Path("f"), ReadOptions(labels), PublishedSplit(sheet=fold))
        assert (sides, bags.classes[bags.labels].tolist()) == (
            ["train", "train", "validation", "test"],
            [*"0101"],
        )


@pytest.mark.parametrize(
    ("column", "cells", "is_own_sheet"),
    [
        ("phase", "train train test", True),
        ("fold,split", "0,train 1,train 1,test", True),
        ("set", "training_set training_set test_set", True),
        ("is_test", "0 0 1", False),
        ("train", "TRUE TRUE FALSE", False),
    ],
)
def test_sides_are_read_in_the_words_that_people_use(slides, column, cells, is_own_sheet):
    slides("s0", "s1", "s2")
    rows = [f"s{number},a,{cell}" for number, cell in enumerate(cells.split())]
    path = Path(sheet(" / ".join([f"id,label,{column}", *rows])))
    split = PublishedSplit(sheet=path) if is_own_sheet else PublishedSplit(column)
    assert read_with_sides(Path("f"), ReadOptions([path]), split)[1] == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "id,fold_0,fold_1 / s0,train,test / s1,test,train",
            "'fold_0' and 'fold_1' could both give the split",
        ),
        ("train / s0", "lists only training bags"),
    ],
)
def test_a_split_sheet_is_not_taken_for_a_list_of_test_bags(slides, text, cause):
    slides("s0", "s1")
    with pytest.raises(InputError, match=cause):
        read_with_sides(Path("f"), ReadOptions(), PublishedSplit(sheet=Path(sheet(text))))


def test_a_class_called_train_is_no_side(slides):
    slides("s0", "s1", "s2")
    labels = Path(sheet("id,label / s0,train / s1,boat", "labels.csv"))
    split = PublishedSplit(sheet=Path(sheet("id,label / s2,train")), is_test=True)
    assert read_with_sides(Path("f"), ReadOptions([labels]), split)[1] == ["train", "train", "test"]


def test_build_replaces_only_a_bag_file_that_it_wrote(command):
    np.savez("rows.npz", instances=np.arange(6)[:, None], offsets=range(7), labels=[0, 1, 2] * 2)
    np.savez("mine.npz", instances=[[1]], offsets=[0, 1])
    codes = [
        command("mipl-data", "build", "rows.npz", "--simulate", "uniform", "-o", output).code
        for output in ("mine.npz", "rows.npz", "new.npz", "new.npz")
    ]
    assert (codes, len(read_bags("mine.npz"))) == ([2, 2, 0, 0], 1)
