"""Folders of per-bag feature files, and the other layouts that hold an array for each bag."""

import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mipl_runtime import Classifier, InputError, read_bags
from mipl_runtime._internal.backends import from_disk as from_files
from tests.support import make_bags, write_cohort, write_h5

ARRAYS = {"007": np.arange(6).reshape(3, 2), "7": np.array([[6, 7]]), "a.b": np.array([[8, 9], [10, 11]])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cohort").mkdir()


def assert_reads_arrays(path):
    bags = read_bags(path)
    assert (bags.ids.tolist(), bags.offsets.tolist()) == (list(ARRAYS), [0, 3, 4, 6])
    assert_array_equal(np.asarray(bags.instances), np.arange(12, dtype=np.float32).reshape(6, 2), strict=True)
    return bags


WRITERS = {
    "clam": lambda path, bag: write_h5(f"{path}.h5", features=bag.astype(np.float32), coords=bag * 10),
    "stamp": lambda path, bag: write_h5(f"{path}.h5", feats=bag.astype(np.float16), coords=bag * 10.0),
    "batch": lambda path, bag: write_h5(f"{path}.H5", patch_embeddings=bag[None], coords=bag[None] * 10),
    "npy": lambda path, bag: np.save(f"{path}.npy", np.asfortranarray(bag, ">f8")),
    "pt": lambda path, bag: torch.save(torch.tensor(bag).bfloat16().requires_grad_(), f"{path}.pt"),
    "pt-dict": lambda path, bag: torch.save(
        {"features": torch.tensor(bag), "coords": torch.tensor(bag * 10)}, f"{path}.pt"
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_tools_files_give_the_same_bags(kind):
    for name, bag in ARRAYS.items():
        WRITERS[kind](f"cohort/{name}", bag)
    for stray in ("._007.h5", "notes.txt", "overview.png"):
        Path("cohort", stray).touch()
    bags = assert_reads_arrays("cohort")
    assert_array_equal(bags.coords_of(2), None if kind in ("npy", "pt") else ARRAYS["a.b"] * 10)
    assert_array_equal(np.asarray(bags.select([2, 0]).instances[1:3]), [[10, 11], [0, 1]])


def test_torchmil_keeps_coords_in_a_folder_of_their_own():
    for inner, factor in (("features", 1), ("coords", 10)):
        Path("cohort", inner).mkdir()
        for name, bag in ARRAYS.items():
            np.save(f"cohort/{inner}/{name}.npy", bag * factor)
    assert assert_reads_arrays("cohort").coords_of(1).tolist() == [[60, 70]]


def test_coords_are_found_from_inside_the_folder_of_features(monkeypatch):
    for inner, value in (("features", 1), ("coords", 10)):
        Path(inner).mkdir()
        np.save(f"{inner}/a.npy", [[value, value]])
    monkeypatch.chdir("features")
    assert read_bags("a.npy").coords_of(0).tolist() == [[10, 10]]


def test_listed_files_of_one_name_are_refused():
    np.savez("listed.npz", files=["a/features.npy", "b/features.npy"], ids=["a", "b"])
    with pytest.raises(InputError, match="more than one file for bag 'features'"):
        read_bags("listed.npz")


def test_an_npz_may_hold_an_array_for_each_bag():
    np.savez("each.npz", **{name: np.asfortranarray(bag) for name, bag in ARRAYS.items()})
    assert_reads_arrays("each.npz")


def test_the_remedy_for_a_pickled_array_works():
    bags = list(ARRAYS.values())
    np.savez("pickled.npz", bags=np.array(bags, object))
    with pytest.raises(InputError, match="pickled") as refusal:
        read_bags("pickled.npz")
    exec(str(refusal.value).partition("with ")[2], {"np": np, "bags": bags})
    assert read_bags("bags.npz").offsets.tolist() == [0, 3, 4, 6]


def test_matlab_7_3():
    cells = [[ARRAYS["007"], [[1, 3]], [[3]]], [ARRAYS["7"], [[2]], None]]
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        references = file.create_dataset("data", (3, 2), h5py.ref_dtype)
        for row, column in np.ndindex(2, 3):
            cell = cells[row][column]
            node = file.create_dataset(
                f"#refs#/{row}{column}", data=np.uint64([0, 0]) if cell is None else np.transpose(cell)
            )
            node.attrs["MATLAB_empty"] = int(cell is None)
            references[column, row] = node.ref
    with Path("new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    bags = read_bags("new.mat")
    assert (bags.instances.tolist(), bags.labels.tolist()) == (np.arange(8).reshape(4, 2).tolist(), [2, -1])
    assert bags.candidates.astype(int).tolist() == [[1, 0, 1], [0, 1, 0]]


def declare(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", shape, "f4", chunks=True)


BAD_FILES = {
    "is empty": lambda: write_h5("cohort/bad.h5", features=np.zeros(0)),
    "has coordinates but no features": lambda: write_h5("cohort/bad.h5", coords=np.zeros((3, 2))),
    "has no array named features": lambda: write_h5("cohort/bad.h5", other=np.zeros((3, 2))),
    "as a slide-level file does": lambda: write_h5("cohort/bad.h5", features=np.zeros(2)),
    "has 3 features, but the other bags have 2": lambda: np.save("cohort/bad.npy", np.zeros((2, 3))),
    "has NaN in instance 1, feature 0": lambda: np.save("cohort/bad.npy", [[0, 0], [np.nan, 0]]),
    "must hold real numbers": lambda: np.save("cohort/bad.npy", [["a", "b"]]),
    "is cut off, damaged or not a .h5": lambda: Path("cohort/bad.h5").write_bytes(b"\x89HDF\r\n"),
    "Python objects": lambda: np.save("cohort/bad.npy", np.array([[{}, {}]])),
    "is not plain tensors": lambda: torch.save(Path("code"), "cohort/bad.pt"),
    "cannot be read: No such file": lambda: Path("cohort/bad.h5").symlink_to("gone.h5"),
    "instances, and the limit is 16,777,216": lambda: declare("cohort/bad.h5", (10**12, 2)),
    "features, and the limit is 65,536": lambda: declare("cohort/bad.h5", (2, 10**9)),
    "GiB, and the limit here is 32 GiB": lambda: declare("cohort/bad.h5", (10**7, 10**4)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_stops_the_run_or_is_skipped_with_its_reason(cause):
    for name, bag in ARRAYS.items():
        np.save(f"cohort/{name}.npy", bag)
    BAD_FILES[cause]()
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        np.asarray(read_bags("cohort").instances)
    bags = read_bags("cohort", skip_bad=True)
    ((position, name, reason),) = bags.skipped
    assert (position, name, cause in reason, bags.ids.tolist()) == (3, "bad", True, list(ARRAYS))


def test_a_missing_library_is_not_a_bad_bag(monkeypatch):
    WRITERS["pt"]("cohort/a", ARRAYS["7"])
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="this needs torch"):
        read_bags("cohort", skip_bad=True)


def test_extractors_may_not_be_mixed():
    write_h5("cohort/a.h5", "uni", feats=ARRAYS["7"])
    assert read_bags("cohort").extractor == "uni"
    with h5py.File("cohort/b.h5", "w") as file:
        file.create_dataset("features", data=ARRAYS["7"]).attrs["encoder"] = np.bytes_("conch")
    with pytest.raises(InputError, match=r"mixes feature extractors: conch in b\.h5, uni in a\.h5"):
        read_bags("cohort")


@pytest.mark.parametrize("kind", ["clam", "npy", "pt"])
def test_a_damaged_file_gives_a_result_or_a_clear_error(kind):
    WRITERS[kind]("cohort/a", ARRAYS["007"])
    (path,) = Path("cohort").iterdir()
    content = path.read_bytes()

    @given(st.integers(0, len(content) - 1), st.integers(0, 255))
    def check(position, flip):
        path.write_bytes(
            content[:position]
            + (bytes([content[position] ^ flip]) + content[position + 1 :] if flip else b"")
        )
        bags = read_bags("cohort", skip_bad=True)
        assert len(bags) + len(bags.skipped) == 1
        assert np.isfinite(np.asarray(bags.instances)).all()

    check()


@pytest.mark.parametrize("backend", ["auto", "native", "onnxruntime"])
def test_bags_on_disk_are_classified_in_chunks_with_the_same_result(exported, monkeypatch, backend):
    checkpoint, path = exported()
    bags = make_bags(30, sizes=(1, 70))
    on_disk = read_bags(write_cohort(bags, Path("cohort")))
    monkeypatch.setattr(from_files, "CHUNK_VALUES", 6 * 50)
    expected = checkpoint.predict(bags.instances, bags.offsets, candidates=bags.candidates, attention=True)
    for predictor in (checkpoint, Classifier.load(path, backend=backend, device="cpu", max_instances=16)):
        result = predictor.predict(
            on_disk.instances, on_disk.offsets, candidates=bags.candidates, attention=True
        )
        assert_allclose(
            np.c_[result.probabilities, result.posterior],
            np.c_[expected.probabilities, expected.posterior],
            atol=1e-5,
        )
        assert_allclose(result.attention, expected.attention, atol=1e-4)
    assert result.backend == ("native" if backend == "auto" else backend)


def test_a_large_bag_is_never_read_whole(exported, monkeypatch):
    np.save("cohort/slide.npy", np.random.default_rng(0).random((4000, 784), np.float32))
    monkeypatch.setattr(from_files, "CHUNK_VALUES", 784 * 100)
    classifier, bags = (
        Classifier.load(exported("image")[1], device="cpu", max_instances=100),
        read_bags("cohort"),
    )
    classifier.predict(bags.instances[:200], [0, 200])
    tracemalloc.start()
    classifier.predict(bags.instances, bags.offsets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < bags.instances.nbytes / 8
