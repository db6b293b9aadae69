"""`mipl-infer --explain`: the table of instances, GeoJSON, and maps over a slide whose tiles each have a colour."""

import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import tifffile
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mipl_runtime import InputError, read_bags
from mipl_runtime._internal.bags import Tiles
from mipl_runtime._internal.explaining import (
    SlideFolder,
    explain_bags,
    heat_map,
    join_explained,
    open_destination,
)
from mipl_runtime._internal.explaining.own_files import file_stem, sort_files
from mipl_runtime._internal.explaining.squares import place
from mipl_runtime._internal.imaging import slides as slide_files
from tests.support import CLASSES, make_bags, write_cohort, write_h5

BAGS = make_bags(4, seed=3, sizes=(6, 6))
CORNERS = np.array([[64, 128], [128, 128], [192, 128], [64, 192], [128, 192], [320, 320]])
COLOURS = np.uint8([[200, 0, 0], [0, 200, 0], [0, 0, 200], [200, 200, 0], [0, 200, 200], [200, 0, 200]])


@pytest.fixture
def checkpoint(exported, command):
    checkpoint, path = exported()
    shutil.copy(path, "model.onnx")
    return checkpoint


@pytest.fixture
def drawn(monkeypatch):
    """The title and the panels of each picture, which is left undrawn."""
    calls = []

    def draw(file, title, panels, classes, shown, mark):
        calls.append((title, panels))
        file.write(mark.encode())

    monkeypatch.setattr(heat_map, "draw_heat_map", draw)
    return calls


def write_slide(path, micrometres=None):
    pixels = np.full((448, 512, 3), 255, np.uint8)
    for (x, y), colour in zip(CORNERS, COLOURS, strict=True):
        pixels[y : y + 64, x : x + 64] = colour
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.fromarray(pixels).save(path)
        return
    scale = {"resolution": (1e4 / micrometres,) * 2, "resolutionunit": "CENTIMETER"} if micrometres else {}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(64, 64), **scale)
        file.write(pixels[::4, ::4], tile=(64, 64), subfiletype=1)


def write_stamp(path):
    """Tiles of 64 pixels, on a slide with half a micrometre to a pixel."""
    write_h5(path, feats=BAGS.instances[:6], coords=CORNERS / 2)
    with h5py.File(path, "a") as file:
        file.attrs.update(unit="um", tile_size_um=32.0, tile_size_px=224)


def rings(path):
    return np.array(
        [one["geometry"]["coordinates"][0] for one in json.loads(Path(path).read_text())["features"]]
    )


@pytest.mark.parametrize("model", ["abmil", "class-wise"])
def test_every_instance_gets_a_row(exported, command, drawn, model):
    checkpoint, path = exported(model)
    write_cohort(BAGS, Path("cohort"))
    write_h5("cohort/bag-001.h5", features=BAGS.instances[6:12])
    assert (
        "no heat map for 'bag-001': there are no coords"
        in command("mipl-infer", "cohort", "--explain", "--model", path).err
    )
    rows = pandas.read_csv("heat-maps/instances.csv")
    assert (rows.id.tolist(), rows.instance.tolist()) == (BAGS.ids.repeat(6).tolist(), [*range(6)] * 4)
    assert_array_equal(rows[["x", "y"]][4:7], [[256, 256], [256, 512], [np.nan, np.nan]])
    expected = checkpoint.predict(BAGS.instances, BAGS.offsets, attention=True)
    evidence = rows[[f"evidence_{name}" for name in CLASSES]].to_numpy()
    assert_allclose(evidence, checkpoint.predict(BAGS.instances, range(25)).probabilities, atol=1e-5)
    if model == "abmil":  # with one head, the evidence's logs, weighted, are the logits
        odds = np.exp((rows.attention.to_numpy()[:, None] * np.log(evidence)).reshape(4, 6, 4).sum(axis=1))
        assert_allclose(odds / odds.sum(axis=1, keepdims=True), expected.probabilities, atol=1e-5)
    else:
        assert_allclose(rows[[f"attention_{name}" for name in CLASSES]], expected.attention, atol=1e-5)
        assert_allclose(rows.attention, expected.attention[range(24), expected.labels.repeat(6)], atol=1e-5)
    assert sorted(path.name for path in Path("heat-maps").glob("*[!g]") if path.suffix != ".geojson") == [
        "instances.csv",
        "not-drawn.csv",
    ]


