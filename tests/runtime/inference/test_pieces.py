"""Several inputs, and inputs that are cut up for workers, give what one whole input gives."""

import io
import json
import os
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from PIL import Image

from mipl_export._internal.export import convert
from mipl_runtime import Classifier, read_images
from mipl_runtime._internal.inference import Ensemble, pieces
from mipl_runtime._internal.io import open_input
from mipl_runtime._internal.sheets import ReadOptions
from mipl_runtime.generators import KMeansSeg
from tests.support import CLASSES, make_bags, write_cohort, write_h5

BAGS = make_bags(12, seed=3)


@pytest.fixture
def checkpoint(exported, command):
    checkpoint = replace(exported("six-feature")[0], generator=KMeansSeg().to_json())
    Path("model.onnx").write_bytes(convert(checkpoint).to_bytes())
    return checkpoint


@pytest.fixture
def cut_and_whole(checkpoint, command, monkeypatch):
    """Runs a command whole, and again with each piece sent through pickle in place of Ray."""

    def classify_here(address, workers, models, job, cut):
        assert len(cut) > 1
        ensemble = Ensemble(list(map(Classifier.load, models.paths)), models.paths)
        return [job.run(ensemble, "cpu", pickle.loads(pickle.dumps(piece))) for piece in cut]

    def run(*arguments):
        maps = {name: ["--heat-maps", name] * ("--explain" in arguments) for name in ("whole", "cut")}
        whole = command("mipl-infer", *arguments, *maps["whole"])
        cut = command("mipl-infer", *arguments, *maps["cut"], "--ray", "local")
        assert (cut.code, cut.out) == (whole.code, whole.out)
        assert untimed(cut.err).replace("to cut", "to whole").replace("cut/", "whole/") == untimed(whole.err)
        return whole

    def untimed(messages):
        return "\n".join(line for line in dict.fromkeys(messages.splitlines()) if "microseconds" not in line)

    monkeypatch.setattr("mipl_runtime._internal.inference.classify_on_cluster", classify_here)
    return run


def table(finished):
    assert finished.code == 0, finished.err
    return pandas.read_csv(io.StringIO(finished.out), dtype={"id": str})


def probabilities(rows, prefix="p_"):
    return rows[[prefix + name for name in CLASSES]].to_numpy()


@pytest.mark.parametrize("fewest", [3, 64])
def test_a_cohort_with_bad_bags_and_a_sheet(cut_and_whole, monkeypatch, fewest):
    monkeypatch.setattr(pieces, "_FEWEST_PIECES", fewest)
    folder = write_cohort(BAGS, Path("cohort"))
    write_h5(folder / "bag-004.h5", features=np.full((3, 6), np.nan))
    write_h5(folder / "bag-011.h5", features=np.full((3, 6), 3e38))
    Path("sheet.csv").write_text("id,candidates,true_label\nbag-002,stroma;tumour,stroma\nbag-009,mucosa,\n")
    assert "bag-004.h5: has NaN" in cut_and_whole("cohort").refusal()
    (folder / "bag-000.h5").write_bytes(b"cut off")
    rows = table(cut_and_whole("cohort", "--skip-bad", "--labels", "sheet.csv"))
    assert rows.id[rows.error.notna()].tolist() == ["bag-000", "bag-004", "bag-011"]
    assert rows.candidate[9] == "mucosa"


