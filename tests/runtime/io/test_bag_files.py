import io
import zipfile

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from mipl_runtime import Bags, InputError, read_bags
from mipl_runtime._internal.base import replacing

ARRAYS = {
    "instances": np.arange(12.0).reshape(6, 2),
    "offsets": [0, 1, 4, 6],
    "ids": ["007", "7", "é"],
    "candidates": [[1, 1, 0], [0, 1, 0], [0, 1, 1]],
    "labels": [0, 1, 2],
    "classes": ["a", "b", "c"],
    "groups": ["p1", "p1", "p2"],
    "coords": np.arange(12).reshape(6, 2),
}
ROWS = [
    [np.ones((2, 3)), np.array([[1, 3]]), 3],
    [np.full((1, 3), 2), np.array([[2.0], [1.0]]), 1.0],
]


def write_mat(path, rows):
    cells = np.empty((len(rows), len(rows[0])), object)
    for index in np.ndindex(cells.shape):
        cells[index] = rows[index[0]][index[1]]
    scipy.io.savemat(path, {"data": cells})
    return path


def test_a_saved_file_reads_back_whole(tmp_path):
    bags = Bags.from_arrays(**ARRAYS)
    bags.save(tmp_path / "bags.npz")
    again = read_bags(tmp_path / "bags.npz")
    for name, array in ARRAYS.items():
        assert_array_equal(getattr(again, name), array)


def test_files_that_we_write_always_have_ids_and_classes(tmp_path):
    Bags.from_arrays(ARRAYS["instances"], ARRAYS["offsets"], candidates=ARRAYS["candidates"]).save(
        tmp_path / "b.npz"
    )
    with np.load(tmp_path / "b.npz") as saved:
        assert saved["ids"].tolist() == saved["classes"].tolist() == ["0", "1", "2"]


def test_numbers_and_bytes_become_text(tmp_path):
    np.savez_compressed(
        tmp_path / "b.NPZ.npz", **ARRAYS | {"ids": [7, 8, 9], "classes": ["é".encode(), b"b", b"c"]}
    )
    bags = read_bags(tmp_path / "b.NPZ.npz")
    assert (bags.ids.tolist(), bags.class_names()) == (["7", "8", "9"], ("é", "b", "c"))


def test_select_keeps_each_bags_own_data():
    chosen = Bags.from_arrays(**ARRAYS).select([2, 0])
    assert chosen.instances.tolist() == chosen.coords.tolist() == [[8, 9], [10, 11], [0, 1]]
    assert (chosen.offsets.tolist(), chosen.ids.tolist(), chosen.labels.tolist()) == (
        [0, 2, 3],
        ["é", "007"],
        [2, 0],
    )


def test_classes_are_matched_by_name():
    bags = Bags.from_arrays(**ARRAYS).with_classes(["c", "x", "a", "b"])
    assert bags.labels.tolist() == [2, 3, 0]
    assert bags.candidates.astype(int).tolist() == [[0, 0, 1, 1], [0, 0, 0, 1], [1, 0, 0, 1]]
    with pytest.raises(InputError, match="class 'c' is not one of the model's"):
        Bags.from_arrays(**ARRAYS).with_classes(["a", "b"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offsets": [0, 1, 1, 6]}, "bag '7' is empty"),
        ({"offsets": [0]}, "there are no bags"),
        (
            {"instances": np.where(ARRAYS["instances"] == 9, np.nan, 0)},
            "bag 'é' has NaN in instance 0, feature 1",
        ),
        ({"instances": np.array([np.ones((2, 2)), np.ones((4, 2))], object)}, "pickled.*np.concatenate"),
        ({"candidates": [[1, 0, 0], [0, 0, 0], [1, 0, 0]]}, "bag '7' has an empty candidate set"),
        ({"labels": [1, 2, 3]}, "bag 'é' has label 3, but labels run from 0 to 2"),
        ({"labels": [-2, 0, 1]}, "has label -2"),
        ({"labels": [0, 1]}, "2 labels for 3 bags"),
        ({"ids": ["a"]}, r"ids must have shape \[3\]"),
        ({"classes": ["a", "b", "a"]}, "'a' and 'a' are the same"),
        ({"coords": np.ones((5, 2))}, r"coords must have shape \[6, 2\]"),
        ({"version": 4}, "needs a newer promipl"),
        ({"offsets": None}, "no array named 'offsets'"),
    ],
)
def test_a_bad_bag_file_names_the_file_the_bag_and_the_cause(tmp_path, change, cause):
    np.savez(
        tmp_path / "bad.npz",
        **{name: array for name, array in (ARRAYS | change).items() if array is not None},
    )
    with pytest.raises(InputError, match=rf"bad\.npz: .*{cause}"):
        read_bags(tmp_path / "bad.npz")


