"""A sheet or a table gives the same bags in whatever form it was saved."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import InputError, read_bags
from tests.runtime.io.sheets import sets_of

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("plain_slides")]

CLASSES = ["nécrose", "sain", "µ body"]
FORMS = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "above": st.sampled_from(
            [
                "",
                "sep={0}\n",
                "Pilot study, final{0}{0}\n{0}\n",
                "# second reading\n",
                "Exported 2020\nBy us\n\n",
            ]
        ),
        "last": st.sampled_from([[], [""]]),
    }
)


def save(rows, encoding, above, last, **dialect):
    text = io.StringIO()
    text.write(above.format(dialect["delimiter"]).replace("\n", dialect["lineterminator"]))
    csv.writer(text, **dialect).writerows([*row, *last] for row in rows)
    Path("saved.csv").write_bytes(text.getvalue().encode(encoding))
    return "saved.csv"


def test_a_sheet():
    @given(
        FORMS,
        st.lists(st.sets(st.sampled_from(CLASSES), min_size=1, max_size=2), min_size=3, max_size=3),
        st.sampled_from([";", "|", ("1", "0"), ("x", ""), ("yes", "no"), ("Checked", "Unchecked")]),
        st.sampled_from([str, str.upper]),
    )
    def check(form, sets, marks, case):
        if isinstance(marks, str):
            header, cells = ["candidates"], [[marks.join(sorted(names))] for names in sets]
        else:
            sets = [{name, *list(names)[:1]} for name, names in zip(CLASSES, sets, strict=True)]
            header, cells = CLASSES, [[marks[name not in names] for name in CLASSES] for names in sets]
        bags_and_patients = [["s1", "p1"], [case("s2"), case("p1")], ["s3", "p2"]]
        rows = [[*first, *rest, "50"] for first, rest in zip(bags_and_patients, cells, strict=True)]
        bags = read_bags("f", labels=save([["id", "patient", *header, "Age, years"], *rows], **form))
        assert sets_of(bags) == {f"s{n}": ";".join(sorted(names)) for n, names in enumerate(sets, 1)}
        assert (bags.groups.tolist(), bags.schemas[0].unused) == (["p1", "p1", "p2"], ("Age, years",))

    check()


def test_a_table():
    @given(FORMS, st.sampled_from(".,"), st.integers(0, 999))
    def check(form, decimal, seed):
        values = np.random.default_rng(seed).normal(0, 900, (4, 2)).round(2)
        numbers = [[f"{value:.2f}".replace(".", decimal) for value in row] for row in values]
        rows = [
            [bag, CLASSES[int(bag) % 2], *row]
            for bag, row in zip(["007", "007", "8", "9"], numbers, strict=True)
        ]
        bags = read_bags(save([["bag", "label", "u", "µ"], *rows], **form), bag_column="bag")
        assert (sets_of(bags), bags.columns) == ({"007": "sain", "8": "nécrose", "9": "sain"}, ("u", "µ"))
        np.testing.assert_array_equal(bags.instances, values.astype(np.float32))

    check()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.tsv", "id\tlabel\n1\ts1\ta\n2\ts2\tb\n3\ts3\ta\n"),
        ("r.txt", '"label"\n"s1" "a"\n"s2" "b"\n"s3" "a"\n'),
        ("r.txt", '"id" "label"\n"1" "s1" "a"\n"2" "s2" "b"\n"3" "s3" "a"\n'),
        ("ends.tsv", "id\tlabel\tnote\ns1\ta\tp\t\ns2\tb\tq\t\ns3\ta\tp\t\n"),
        ("kept.csv", 'id,label\n="s1",a\ns2,b\ns3,A\n'),
        ("joined.csv", "id,label\ns1,a\ns2,b\nid,label\ns3,a\n"),
        ("band.csv", "Slide data,Reads\nid,label\ns1,a\ns2,b\ns3,a\n"),
    ],
)
def test_other_programs_sheets(name, text):
    Path(name).write_text(text)
    assert sets_of(read_bags("f", labels=name)) == {"s1": "a", "s2": "b", "s3": "a"}


def test_details_above_the_header_may_have_the_names_of_columns():
    Path("s.csv").write_text("File,export.csv\nPath,/x\nScan,Dr A\ns1,a\ns2,b\ns3,a\n")
    assert sets_of(read_bags("f", labels="s.csv", label_column="Dr A")) == {"s1": "a", "s2": "b", "s3": "a"}


@pytest.mark.parametrize("suffix", [".xls", ".ods", ".jsonl", ".html"])
def test_a_sheet_in_a_format_that_is_not_read_is_named(suffix):
    Path(f"s{suffix}").write_text("{}")
    with pytest.raises(InputError, match=f"is a {suffix} file, which is not read"):
        read_bags("f", labels=f"s{suffix}")


def test_thousands_are_read_only_where_the_cell_itself_is_clear():
    for text in ('a,"1,234.5"\nb,2000', 'a,"1.234,5"\nb,"2.000,0"', 'a,"1 234,5"\nb,2\u00a0000'):
        Path("t.csv").write_text(f"bag,u\n{text}\n")
        assert read_bags("t.csv", bag_column="bag").instances.tolist() == [[1234.5], [2000]]
    for text in ('a,1.234\nb,"1,5"', 'a,"1,234"\nb,1.5'):
        Path("t.csv").write_text(f"bag,u\n{text}\n")
        with pytest.raises(InputError, match=r"row 2, column 'u'.* no thousands separators"):
            read_bags("t.csv", bag_column="bag")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ("良", "峒")),  # as Windows-1252, these differ only in letter case
        ("shift_jis", ("アカ", "ヂカ")),
        ("shift_jis", ("ポリープ", "ガン")),  # one of these bytes is a |
        ("big5", ("低", "佞")),
        ("cp1251", ("Язва", "язва")),  # and these would be two classes
        ("cp1250", ("Łagodny", "łagodny")),
        ("cp1253", ("όγκος", "λίπος")),
        ("euc_kr", ("양성", "악성")),
    ],
)
def test_another_encoding_is_refused_for_it_may_merge_or_part_names(encoding, names):
    Path("s.csv").write_bytes("id,label,u\ns1,{0},1\ns2,{1},2\ns3,{0},3\n".format(*names).encode(encoding))
    for options in ({"path": "f", "labels": "s.csv"}, {"path": "s.csv", "bag_column": "id"}):
        with pytest.raises(InputError, match=r"s\.csv: is not UTF-8.*save it as CSV UTF-8"):
            read_bags(**options)


@pytest.mark.parametrize(
    "note",
    ["inflamação", "«\xa0à revoir\xa0»", "Größe 5 µm², 3 cm³", "¿Qué?", "jäänyt", "“créé” ±2 °C", "£20"],
)
def test_western_text_is_not_taken_for_another_encoding(note):
    Path("s.csv").write_bytes(f'id,label,note\ns1,é,"{note}"\ns2,b,\ns3,b,\n'.encode("cp1252"))
    assert read_bags("f", labels="s.csv").class_names() == ("b", "é")


def test_bytes_that_are_not_utf_8_do_not_merge_a_tables_bags():
    pandas.DataFrame({"bag": [b"s\xe9", b"s\xe8"], "u": [1, 2]}).to_parquet("t.parquet")
    assert read_bags("t.parquet", bag_column="bag").offsets.tolist() == [0, 1, 2]


def test_the_first_accent_may_come_late_in_a_large_file():
    rows = f"{'a' * 500},sain,1\n" * 2200
    Path("t.csv").write_bytes(f"bag,label,u\n{rows}b,nécrose,2\n".encode("cp1252"))
    assert read_bags("t.csv", bag_column="bag").class_names() == ("nécrose", "sain")
