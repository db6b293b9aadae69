"""Which columns of a long table are features."""

from pathlib import Path

import numpy as np
import pandas
import pytest

from mipl_runtime import InputError, read_bags
from mipl_runtime._internal.diagnostics.leaks import check_label_codes
from tests.runtime.io.sheets import read_aloud, readings_of, sets_of, sheet

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("plain_slides")]


TABLE = "id,f0,hot,heron,wren / x,0.5,1,1,0 / x,1.5,0,1,0 / y,2.5,0,1,1 / y,3.5,0,1,1 / z,4.5,1,0,1"


@pytest.mark.parametrize("source", ["nothing", "sheet", "model", "class map"])
def test_a_long_tables_class_flags_are_never_features(source):
    options = {
        "nothing": {},
        "sheet": {"labels": sheet("id,candidates / x,heron / y,heron;wren / z,wren")},
        "model": {"classes": ["heron", "wren"]},
        "class map": {"class_map": sheet("class / heron / wren", "map.csv")},
    }[source]
    bags = read_bags(sheet(TABLE, "t.csv"), bag_column="id", **options)
    assert (bags.columns, bags.instances[:, 1].tolist()) == (("f0", "hot"), [1, 0, 0, 0, 1])
    assert sets_of(bags) == {"x": "heron", "y": "heron;wren", "z": "wren"}


def test_a_lone_class_flag_is_no_feature_either():
    bags = read_bags(sheet(TABLE, "t.csv"), bag_column="id", classes=["heron", "crow"])
    assert (bags.columns, bags.candidates) == (("f0", "hot", "wren"), None)
    assert bags.schemas[0].unused == ("heron",)


def test_flags_of_other_things_stay_features():
    bags = read_bags(sheet(TABLE, "t.csv"), bag_column="id", labels=sheet("id,label / x,a / y,b / z,a"))
    assert bags.width == 4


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
        sheet(text, "t.csv"), bag_column="scan", label_column=["A", "B"], group_column="who", bag_by="group"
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
    ("header", "cells_of", "cause"),
    [
        ("code", lambda bag, _: 10 + bag % 3, "give the label away: give --exclude code"),
        ("instance_label", lambda bag, row: bag % 3 * row, "give the label away"),
        ("is_first", lambda bag, _: 2 * (bag % 3 == 0), "give the label away: give --exclude is_first"),
        ("x,y", lambda bag, row: f"{224 * bag},{224 * row}", "--exclude x --exclude y"),
        (
            "ImageNumber,Location_Center_X",
            lambda bag, row: f"{bag},{row}",
            "--exclude ImageNumber --exclude Location_Center_X",
        ),
    ],
)
def test_features_that_describe_the_bag_or_the_tile_are_refused(header, cells_of, cause):
    with pytest.raises(InputError, match=cause):
        read_bags(table_with(header, cells_of), bag_column="id")
    assert read_bags("t.csv", bag_column="id", exclude=header.split(",")).columns == ("f",)