@pytest.mark.parametrize(
    ("slide", "block"), [("s1.tif", 2048), ("deep/s1.0a1b-2c3d.tif", 200), ("s1.png", 200)]
)
def test_the_map_and_the_top_tiles_lie_on_their_tissue(checkpoint, command, drawn, monkeypatch, slide, block):
    monkeypatch.setattr(slide_files, "_BLOCK", block)
    write_slide(f"slides/{slide}")
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    assert "no " not in command("mipl-infer", "s1.h5", "--explain", "--slides", "slides").err.replace(
        "no other", ""
    )
    ((title, (panel,)),) = drawn
    expected = checkpoint.predict(BAGS.instances[:6], [0, 6], attention=True)
    assert title == f"s1: predicted {CLASSES[expected.labels[0]]} ({expected.probabilities.max():.2f})"
    assert_allclose(panel.squares.attention, 6 * expected.attention[:, 0], rtol=1e-3)
    picture = np.asarray(panel.tissue, int)
    for tile, colour in enumerate(COLOURS):
        assert_allclose(np.asarray(panel.crops[tile]).mean(axis=(0, 1)), colour, atol=1)
        on_tissue = np.abs(picture - colour).max(axis=2) < 90
        on_map = panel.tiles == tile
        assert (on_tissue & on_map).sum() / (on_tissue | on_map).sum() > 0.95


def test_slides_are_found_through_linked_folders_but_not_in_hidden_ones(command):
    write_slide("archive/s1.tif")
    write_slide("slides/.trash/s1.tif")
    Path("slides/batch").symlink_to("../archive")
    assert SlideFolder.search(Path("slides"), Path("heat-maps"), None).find("s1") == Path(
        "slides/batch/s1.tif"
    )


def test_geojson_has_each_tile_from_its_top_left_corner(checkpoint, command):
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    write_slide("slides/s1.tif")
    command("mipl-infer", "s1.h5", "--explain", "--slides", "slides")
    assert Image.open("heat-maps/s1.png").format == "PNG"
    assert Path("heat-maps/s1.png") in sort_files(Path("heat-maps"))[0]
    assert_array_equal(
        rings("heat-maps/s1.geojson"),
        CORNERS[:, None] + 64 * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]),
    )
    content = json.loads(Path("heat-maps/s1.geojson").read_text())
    first, row = content["features"][0]["properties"], pandas.read_csv("heat-maps/instances.csv").iloc[0]
    assert (content["type"], first["objectType"]) == ("FeatureCollection", "tile")
    evidence = row[[f"evidence_{name}" for name in CLASSES]].to_dict()
    assert first["measurements"] == pytest.approx(
        {"relative_attention": 6 * row.attention, **evidence}, abs=1e-5
    )
    assert f"evidence_{first['classification']['name']}" == max(evidence, key=evidence.get)


def test_micrometres_become_the_slides_own_pixels(checkpoint, command, drawn):
    write_stamp("s1.h5")
    assert "no GeoJSON for 's1': coords in micrometres" in command("mipl-infer", "s1.h5", "--explain").err
    write_slide("slides/s1.tif")
    assert (
        "does not give its pixels' size"
        in command("mipl-infer", "s1.h5", "--explain", "--slides", "slides").err
    )
    write_slide("slides/s1.tif", micrometres=0.5)
    command("mipl-infer", "s1.h5", "--explain", "--slides", "slides")
    assert_allclose(rings("heat-maps/s1.geojson")[:, [0, 2]], CORNERS[:, None] + [[0], [64]])
    assert not Path("heat-maps/not-drawn.csv").exists()


def test_centres_and_overlapping_tiles():
    weights, evidence = np.float32([2, 1]), np.ones((2, 2), np.float32)
    centres = place("a", Tiles(np.array([[5.0, 5], [15, 5]]), centred=True), weights, evidence)
    assert (centres.corners.tolist(), centres.side) == ([[0, 0], [10, 0]], 10)
    overlapping = place("a", Tiles(np.array([[0.0, 0], [10, 0]]), size=20), weights, evidence)
    assert_array_equal(overlapping.paint(np.zeros(2), 10, (4, 2)), [[0, 0, 1, -1]] * 2)


