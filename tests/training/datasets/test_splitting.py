"""Identical bags, under whatever ids, stay on one side."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from mipl_runtime import Bags, InputError, read_bags
from mipl_runtime._internal.bags import merge_groups
from mipl_runtime._internal.sheets import ReadOptions
from mipl_training._internal.datasets import Dataset, describe_sides, divide, draw_split, split_units
from mipl_training._internal.datasets.kather import _grouped_by_slide
from mipl_training._internal.datasets.splitting import check_split
from mipl_training._internal.evaluation.plan import draw_folds
from tests.support import make_bags, write_cohort

BAGS = make_bags(40)


def with_copies(originals, groups=None):
    bags = BAGS.select(originals)
    return replace(bags, ids=np.array([f"id{bag:03}" for bag in range(len(bags))]), groups=groups)


@given(st.integers(0, 999), st.booleans())
def test_no_split_or_fold_parts_a_bag_from_its_copy_or_its_group(seed, grouped):
    random = np.random.default_rng(seed)
    originals = random.permutation(np.r_[0:40, random.integers(40, size=8)])
    groups = (np.arange(48) // 2).astype(str) if grouped else None
    bags = with_copies(originals, groups)
    held_out = np.isin(np.arange(48), draw_split(bags, 0.7, seed)[1])
    for sides in (held_out, draw_folds(bags, 3)):
        for together in (originals, np.arange(48) if groups is None else groups):
            assert len(set(zip(together, sides, strict=True))) == len(set(together))


def test_copies_are_found_among_feature_files_and_among_a_patients_slides(tmp_path):
    bags = read_bags(write_cohort(with_copies([0, 1, 2, 3, 0, 5]), tmp_path / "features"))
    assert split_units(bags).tolist() == [0, 1, 2, 3, 0, 4]
    assert split_units(merge_groups(replace(bags, groups=np.array(list("aabbcc"))))).tolist() == [0, 1, 0]


def with_rounded_copies(width, *roundings):
    """Twelve slides of three sizes, and then all of them again in each of these roundings."""
    random = np.random.default_rng(0)
    slides = [random.normal(1, 1, (5 + number % 3, width)).astype(np.float32) for number in range(12)]
    slides += [rounding(slide)[::-1] for rounding in roundings for slide in slides]
    offsets = np.cumsum([0, *map(len, slides)])
    return Bags.from_arrays(np.concatenate(slides), offsets, candidates=np.ones((len(slides), 2)))


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    ("width", "roundings"), [(3, [np.float16]), (256, [np.float16, np.float32, lambda rows: rows.round(2)])]
)
def test_no_split_or_fold_parts_a_bag_from_its_rounded_copy(width, roundings, on_disk, tmp_path):
    bags = with_rounded_copies(width, *roundings)
    originals = np.arange(len(bags)) % 12
    if on_disk:
        read = read_bags(write_cohort(bags, tmp_path / "features"))
        bags, originals = replace(read, candidates=bags.candidates), read.ids.astype(int) % 12
    held_out = np.isin(np.arange(len(bags)), draw_split(bags, 0.7, 1)[1])
    for sides in (held_out, draw_folds(bags, 3), split_units(bags)):
        assert len(set(zip(originals, sides, strict=True))) == 12
    assert len(set(split_units(bags))) == 12


def test_a_rounded_copy_is_refused_in_test_though_training_has_such_copies_too():
    bags = with_rounded_copies(3, np.float16)
    with pytest.raises(InputError, match="bag '23' is also among the training bags"):
        check_split(bags.select(range(23)), bags.select([23]))


@pytest.mark.parametrize("width", [3, 256])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1e-9), (1000, 0.01)])
def test_bags_that_float16_cannot_tell_apart_are_no_copies(width, centre, spread):
    instances = np.random.default_rng(0).normal(centre, spread, (200, width))
    assert len(set(split_units(Bags.from_arrays(instances, range(0, 201, 4))))) == 50


def test_bags_that_are_all_alike_cannot_be_divided_but_for_validation():
    bags = with_copies([0] * 10)
    with pytest.raises(
        InputError, match="one bag, once those with identical features are counted as one, cannot"
    ):
        draw_split(bags, 0.7, 0)
    assert len(draw_split(bags, 0.7, 0, lenient=True)[1]) == 3


def test_a_training_bag_is_refused_in_test_under_another_id_and_in_another_order(tmp_path):
    BAGS.save(tmp_path / "train.npz")
    rows = BAGS.instances[BAGS.offsets[7] : BAGS.offsets[8]][::-1]
    Bags.from_arrays(rows, [0, len(rows)], ids=["new"]).save(tmp_path / "test.npz")
    options = {"split": None, "split_column": None, "calibrate": None}
    with pytest.raises(InputError, match="bag 'new' is also among the training bags, as 'bag-007'"):
        divide(str(tmp_path / "train.npz"), ReadOptions(), test=tmp_path / "test.npz", **options)


@pytest.mark.parametrize("spelling", ["p12", "P-12", "P 12"])
def test_a_training_patient_is_refused_in_test_in_another_spelling(spelling):
    training, test = with_copies([0, 1], np.array(["P12", "P13"])), with_copies([2], np.array([spelling]))
    with pytest.raises(InputError, match=f"group {spelling!r} is also among the training bags"):
        check_split(training, test)
    check_split(training.select([1]), test)


def test_one_rounded_copy_of_a_feature_file_is_refused_in_test(tmp_path):
    slides = [np.random.default_rng(size).normal(size=(size, 256)) for size in range(3, 9)]
    for number, slide in enumerate([*slides, slides[2].astype(np.float16)]):
        np.save(tmp_path / f"s{number}.npy", slide)
    bags = read_bags(tmp_path)
    with pytest.raises(InputError, match="bag 's6' is also among the training bags"):
        check_split(bags.select(range(6)), bags.select([6]))


def test_an_official_split_stays_as_published_and_says_what_it_shares(tmp_path):
    scipy.io.savemat(tmp_path / "index1.mat", {"trainIndex": [1, 2], "testIndex": [3, 4]})
    dataset = Dataset("set", with_copies([0, 1, 0, 3]), tmp_path)
    assert [side.tolist() for side in dataset.positions(1)] == [[0, 1], [2, 3]]
    assert "1 test bag identical" in describe_sides(dataset.bags, [dataset.positions(1)], "patient")


def test_kathers_tiles_are_grouped_by_the_slide_in_their_names():
    tiles = [
        "01_TUMOR/10009_CRC-Prim-HE-03_009.tif_Row_301_Col_151.tif",
        "02_STROMA/10A_CRC-Prim-HE-10_027.tif",
    ]
    bags = _grouped_by_slide(replace(BAGS.select([0, 1]), ids=np.array(tiles)))
    assert bags.groups.tolist() == ["CRC-Prim-HE-03", "CRC-Prim-HE-10"]
