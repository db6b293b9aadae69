"""Folders as the usual tools lay them out, and what their files say of the tiles."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat

from mipl_runtime import InputError, read_bags
from tests.runtime.io.sheets import read_aloud, sets_of, sheet

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("slides")]

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.mark.parametrize(
    "names",
    [
        ["q0/a", "q0/b", "q1/c"],
        ["a", "site1/b", "site2/deep/c"],
        ["20x_256px/features_demo/a", "20x_256px/features_demo/b", "20x_256px/features_demo/c"],
        ["features/a", "features/b", "more/c"],
        ["h5_files/a", "h5_files/b", "pt_files/c", "pt_files/a"],
        ["features/a", "features/b", "features/c", "labels/a", "coords/b", "patches/c_patches"],
        ["tile_embeddings/a", "tile_embeddings/b", "tile_embeddings/c", "slide_embeddings/a"],
        ["a.features.0", "b.features.0", "c.features.0", "a.position", "b.position"],
        ["a/features", "b/features", "c/features"],
    ],
)
def test_feature_files_are_found_at_any_depth(slides, names):
    slides(*names)
    Path("f/thumbnails").mkdir()
    Path("f/thumbnails/a.jpg").touch()
    bags = read_bags("f")
    assert (bags.ids.tolist(), np.asarray(bags.instances)[:, 0].tolist()) == ([*"abc"], [0, 1, 1, 2, 2, 2])
    bags.save("listed.npz")
    assert read_bags("listed.npz").ids.tolist() == [*"abc"]


def test_what_is_left_out_of_a_folder_is_named(slides):
    slides("a", "b", "old/a", "coords/c")
    np.save("f/old/mask.npy", np.ones((5, 5)))
    bags, said = read_aloud("f")
    assert bags.ids.tolist() == ["a", "b"]
    assert [line.rpartition(": ")[2] for line in said.splitlines()] == [
        "'coords/c.npy'",
        "'old/a.npy', 'old/mask.npy'",
    ]


def test_two_extractors_folders_are_named(slides):
    slides("20x/features_uni/a", "20x/features_conch/a")
    with pytest.raises(InputError, match=r"give one of \['f/20x/features_conch', 'f/20x/features_uni'\]"):
        read_bags("f")


def test_slides_of_one_name_are_told_apart_by_their_folders(slides):
    slides("q0/he", "q1/he", "q1/ihc")
    bags = read_bags("f", labels=sheet("id,label / /scans/q0/he.svs,a / q1/he,b / q1/ihc,b"))
    assert sets_of(bags) == {"q0/he": "a", "q1/he": "b", "ihc": "b"}


@pytest.mark.parametrize("header", ["", "0,1 / ", "1,2 / ", "x,y / "])
def test_a_table_for_each_slide(header):
    Path("f").mkdir()
    sheet(f"{header}0.5,1 / 2,3", "f/a.csv")
    sheet(f"{header}4,5", "f/b.csv")
    sheet(f"{header}4,5 / 4,high", "f/c.csv")
    bags = read_bags("f", labels=sheet("id,label / a,x / b,y / c,y", "f/sheet.csv"), skip_bad=True)
    assert (bags.instances.tolist(), bags.offsets.tolist()) == ([[0.5, 1], [2, 3], [4, 5]], [0, 2, 3])
    assert [(entry.id, "'high' is not a number" in entry.reason) for entry in bags.skipped] == [("c", True)]


def test_a_folder_of_something_else_says_what_it_holds():
    Path("f").mkdir()
    Path("f/a.pkl").touch()
    with pytest.raises(InputError, match=r"it has 1 \.pkl files: .* save each"):
        read_bags("f")


@pytest.mark.parametrize(
    "content", [ROWS, np.asfortranarray(ROWS, ">f8"), {"features": ROWS, "name": np.array(["a"])}]
)
def test_a_pt_file_may_hold_numpy_arrays(content):
    torch.save(content, "a.pt")
    assert_array_equal(np.asarray(read_bags("a.pt").instances), ROWS, strict=True)


def test_a_pt_file_cannot_make_numpy_follow_pointers():
    class Forged:
        def __reduce__(self):
            return np.ndarray, ((1, 1), np.dtype(object), b"\x01" * 8)

    for content in (Forged(), np.array([[{}]], object)):
        torch.save(content, "a.pt")
        with pytest.raises(InputError, match=r"in a\.pt"):
            read_bags("a.pt")


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_slideflow_keeps_tile_centres_in_an_index(save):
    Path("f").mkdir()
    torch.save(torch.ones(3, 4), "f/a.pt")
    save("f/a.index", ROWS.astype(int))
    bags = read_bags("f")
    (slide,) = bags.slides_of(0)
    assert (len(bags), bags.width, slide.tiles().coords.tolist(), slide.tiles().centred) == (
        1,
        4,
        ROWS.tolist(),
        True,
    )


@pytest.mark.parametrize(
    ("of_file", "of_coords", "size", "unit"),
    [
        ({}, {}, None, None),
        ({}, {"patch_size": 256, "patch_size_level0": 512}, 512, "px"),
        ({}, {"patch_size": 256, "patch_level": 1, "downsample": [4.0, 4.0]}, 1024, "px"),
        ({}, {"patch_size": 256, "patch_level": 1}, None, None),
        ({"unit": "um", "tile_size_um": 256.0, "tile_size_px": 224}, {}, 256, "um"),
        ({"unit": "um", "tile_size": 112}, {}, 112, "um"),
    ],
)
def test_files_declare_their_tiles(of_file, of_coords, size, unit):
    with h5py.File("a.h5", "w") as file:
        file.update(features=ROWS, coords=10 * ROWS)
        file.attrs.update(of_file)
        file["coords"].attrs.update(of_coords)
    coords, *rest = read_bags("a.h5").slides_of(0)[0].tiles()[:4]
    assert (coords.tolist(), rest) == ((10 * ROWS).tolist(), [size, unit, False])


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"chunks": (1, 700)},
        {"chunks": (1, 700), "dtype": ">f2"},
        {"chunks": (1, 700), "shuffle": True},
        {"chunks": (16, 100), "compression": "gzip"},
    ],
    ids=str,
)
def test_any_sample_of_rows_is_what_the_whole_bag_holds(storage):
    expected = np.random.default_rng(0).integers(0, 999, (1000, 700)).astype(np.float32)
    expected[990:] = 0
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("features", expected.shape, **{"dtype": "f4"} | storage)[:990] = expected[:990]
    store = pickle.loads(pickle.dumps(read_bags("a.h5"))).store

    @given(st.sets(st.integers(0, 999), min_size=1))
    def check(chosen):
        rows = np.array(sorted(chosen | {995}))
        store.gather(rows, out := np.empty((len(rows), 700), np.float32))
        assert_array_equal(out, expected[rows])

    check()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_for_each_slide(save):
    Path("f").mkdir()
    save("f/a.npz", features=ROWS, coords=10 * ROWS, metadata=np.array({}))
    save("f/b.npz", ROWS[:1])
    bags = read_bags("f")
    assert (bags.ids.tolist(), read_bags("f/a.npz").ids.tolist()) == (["a", "b"], ["a"])
    assert_array_equal(np.asarray(bags.instances), ROWS[[0, 1, 2, 0]])
    assert_array_equal(bags.coords_of(0), 10 * ROWS)


def test_an_npz_of_many_slides_is_not_taken_for_one():
    np.savez("all.npz", features=ROWS, slide_ids=[*"aab"])
    with pytest.raises(InputError, match="has no array named 'instances'"):
        read_bags("all.npz")


def test_columns_of_feature_files_are_left_out_by_number():
    Path("f").mkdir()
    np.save("f/a.npy", [[np.nan, 1, 2, 3], [0, 5, 6, 7]])
    read_bags("f", exclude=["1", "3"]).save("listed.npz")
    for bags in (read_bags("f", exclude=["1", "3"]), read_bags("listed.npz").select([0])):
        assert (np.asarray(bags.instances[1:]).tolist(), bags.excluded) == ([[5, 7]], ("1", "3"))
    with pytest.raises(InputError, match="numbers from 1 to 4"):
        read_bags("f", exclude=["5"])


def test_tiles_of_two_sizes_are_not_mixed():
    Path("f").mkdir()
    for name, size in (("a", 128), ("b", 256)):
        with h5py.File(f"f/{name}.h5", "w") as file:
            file.update(features=ROWS, coords=ROWS)
            file.attrs["tile_size_um"] = size
    assert read_bags("f/a.h5").tile_microns == 128
    with pytest.raises(InputError, match="mixes tiles of different sizes"):
        read_bags("f")


@pytest.mark.parametrize(
    ("file", "given", "cause"),
    [
        ("cells.h5ad", "cells.h5ad", "AnnData.*to_parquet"),
        ("f/a.zarr/shapes/tiles/shapes.parquet", "f", "Zarr store.*numpy.save"),
        ("faces.mat", "faces.mat", "partial-label set.*numpy.savez"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_a_way_to_convert_it(file, given, cause):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    savemat(file, {"data": ROWS, "partial_target": np.ones((2, 3))}, appendmat=False)
    with pytest.raises(InputError, match=cause):
        read_bags(given)
