"""Label sheets and long tables, as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import InputError, read_bags

IDS = ["007", "7", "NA", "a/e\u0301.png"]
SETS = [["cat", "dog"], ["dog"], ["cat"], ["cat", "dog"]]
TABLE = "slide,a,b\n007,1.5,2\n7,3,4\n007,5,-6e-1\n"


@pytest.fixture(autouse=True)
def bags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("bags.npz", instances=np.arange(4)[:, None], offsets=range(5), ids=IDS)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def with_sheet(content, **options):
    return read_bags("bags.npz", labels=write("sheet.csv", content), **options)


def sets_of(bags):
    return [bags.classes[flags].tolist() for flags in bags.candidates]


@pytest.mark.filterwarnings("error", "ignore:.*gives no true labels")
@pytest.mark.parametrize(
    "content",
    [
        "id,candidates\n007,cat;dog\n7,dog\nNA,cat\né,cat|dog\n",
        '\n,\nid,candidates\n\n007,"cat,dog"\n7,dog\n  \nNA,cat\né,"cat, dog"\n',
        "id,diagnosis,Pathologist B\n007,cat,dog\n7,dog,\nNA,cat,cat\né,\"['cat' 'dog']\",\n",
        "\ufeff Slide ID ;CANDIDATES;Note;\r\n007.svs; cat|dog ;x;\r\n7.h5;dog;;\r\n"
        ";;;\r\nD:\\x\\NA.pt;cat;;\r\n./a/é.png;cat|dog;;",
        "id\tcat\tdog\n007\t1\t1\n7\t0\t1\nNA\tTRUE\t\né\t1.0\t1\n",
        ",image,candidates\n0,007,\"['cat', 'dog']\"\n1,7,['dog']\n2,NA,['cat']\n3,é,\"['cat', 'dog']\"\n",
        "bag,reader,label\né,A,dog\n007,A,cat\n7,A,dog\nNA,A,cat\n007,B,dog\n7,B,dog\n\né,B,cat\nNA,B,\n",
        "id,Reader 1,Reader 2\n007,cat,dog\n7,dog,dog\nNA,,cat\né,dog,cat\n",
    ],
)
def test_sheets_give_the_same_candidates(content):
    bags = with_sheet(content)
    assert (bags.ids.tolist(), sets_of(bags), bags.labels, bags.groups) == (IDS, SETS, None, None)


def test_true_labels_may_be_partial_and_groups_are_text():
    bags = with_sheet("id,candidates,true label,patient\n007,a;b,b,01\n7,a,,1\nNA,b,a,01\né,a,a,2\n")
    assert (bags.labels.tolist(), bags.groups.tolist()) == ([1, -1, 0, 0], ["01", "1", "01", "2"])
    assert sets_of(bags) == [["a", "b"], ["a"], ["b"], ["a"]]


def test_a_lone_label_is_also_the_only_candidate_whatever_else_the_sheet_holds():
    bags = with_sheet("id,label,male,smoker\n007,a,1,0\n7,b,0,0\nNA,b,1,1\né,a,0,1\n")
    assert (bags.labels.tolist(), sets_of(bags)) == ([0, 1, 1, 0], [["a"], ["b"], ["b"], ["a"]])


@pytest.mark.parametrize("classes", [None, ["dog", "cow", "cat"]])
def test_strangers_and_bags_with_no_row_are_named(classes):
    with pytest.warns(UserWarning, match="sheet.csv") as caught:
        bags = with_sheet("id,candidates\n7,dog\n07,cat\nNA,\né,cat\n", classes=classes)
    assert [str(warning.message) for warning in caught] == [
        "sheet.csv: ids that match no bag: '07'",
        "sheet.csv: bags with no row, or no candidates: '007', 'NA'",
    ]
    assert sets_of(bags) == ([["dog"], ["cat"]] if classes is None else [classes, ["dog"], classes, ["cat"]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is not a table"),
        ("id,candidates\n", "no rows under its header"),
        ("id,candidates\n7,cat,dog", "row 2 has more cells than the 2 of its header"),
        ("id,candidates,\n7,cat,dog", "may have classes under no name"),
        ("7,cat\nNA,dog", "has no header"),
        ("id,reader 1,reader 2\n7,a,a\n\nid,patient,label\nNA,p,a", "row 4 begins a second table"),
        ("id,reader,label\n7,Ng,a\n,Li,b", "row 3: has a reader but nothing under 'id'"),
        ('id,candidates,note\n7,cat,"thin\nNA,dog,\n007,cat,\n', "row 2 has a quote that is never closed"),
        ("id,age\n7,61\nNA,45", "has no column named candidates or label"),
        ("id,candidates\n8,cat", "none of its ids, such as '8', is a bag's"),
        ("id,candidates\n7,a b;ab", "second spelling"),
        ("id,candidates,truth\n7,a,a\n\n7,b,b", "row 4: '7' has label 'b' here and 'a' above"),
        ("id,candidates,group\n7,a,p\nNA,b,", "'NA' has no group"),
        ("id,first read,second read,true_label\n7,a,b,a", "has no column named candidates or label"),
        (
            "id,candidates,PatientID,group\n7,a,p,arm\nNA,a,q,arm",
            "'PatientID' and 'group' could both give the group",
        ),
        ("id,candidates,case\n7,a,1.23E+11", "may have lost digits"),
        ("id,candidates\n7,cat.\nNA,cat", "second spelling"),
        ('id,candidates\n7,"cat\ndog"', "holds a line break"),
        ("id,reader 1,reader 2\n7,a,NA", "'NA' may stand for a blank"),
        ("id,candidates,truth\n7,cat,cst", "true label 'cst' is no bag's candidate"),
        ("id,age,site\n7,61,colon", "has no column named candidates or label"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_bad_sheet_names_the_cause(content, cause):
    with pytest.raises(InputError, match=f"sheet.csv: .*{cause}"):
        with_sheet(content)


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("t.csv", TABLE, "slide"),
        ("t.csv", TABLE, "1"),
        ("t.csv", "# " + TABLE.replace("007", '="007"'), "slide"),
        ("t.csv", '"Plate 5"" wide,\nsecond run",,\n\n' + TABLE, "slide"),
        ("t.csv", "\nslide,a,b\n\n007,1.5,2\n  \n7,3,4\n007,5,-0.6\n", "slide"),
        ("t.csv", "\ufeff SLIDE ;A;B;\r\n007;1.5;2;\r\n;;;\r\n\r\n 7 ;3;4;\r\n007;5;-0.6;\r\n", "slide"),
        ("t.tsv", "a\tslide\tb\n1.5\t007\t2\n3\t7\t4\n5\t007\t-0.6", "2"),
        ("t.csv", ",slide,a,b\n0,007,1.5,2\n1,7,3,4\n2,007,5,-0.6\n", "slide"),
        ("t.csv", "007,1.5,2\n7,3,4\n007,5,-0.6\n", "1"),
        ("t.csv", "007,1.5,2,\n7,3,4,\n007,5,-0.6,\n", "1"),
        ("t.csv", "slide,400,410\n007,1.5,2\n7,3,4\n007,5,-0.6\n", "1"),
        ("t.csv", "0,1,2\n1.5,2,007\n3,4,7\n5,-0.6,007\n", "2"),
        ("t.txt.gz", gzip.compress(b"bag_id, [features]\n007,1.5,2\n7,3,4\n007,5,-0.6\n", mtime=0), "bag_id"),
        ("t.parquet", None, "slide"),
    ],
)
def test_long_tables_give_the_same_bags(name, content, column):
    if content is None:
        pandas.read_csv(write("t.csv", TABLE), dtype={"slide": str}).set_index("slide").to_parquet(name)
    bags = read_bags(name if content is None else write(name, content), bag_column=column)
    assert (bags.ids.tolist(), bags.offsets.tolist()) == (["007", "7"], [0, 2, 3])
    np.testing.assert_array_equal(bags.instances, np.float32([[1.5, 2], [5, -0.6], [3, 4]]))


def test_a_long_table_may_carry_labels_groups_and_coords():
    table = "bag,coord_x,f,coord_y,patient,kind,note\nb,0,1,9,p,01,x\na,1,2,8,q,2,y\nb,2,3,7,p,01,z\n"
    bags = read_bags(write("t.csv", table), bag_column="bag", label_column="kind", exclude=["note"])
    assert (bags.instances.tolist(), bags.coords.tolist()) == ([[1], [3], [2]], [[0, 9], [2, 7], [1, 8]])
    assert (sets_of(bags), bags.labels.tolist(), bags.groups.tolist()) == (
        [["01"], ["2"]],
        [0, 1],
        ["p", "q"],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("slide,a\n7,1,5\n7,2,5\n", "2 cells in its header.*and 3 in row 2"),
        ("slide;a\n7;1\n7;1,500\n", "row 3, column 'a': '1,500' .* decimal point"),
        ("slide;a;b\n7;1,5;2.5\n", "row 2, column 'b': '2.5' is not a number"),
        ("slide,a,b\n7,1,2\n8,3\n", "bag '8' has NaN in instance 0, feature 1"),
        ('slide,a\n7,"1,234,567"\n', "'1,234,567' is not a number"),
        ("slide,a\n7,True\n8,\n9,False\n", "bag '8' has NaN"),
        ("slide,0,1\n7,1.5,2\nslide,0,1\n8,3,4\n", "row 3, 'slide', looks like a second header"),
        ("slide,a\nbx1,1\nbx1,2\nBX1,3\n", "bags 'BX1' and 'bx1' may be one"),
        ("slide,coords,a\n7,0,1\n", "no pairs of x and y in column 'coords'"),
        ("slide,a\n7,high\n", "'high' is not a number.*--exclude"),
        ("slide,a\n7,1\n,2\n", "row 3 has nothing in column 'slide'"),
        ("slide,instance id,a\n7,0,1\n", "--exclude 'instance id'"),
        ("slide,tile,a\n7,0,1\n", "--exclude tile"),
        ("Unnamed: 0,slide,a\n0,7,1\n", "--exclude 'Unnamed: 0'"),
        ("slide,coord_x,a\n7,0,1\n", "only one of coord_x and coord_y"),
        ("case,a\n7,1\n", "has no column named slide"),
    ],
)
def test_a_bad_long_table_names_the_cause(content, cause):
    with pytest.raises(InputError, match=f"t.csv: .*{cause}"):
        read_bags(write("t.csv", content), bag_column="slide")


@pytest.mark.parametrize("missing", ["", "NaN"])
def test_a_first_instance_with_a_missing_number_is_not_taken_for_a_header(missing):
    with pytest.raises(InputError, match="bag '7' has NaN in instance 0, feature 1"):
        read_bags(write("t.csv", f"7,5,{missing}\n7,3,1\n"), bag_column="1")


def test_a_first_label_may_look_like_the_name_of_a_column():
    bags = read_bags(write("t.csv", "case,a,1\ncontrol,b,2\n"), bag_column="2", label_column="1")
    assert (bags.ids.tolist(), sets_of(bags)) == (["a", "b"], [["case"], ["control"]])


def test_group_id_is_a_group_and_no_feature():
    bags = read_bags(write("t.csv", "bag,group_id,x\na,1,5\nb,2,6\n"), bag_column="bag")
    assert (bags.instances.tolist(), bags.groups.tolist()) == ([[5], [6]], ["1", "2"])


def test_parquet_may_hold_bytes_and_a_list_of_coords():
    rows = {"bag": [b"a", b"b"], "e": [[[1, 2], [3, 4]], [[5, 6]]], "coords": [[[0, 9], [9, 9]], [[9, 0]]]}
    pandas.DataFrame(rows).to_parquet("t.parquet")
    bags = read_bags("t.parquet", bag_column="bag")
    assert (bags.ids.tolist(), bags.instances.tolist()) == ([*"ab"], [[1, 2], [3, 4], [5, 6]])
    assert bags.coords.tolist() == [[0, 9], [9, 9], [9, 0]]


def test_a_parquet_index_may_repeat_a_column():
    pandas.DataFrame({"bag": ["a", "b"], "x": [5, 6]}).set_index("bag", drop=False).to_parquet("t.parquet")
    bags = read_bags("t.parquet", bag_column="bag")
    assert (bags.instances.tolist(), bags.ids.tolist()) == ([[5], [6]], ["a", "b"])


def test_a_table_read_for_a_model_keeps_its_unlabelled_bags():
    path = Path(write("t.csv", "bag,label,x\n1,b,0\n2,,0\n"))
    with pytest.warns(UserWarning, match="no candidates: '2'"):
        bags = read_bags(path, bag_column="bag", classes=["b", "a"])
    assert (sets_of(bags), bags.labels.tolist()) == ([["b"], ["b", "a"]], [0, -1])


def test_names_in_brackets_keep_their_spaces():
    bags = with_sheet('id,candidates\n007,"[big cat, dog]"\n7,[1 2]\nNA,{dog}\né,[dog|1]\n')
    assert sets_of(bags) == [["big cat", "dog"], ["1", "2"], ["dog"], ["1", "dog"]]


def test_true_labels_never_become_candidates():
    bags = with_sheet("id,a,b,notes,true_label\n007,1,1,thin,a\n7,0,1,,b\nNA,1,1,,b\né,1,0,,a\n")
    assert (sets_of(bags), bags.labels.tolist()) == ([["a", "b"], ["b"], ["a", "b"], ["a"]], [0, 1, 1, 0])
    table = write("t.csv", "bag,reads,true_label,x\n1,a;b,b,0\n2,a,,0\n")
    bags = read_bags(table, bag_column="bag", label_column="reads")
    assert (sets_of(bags), bags.labels.tolist()) == ([["a", "b"], ["a"]], [1, -1])
    bags = read_bags(table, bag_column="bag", exclude=["reads"])
    assert (bags.candidates, bags.labels.tolist(), bags.class_names()) == (None, [0, -1], ("b",))
    bags = read_bags(
        write("t.csv", "bag,grade,diagnosis,x\n1,g,a,0\n"), bag_column="bag", label_column="grade"
    )
    assert (bags.columns, bags.schemas[0].unused) == (("x",), ("diagnosis",))


def test_parquet_may_hold_lists():
    pandas.DataFrame({"bag": [1, 2], "candidates": [["a", "b c"], ["a"]], "x": [0, 1]}).to_parquet(
        "t.parquet"
    )
    assert sets_of(read_bags("t.parquet", bag_column="bag")) == [["a", "b c"], ["a"]]


def test_a_sheet_without_true_labels_keeps_the_files_own():
    np.savez(
        "bags.npz", instances=[[0], [1]], offsets=range(3), ids=["x", "y"], labels=[0, 1], classes=["b", "a"]
    )
    assert with_sheet("id,candidates\nx,a;b\ny,a\n").labels.tolist() == [1, 0]


CELLS = st.sampled_from(
    ["7", "007", "NA", "", " ", "a;b", "1.5", "1,5", '"', "é", "0", "1", "inf", "\0", "[a]"]
)
NAMES = st.sampled_from(["id", "candidates", "label", "group", "a", "b", "", "coord_x", "coord_y", "1"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_table_gives_usable_bags_or_a_clear_error():
    @given(
        st.lists(NAMES, max_size=3),
        st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=4),
        st.sampled_from(",;\t"),
    )
    def check(header, rows, separator):
        for width in (None, len(header) + 1):
            write("t.csv", "\n".join(separator.join(row[:width]) for row in [["id", *header], *rows]))
            for options in ({"path": "t.csv", "bag_column": "id"}, {"path": "bags.npz", "labels": "t.csv"}):
                try:
                    read_bags(**options)
                    message = "t.csv"
                except InputError as error:
                    message = str(error)
                assert "t.csv" in message
                assert "\n" not in message

    check()