def test_a_patient_gets_a_panel_and_geojson_for_each_slide(checkpoint, command, drawn):
    Path("features").mkdir()
    for bag in range(3):
        coords = {"coords": CORNERS} if bag < 2 else {}
        write_h5(f"features/s{bag}.h5", features=BAGS.instances[6 * bag : 6 * bag + 6], **coords)
        write_slide(f"slides/s{bag}.tif")
    Path("sheet.csv").write_text("id,patient,candidates\ns0,P,stroma\ns1,P,stroma\ns2,P,stroma\n")
    options = ["--labels", "sheet.csv", "--bag-by", "group", "--explain", "--slides", "slides"]
    assert "no heat map for 'P, slide s2'" in command("mipl-infer", "features", *options).err
    ((_, panels),) = drawn
    expected = 18 * checkpoint.predict(BAGS.instances[:18], [0, 18], attention=True).attention[:12, 0]
    assert_allclose(np.concatenate([panel.squares.attention for panel in panels]), expected, atol=1e-4)
    assert sorted(path.name for path in Path("heat-maps").glob("P*")) == [
        "P, s0.geojson",
        "P, s1.geojson",
        "P.png",
    ]
    assert pandas.read_csv("heat-maps/instances.csv").slide.tolist() == ["s0"] * 6 + ["s1"] * 6 + ["s2"] * 6


def test_each_bag_without_its_picture_is_named_with_the_reason(checkpoint, command, drawn):
    Path("cohort").mkdir()
    for name, coords in {
        "absent": CORNERS,
        "far": 9 * CORNERS,
        "grid": CORNERS // 64,
        "odd": CORNERS[:4],
        "one": 0 * CORNERS,
        "torn": CORNERS,
        "twice": CORNERS,
    }.items():
        write_h5(f"cohort/{name}.h5", features=BAGS.instances[:6], coords=coords)
    for slide in ("far.tif", "grid.tif", "torn.tif", "a/twice.tif", "b/twice.tif"):
        write_slide(f"slides/{slide}")
    Path("slides/torn.tif").write_bytes(b"II*\0")
    finished = command("mipl-infer", "cohort", "--explain", "--slides", "slides")
    assert (len(finished.out.splitlines()), "wrote 5 heat maps" in finished.err) == (8, True)
    causes = {
        "absent": "slides has no slide of that name",
        "far": "lie outside slides/far.tif",
        "grid": "would be 1 pixels wide",
        "odd": "has coords of shape [4, 2] for 6 instances",
        "one": "all the instances lie in one place",
        "torn": "slides/torn.tif cannot be read",
        "twice": "could be slides/a/twice.tif or slides/b/twice.tif",
    }
    listed = pandas.read_csv("heat-maps/not-drawn.csv")
    assert listed.id.tolist() == list(causes)
    for name, _, lacks, reason in listed.itertuples(index=False):
        assert causes[name] in reason
        assert f"no {lacks} for {name!r}: {reason}" in finished.err


def test_files_stay_in_their_folder(checkpoint, command, drawn):
    replace(BAGS, ids=np.array(["../up", "a", "A", "é" * 300]), coords=BAGS.instances[:, :2]).save("bags.npz")
    assert "wrote 4 heat maps" in command("mipl-infer", "bags.npz", "--explain", "--heat-maps", "maps").err
    assert [path.parent.name for kind in ("png", "geojson") for path in Path().rglob(f"*.{kind}")] == [
        "maps"
    ] * 8


def test_file_names_that_are_not_utf_8_do_not_share_a_heat_map():
    assert file_stem(os.fsdecode(b"caf\xe8")) != file_stem(os.fsdecode(b"caf\xe9"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--slides", "slides"], "--slides goes with --explain"),
        (["--explain", "--slides", "absent"], "is not a folder"),
        (["--explain", "--slides", "cohort"], "holds no slides"),
        (["--explain", "--slides", "slides", "--heat-maps", "slides"], "could replace"),
    ],
)
def test_a_mistaken_folder_is_refused(checkpoint, command, options, cause):
    write_cohort(BAGS, Path("cohort"))
    write_slide("slides/bag-000.png")
    assert cause in command("mipl-infer", "cohort", *options).refusal()


def explain(command, *options):
    return command("mipl-infer", "s1.h5", "--explain", *options)