def test_a_tiny_file_cannot_ask_for_terabytes(tmp_path):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 10)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name in ("instances.npy", "offsets.npy"):
            archive.writestr(name, header.getvalue())
    with pytest.raises(InputError, match=r"declares shape \[1000000000000, 10\]"):
        read_bags(tmp_path / "huge.npz")


def test_a_damaged_bag_file_is_refused_or_unchanged(tmp_path):
    np.savez_compressed(tmp_path / "bags.npz", **ARRAYS)
    content = (tmp_path / "bags.npz").read_bytes()

    @given(st.integers(0, len(content) - 1), st.integers(0, 255))
    def check(position, flip):
        tail = bytes([content[position] ^ flip]) + content[position + 1 :] if flip else b""
        (tmp_path / "bags.npz").write_bytes(content[:position] + tail)
        try:
            bags = read_bags(tmp_path / "bags.npz")
        except InputError:
            return
        assert_array_equal(bags.instances, ARRAYS["instances"])

    check()


def test_the_official_layout_counts_from_one(tmp_path):
    bags = read_bags(write_mat(tmp_path / "set.mat", ROWS))
    assert bags.instances.tolist() == [[1, 1, 1], [1, 1, 1], [2, 2, 2]]
    assert bags.candidates.astype(int).tolist() == [[1, 0, 1], [1, 1, 0]]
    assert (bags.offsets.tolist(), bags.labels.tolist(), bags.class_names()) == (
        [0, 2, 3],
        [2, 0],
        ("1", "2", "3"),
    )
    assert read_bags(write_mat(tmp_path / "set.mat", [row[:2] for row in ROWS])).labels is None


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([np.ones((0, 0)), [1], 1], "bag '3' is empty"),
        ([np.ones((2, 4)), [1], 1], "bag '3' has 4 features, but the other bags have 3"),
        ([np.ones((2, 3)), [0, 1, 1], 1], "bag '3': candidate labels must be class numbers from 1"),
        ([np.ones((2, 3)), [], 1], "bag '3' has an empty candidate set"),
        ([np.ones((2, 3)), [1], [1, 2]], "bag '3': has 2 true labels"),
        (["text", [1], 1], "bag '3' cannot be read: instances must hold real numbers"),
    ],
)
def test_a_bad_mat_file_names_the_bag(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        read_bags(write_mat(tmp_path / "set.mat", [*ROWS, row]))


def test_other_mat_files_are_refused(tmp_path):
    scipy.io.savemat(tmp_path / "matrix.mat", {"data": np.ones((3, 3))})
    (tmp_path / "cut.mat").write_bytes(write_mat(tmp_path / "set.mat", ROWS).read_bytes()[:200])
    for name, cause in {"matrix.mat": "does not hold a cell array", "cut.mat": "is cut off"}.items():
        with pytest.raises(InputError, match=f"{name}: {cause}"):
            read_bags(tmp_path / name)


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "Full"), InputError)]
)
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    def write():
        with replacing(tmp_path / "results.csv") as file:
            file.write(b"half")
            raise failure

    (tmp_path / "results.csv").write_text("old")
    with pytest.raises(raised):
        write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"results.csv": "old"}