def test_heat_maps_of_bags_that_share_an_id_are_all_kept(cut_and_whole):
    bags = BAGS.select([0, 1, 2])
    replace(bags, ids=np.array(["a", "A", "a"]), coords=bags.instances[:, :2]).save("bags.npz")
    assert "wrote 3 heat maps" in cut_and_whole("bags.npz", "--explain").err
    drawn = [{path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("whole", "cut")]
    assert sorted(name for name in drawn[0] if name.endswith("png")) == ["A (2).png", "a (3).png", "a.png"]
    assert drawn[0] == drawn[1]


def test_a_piece_of_two_classes_may_have_only_unknown_labels_and_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_FEWEST_PIECES", 2)
    np.savez(tmp_path / "two.npz", instances=np.ones((4, 6)), offsets=range(5), labels=[0, 1, -1, 1])
    inputs = pieces.open_inputs(
        open_input(tmp_path / "two.npz"), SimpleNamespace(classes=("0", "1")), ReadOptions(), cut=True
    )
    assert [piece.read("cpu").labels.tolist() for piece in inputs.pieces] == [[0, 1], [-1, 1]]


def test_a_folder_with_both_bag_files_and_pictures(checkpoint, command, exported):
    Path("parts").mkdir()
    BAGS.save("parts/a.npz")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save("parts/plot.png")
    of_features = command("mipl-infer", "parts", "--model", exported("six-feature")[1])
    assert table(of_features).id.tolist() == BAGS.ids.tolist()
    assert "holds both bag files and pictures" in command("mipl-infer", "parts").err


def test_images_as_a_folder_and_as_a_list(cut_and_whole, checkpoint):
    Path("tiles").mkdir()
    for seed, name in enumerate("acd"):
        pixels = np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(f"tiles/{name}.png")
    bags = read_images("tiles", KMeansSeg())
    expected = checkpoint.predict(bags.instances, bags.offsets).probabilities
    listed = table(cut_and_whole("tiles/d.png", "tiles/a.png"))
    assert listed.id.tolist() == ["tiles/d.png", "tiles/a.png"]
    np.testing.assert_allclose(probabilities(listed), expected[[2, 0]], atol=1e-4)

    Path("tiles/b.png").write_bytes(b"no image")
    Path("sheet.csv").write_text("id,candidates\nb.png,stroma\nc.png,mucosa\n")
    rows = table(cut_and_whole("tiles", "--skip-bad", "--labels", "sheet.csv"))
    assert rows.error.notna().tolist() == [False, True, False, False]
    assert rows.candidate[2] == "mucosa"


def test_listed_feature_files_are_a_cohort_in_the_order_given(cut_and_whole, checkpoint):
    write_cohort(BAGS, Path("cohort"))
    rows = table(cut_and_whole("cohort/bag-007.h5", "cohort/bag-002.h5"))
    assert rows.id.tolist() == ["bag-007", "bag-002"]
    assert "source" not in rows
    expected = checkpoint.predict(BAGS.instances, BAGS.offsets).probabilities[[7, 2]]
    np.testing.assert_allclose(probabilities(rows), expected, atol=1e-5)


def test_bag_files_are_joined_and_each_row_names_its_file(cut_and_whole, checkpoint):
    Path("parts").mkdir()
    BAGS.select(range(5)).save("parts/a.npz")
    np.savez("parts/b.npz", instances=np.full((2, 6), np.nan), offsets=[0, 2])
    rest = BAGS.select(range(5, 12))
    np.savez("parts/c.npz", instances=rest.instances, offsets=rest.offsets)
    assert "parts/b.npz: bag '0' has NaN" in cut_and_whole("parts").refusal()

    finished = cut_and_whole("parts", "--skip-bad")
    assert finished.out == cut_and_whole(*sorted(Path("parts").iterdir()), "--skip-bad").out
    assert "on the 5 bags with a true label" in finished.err
    assert "skipped bag '0': parts/b.npz: has NaN" in finished.err
    rows = table(finished)
    assert rows.source.tolist() == ["parts/a.npz"] * 5 + ["parts/b.npz"] + ["parts/c.npz"] * 7
    candidates = BAGS.candidates | (np.arange(12) >= 5)[:, None]
    expected = checkpoint.predict(BAGS.instances, BAGS.offsets, candidates=candidates)
    np.testing.assert_allclose(probabilities(rows.drop(5), "q_"), expected.posterior, atol=1e-5)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "npz"])
def test_every_format_names_each_source_and_an_unreadable_one_is_skipped(checkpoint, command, suffix):
    latin = os.fsdecode(b"caf\xe9.npz")
    BAGS.select([0, 1]).save(latin)
    Path("cut.npz").write_bytes(b"PK")
    assert "cut.npz: " in command("mipl-infer", latin, "cut.npz").refusal()
    assert command("mipl-infer", "cut.npz", latin, "--skip-bad", "-o", f"out.{suffix}").code == 0
    columns = {
        "csv": lambda path: pandas.read_csv(path, keep_default_na=False),
        "jsonl": lambda path: pandas.DataFrame(
            map(json.loads, Path(path).read_text().splitlines()), dtype=object
        ),
        "parquet": pandas.read_parquet,
        "npz": lambda path: dict(np.load(path)),
    }[suffix](f"out.{suffix}")
    assert list(columns["id"]) == ["", "bag-000", "bag-001"]
    assert [name[:3] for name in columns["source"]] == ["cut", "caf", "caf"]
    assert "cut off" in columns["error"][0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a/bags.npz", "missing.npz"], "missing.npz: is missing"),
        (["a", "b"], "give one folder"),
        (["a/bags.npz", "b/../a/bags.npz", "--labels", "sheet.csv"], "--labels goes with one"),
        (["b/bag-000.h5", "b/../b/bag-000.h5"], "more than one file for bag 'bag-000'"),
        (["a", "-o", "a/bags.npz"], "would be lost"),
        (["a", "--workers", 2], "--workers goes with --ray"),
        (["a", "--heat-maps", "maps"], "--heat-maps goes with --explain"),
    ],
)
def test_inputs_that_are_refused(checkpoint, command, arguments, cause):
    Path("a").mkdir()
    BAGS.save("a/bags.npz")
    write_cohort(BAGS, Path("b"))
    assert cause in command("mipl-infer", *arguments).refusal()