def listed(folder="heat-maps"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_layers_stack_and_give_each_tile_its_colour(checkpoint, command, drawn):
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    write_slide("slides/s1.tif", micrometres=0.5)
    assert "places count from the slide's corner" in explain(command).err
    assert "GeoJSON" not in explain(command, "--slides", "slides").err
    layers = {path.stem: Image.open(path) for path in Path("heat-maps/layers/s1").iterdir()}
    assert sorted(layers) == sorted(
        ["tissue", "attention", *(f"evidence_{file_stem(name)}" for name in CLASSES)]
    )
    assert {(layer.size, layer.info["micrometres_per_pixel"]) for layer in layers.values()} == {
        ((1000, 875), "0.256")
    }
    x, y = ((CORNERS + 32) * 1000 // 512).T
    assert_array_equal(np.asarray(layers["tissue"])[y, x], COLOURS)
    rows, colours = pandas.read_csv("heat-maps/instances.csv"), colormaps["viridis"]
    for name, share in {
        "evidence_tumour": rows.evidence_tumour,
        "attention": np.log10(60 * rows.attention) / 2,
    }.items():
        assert_allclose(
            np.asarray(layers[name])[y, x], colours(0.3 + 0.7 * share.clip(0, 1), bytes=True), atol=4
        )
        assert layers[name].getpixel((0, 0))[3] == 0
    assert heat_map.scale_bar(drawn[-1][1][0]) == (100, "50 µm")


def test_qupath_gets_a_colour_with_each_class_and_counts_from_the_bounds(checkpoint, command, drawn):
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    with h5py.File("s1.h5", "a") as file:
        file["coords"].attrs.update(patch_size_level0=64, level0_bounds=(64, 100, 400, 300))
    assert "GeoJSON" not in explain(command).err
    assert_array_equal(rings("heat-maps/s1.geojson")[:, 0], CORNERS - [64, 100])
    for tile in json.loads(Path("heat-maps/s1.geojson").read_text())["features"]:
        assert [type(level) for level in tile["properties"]["classification"]["color"]] == [int] * 3


def test_stamp_1_counts_in_its_own_unit_and_other_files_of_its_kind_are_not_guessed(
    checkpoint, command, drawn
):
    write_h5("s1.h5", feats=BAGS.instances[:6], coords=CORNERS // 64 * 224)
    write_slide("slides/s1.tif", micrometres=25400 / 72)
    assert "claims 353 micrometres a pixel" in explain(command, "--slides", "slides").err
    explain(command, "--slides", "slides", "--slide-mpp", 4)
    assert_allclose(rings("heat-maps/s1.geojson")[:, [0, 2]], CORNERS[:, None] + [[0], [64]])
    write_h5("s1.h5", feats=BAGS.instances[:6], coords=CORNERS)
    assert (
        "no overlay for 's1': its file does not say what its coords count"
        in explain(command, "--slides", "slides").err
    )
    assert listed() == ["instances.csv", "not-drawn.csv", "s1.png"]


@pytest.mark.parametrize("place", ["h5_files/s1.h5", "pt_files/s1.pt"])
def test_clam_keeps_the_tiles_size_in_its_patches(tmp_path, place):
    for folder in ("h5_files", "pt_files", "patches"):
        (tmp_path / folder).mkdir()
    write_h5(tmp_path / "h5_files/s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    torch.save(torch.tensor(BAGS.instances[:6]), tmp_path / "pt_files/s1.pt")
    with h5py.File(tmp_path / "patches/s1.h5", "w") as file:
        file.create_dataset("coords", data=CORNERS).attrs.update(
            patch_size=64, patch_level=1, downsample=[2.0, 2.0]
        )
    tiles = read_bags(tmp_path / place).slides_of(0)[0].tiles()
    assert (tiles.size, tiles.coords.tolist()) == (128, CORNERS.tolist())


@pytest.mark.parametrize(
    ("name", "of_file", "of_coords", "microns"),
    [
        ("features", {}, {"patch_size": 256, "target_magnification": 20, "patch_size_level0": 512}, 128),
        ("feats", {"unit": "um", "tile_size": 112}, {}, 112),
        ("feats", {}, {}, 256),
        ("features", {}, {"patch_size": 224, "patch_level": 0}, None),
    ],
)
def test_each_tools_scale_reaches_the_bags(tmp_path, name, of_file, of_coords, microns):
    with h5py.File(tmp_path / "s1.h5", "w") as file:
        file[name] = BAGS.instances[:6]
        file.create_dataset("coords", data=CORNERS // 64 * 224).attrs.update(of_coords)
        file.attrs.update(of_file)
    assert read_bags(tmp_path).tile_microns == microns


def test_tiles_that_miss_the_tissue_are_not_laid_over_it(checkpoint, command, drawn):
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS // 4)
    write_slide("slides/s1.tif")
    assert "no overlay for 's1': its tiles lie on blank glass" in explain(command, "--slides", "slides").err


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.uint16([[0, 257 * 100, 65535]])).save(tmp_path / "a.png")
    with slide_files.open_scan(tmp_path / "a.png") as scan:
        assert np.asarray(scan.read((0, 0), (3, 1), (3, 1)))[0, :, 0].tolist() == [0, 100, 255]


def test_folds_share_a_folder_and_an_unfamiliar_bag_says_so(checkpoint, command, drawn):
    def predict(*arguments, novelty=True, **options):
        prediction = checkpoint.predict(*arguments, **options)
        return replace(prediction, novelty=np.float32([0.5, 1]) if novelty else None)

    bags = read_bags(write_cohort(BAGS, Path("cohort")))
    with open_destination(Path("maps"), None) as destination:
        folds = [bags.select([fold, fold + 2]) for fold in range(2)]
        parts = [
            explain_bags(predict, CLASSES, part, destination, f"fold {n}") for n, part in enumerate(folds)
        ]
        join_explained(destination, parts)
    assert [("Unfamiliar" in title, "fold 1" in title) for title, _ in drawn] == [
        (0, 0),
        (1, 0),
        (0, 1),
        (1, 1),
    ]
    assert pandas.read_csv("maps/instances.csv").id.tolist() == BAGS.ids[[0, 2, 1, 3]].repeat(6).tolist()


def test_a_run_replaces_all_of_the_last_ones_files_and_none_of_the_users(checkpoint, command, drawn):
    write_h5("s0.h5", features=BAGS.instances[:6], coords=CORNERS)
    write_slide("slides/s0.tif")
    command("mipl-infer", "s0.h5", "--explain", "--slides", "slides")
    shutil.copy("heat-maps/s0.png", "heat-maps/figure.png")
    Path("heat-maps/notes.txt").touch()
    Path("heat-maps/.drafts-0a1b2c3d/pictures").mkdir(parents=True)  # as a killed run leaves it
    Path("s0.h5").rename("s1.h5")
    explain(command)
    after = ["figure.png", "instances.csv", "notes.txt", "s1.geojson", "s1.png"]
    assert sorted(path.name for path in Path("heat-maps").iterdir()) == after

    for name in ("s1.geojson", "instances.csv"):
        Path("heat-maps", name).write_text("my own")
        assert f"{name}: is not from --explain" in explain(command).refusal()
        assert (Path("heat-maps", name).read_text(), listed()) == ("my own", after)


def test_the_first_releases_pictures_are_known_by_its_table(checkpoint, command, drawn):
    Path("heat-maps/mine").mkdir(parents=True)
    Path("heat-maps/instances.csv").write_text(
        "id,slide,instance,x,y,attention,evidence_a\nold,old,0,0,0,1,1\n"
    )
    for name in ("old", "plot", "mine/old"):
        Figure((1, 1)).savefig(f"heat-maps/{name}.png")
    write_h5("s1.h5", features=BAGS.instances[:6], coords=CORNERS)
    explain(command)
    assert listed() == ["instances.csv", "mine/old.png", "plot.png", "s1.geojson", "s1.png"]

    Path("heat-maps/s1.geojson").write_text(
        '{"measurements": {"relative_attention": 1}}'
    )  # as QuPath saves it
    assert "s1.geojson: is not from --explain" in explain(command).refusal()


def test_two_runs_do_not_share_a_folder(tmp_path):
    with open_destination(tmp_path, None), pytest.raises(InputError, match="another command"):
        open_destination(tmp_path, None).__enter__()


def test_a_full_disk_costs_the_pictures_and_not_the_results(checkpoint, command, drawn, monkeypatch):
    write_cohort(BAGS, Path("cohort"))
    command("mipl-infer", "cohort", "--explain", "-o", "first.csv")
    before = {name: Path("heat-maps", name).read_bytes() for name in listed()}

    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(heat_map, "draw_heat_map", fill)
    assert (
        "heat-maps: cannot be written: No space"
        in command("mipl-infer", "cohort", "--explain", "-o", "out.csv").refusal()
    )
    assert Path("out.csv").read_text() == Path("first.csv").read_text()
    assert {name: Path("heat-maps", name).read_bytes() for name in listed()} == before


def test_the_results_may_have_the_drafts_room(tmp_path):
    def write():
        if destination.drafts.exists():
            raise InputError("out.csv: cannot be written: No space left on device")
        (tmp_path / "out.csv").touch()

    with open_destination(tmp_path, None) as destination, pytest.raises(InputError, match="to make room"):
        join_explained(destination, [], write)
    assert listed(tmp_path) == ["out.csv"]