@pytest.mark.parametrize(
    ("header", "cells_of"),
    [("age", lambda bag, _: 40 + bag // 2), ("x,y", lambda bag, row: f"{bag / 3},{row}")],
)
def test_true_features_are_taken(header, cells_of):
    assert read_aloud(table_with(header, cells_of), bag_column="id")[1] == ""


def test_a_labels_code_is_refused_though_some_bags_have_none():
    rows = [f"b{bag},{'abc'[bag % 3]},{bag % 3 if bag % 7 else -1},{bag / 7}" for bag in range(40)]
    with pytest.raises(InputError, match="columns 'code' give the label away"):
        read_bags(sheet(" / ".join(["id,label,code,f", *rows]), "t.csv"), bag_column="id")


def test_a_labels_code_is_refused_without_true_labels_and_with_one_instance_a_bag():
    random = np.random.default_rng(0)
    codes, others = random.integers(0, 4, (2, 40))
    rows = [f"b{bag},c{code};c{others[bag]},{code},{bag % 2}" for bag, code in enumerate(codes)]
    table = sheet(" / ".join(["id,candidates,code,sex", *rows]), "t.csv")
    with pytest.raises(InputError, match="columns 'code' give the label away"):
        read_bags(table, bag_column="id")


def test_a_labels_code_is_refused_though_it_has_many_values_and_readers_miss_some():
    random = np.random.default_rng(0)
    truths, others, subtypes = random.integers(0, 3, (3, 300))
    said = np.where(np.arange(300) % 100, truths, others)
    rows = [
        f"b{bag},c{said[bag]};c{others[bag]},{10 * truths[bag] + subtypes[bag]},{bag % 2}"
        for bag in range(300)
    ]
    with pytest.raises(InputError, match="columns 'icd' give the label away"):
        read_bags(sheet(" / ".join(["id,candidates,icd,sex", *rows]), "t.csv"), bag_column="id")


def test_a_labels_code_among_unnamed_features_is_refused_by_its_number():
    labels = np.arange(30) % 3
    instances = np.random.default_rng(0).random((60, 4))
    instances[:, 2] = np.repeat(labels, 2)
    np.savez("b.npz", instances=instances, offsets=range(0, 61, 2), candidates=np.eye(3)[labels])
    for exclude in ([], ["1"]):
        with pytest.raises(InputError, match=r"features \[3\], counted from 1, give the label away"):
            check_label_codes(read_bags("b.npz", exclude=exclude))
    check_label_codes(read_bags("b.npz", exclude=["3"]))


def test_a_feature_that_one_bag_of_a_rare_class_has_is_no_code():
    rows = [f"b{bag},c{bag % 30},{int(bag == 7)},{bag / 7}" for bag in range(300)]
    assert read_bags(sheet(" / ".join(["id,label,rare,f", *rows]), "t.csv"), bag_column="id").width == 2


def test_a_patients_number_is_the_group_and_no_feature():
    bags = read_bags(table_with("Patient No", lambda bag, _: bag // 2), bag_column="id")
    assert (bags.columns, bags.groups.tolist()) == (("f",), [*"00112233"])


def test_shards_are_one_table_and_never_a_bag_each():
    Path("shards").mkdir()
    frame = pandas.DataFrame({"slide_id": [*"aabcc"], "label": [*"ppqpp"], "u": range(5), "v": 0.5})
    frame[:4].to_parquet("shards/part-0.parquet")
    frame[4:][["v", "label", "u", "slide_id"]].to_parquet("shards/part-1.parquet")
    bags = read_bags("shards", bag_column="slide_id")
    assert (sets_of(bags), bags.offsets.tolist()) == ({"a": "p", "b": "q", "c": "p"}, [0, 2, 3, 5])
    assert bags.instances.tolist() == [[row, 0.5] for row in range(5)]
    for exclude in ([], ["slide_id"]):
        with pytest.raises(InputError, match="give --bag-column 'slide_id'"):
            read_bags("shards", exclude=exclude, skip_bad=True)


def test_shards_are_known_by_their_names_whatever_their_columns_are_called():
    Path("shards").mkdir()
    for number in range(2):
        pandas.DataFrame({"sample": [number, 7], "u": 0.5}).to_parquet(f"shards/train-{number}-of-2.parquet")
    with pytest.raises(InputError, match=r"shards of one table.*--bag-column"):
        read_bags("shards", exclude=["sample"])


def test_a_table_may_be_partitioned_by_its_bags():
    pandas.DataFrame({"slide": ["a 1", "a 1", "b"], "u": [1, 2, 3]}).to_parquet("t", partition_cols=["slide"])
    bags = read_bags("t", bag_column="slide")
    assert (bags.ids.tolist(), bags.instances.tolist()) == (["a 1", "b"], [[1], [2], [3]])


def test_a_table_in_a_folder_for_each_well():
    for number, well in enumerate(["w1", "w2"]):
        Path("wells", well).mkdir(parents=True)
        sheet(f"ImageNumber,ObjectNumber,Size / {number},1,5 / {number},2,6", f"wells/{well}/Cells.csv")
    with pytest.raises(InputError, match="give --exclude ImageNumber --exclude ObjectNumber"):
        read_bags("wells")
    bags = read_bags("wells", exclude=["ImageNumber", "ObjectNumber"])
    assert (bags.ids.tolist(), bags.instances.tolist()) == (["w1", "w2"], 2 * [[5], [6]])


@pytest.mark.parametrize("form", ["a list", "a list of lists", "0.5,1.5,2.5", "[0.5 1.5 2.5]"])
def test_features_may_share_one_cell(form):
    rows = np.arange(9).reshape(3, 3) + 0.5
    if form == "a list of lists":
        pandas.DataFrame({"slide": [*"ab"], "e": [rows[:2].tolist(), rows[2:].tolist()]}).to_parquet(
            name := "t.parquet"
        )
    elif form == "a list":
        pandas.DataFrame({"slide": [*"aab"], "e": rows.tolist()}).to_parquet(name := "t.parquet")
    else:
        cells = [str(row) if "[" in form else ",".join(map(str, row)) for row in rows]
        pandas.DataFrame({"slide": [*"aab"], "e": cells}).to_csv(name := "t.csv")
    bags = read_bags(name, bag_column="slide")
    assert (bags.instances.tolist(), bags.offsets.tolist()) == (rows.tolist(), [0, 2, 3])


@pytest.mark.parametrize("cell", ["0,5;1,5;-2", "0,5 1,5 -2", "[0.5, 1.5,\n -2]"])
def test_a_decimal_comma_does_not_part_the_features_in_a_cell(cell):
    bags = read_bags(sheet(f'bag,e / a,"{cell}"', "t.csv"), bag_column="bag")
    assert bags.instances.tolist() == [[0.5, 1.5, -2]]


def test_a_model_is_told_which_features_of_a_table_with_no_header_were_left_out():
    bags = read_bags(
        sheet("a,9,1,2,p / b,9,3,4,q", "t.data"), bag_column="1", label_column="5", exclude=["2"]
    )
    assert (bags.instances.tolist(), bags.excluded) == ([[1, 2], [3, 4]], ("1",))
