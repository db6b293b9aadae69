"""`mipl-data extract`, against Pillow and timm used by hand."""

import errno
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mipl_runtime import InputError, read_bags
from mipl_runtime._internal.base import map_ahead, replacing
from mipl_runtime._internal.imaging import EncoderSource, extraction, networks, probe_tiles
from mipl_runtime._internal.imaging.pathology import PATHOLOGY_ENCODERS
from mipl_runtime._internal.inference.extracting_on_ray import plan_tasks
from tests.slides.drawn import SIDE, corners, draw, with_options, write_slide, write_weights
from tests.support import COMMANDS, write_h5

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read(path):
    with h5py.File(path) as file:
        return file["features"][:], file["coords"][:]


def normalised(coords, mean, std):
    pixels = draw()
    tiles = [
        Image.fromarray(pixels[y : y + SIDE, x : x + SIDE]).resize((32, 32), Image.BILINEAR)
        for x, y in coords
    ]
    return torch.tensor((np.array(tiles) / 255 - mean) / std).float().permute(0, 3, 1, 2)


@torch.no_grad()
def by_hand(network, coords, mean=None, std=None):
    tiles = normalised(coords, mean or network.pretrained_cfg["mean"], std or network.pretrained_cfg["std"])
    return network.forward_head(network.forward_features(tiles), pre_logits=True).numpy()


def test_a_slide_becomes_tridents_file_of_the_networks_features(extract, network, converted):
    write_slide("slides/a.tif")
    assert "with onnxruntime on cpu" in extract("slides", "-o", "out").err
    features, coords = read("out/a.h5")
    assert (sorted(coords.tolist()), coords.dtype, features.dtype) == (corners(), np.int64, np.float32)
    assert_allclose(features, by_hand(network, coords), atol=1e-4)
    assert np.abs(features[0] - features[1]).max() > 1e-2
    with h5py.File("out/a.h5") as file:
        sizes = {
            "patch_size": 32,
            "patch_size_level0": 64,
            "level0_width": 384,
            "level0_height": 256,
            "overlap": 0,
        }
        for name, value in (sizes | {"level0_magnification": 20, "target_magnification": 10}).items():
            assert file["coords"].attrs[name] == value
    bags = read_bags("out")
    assert (bags.ids.tolist(), bags.extractor, bags.tile_microns) == (["a"], "test_resnet.r160_in1k", 32)
    assert "own" not in bags.generator
    assert Image.open("out/thumbnails/a.jpg").size == (6 * 48, 4 * 48)


def test_a_scan_at_twice_the_magnification_has_the_same_tiles_from_a_coarser_level(extract, network):
    write_slide("slides/fine/b.tif", draw().repeat(2, axis=0).repeat(2, axis=1), microns=0.25)
    extract("slides")
    features, coords = read("features/fine/b.h5")
    assert sorted((coords // 2).tolist()) == corners()
    level = draw()[::2, ::2]
    tiles = np.array([level[y : y + 32, x : x + 32] for x, y in coords // 4]) / 255
    tiles = (tiles - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    network.reset_classifier(0)
    assert_allclose(features, network(torch.tensor(tiles).float().permute(0, 3, 1, 2)).detach(), atol=1e-4)


def test_a_scan_whose_tiles_would_be_blurred_is_refused(extract):
    finished = extract(write_slide("a.tif"), "--tile-microns", 7)
    assert finished.code == 2
    assert "a.tif has pixels of 0.5 micrometres, too coarse for tiles of 7 micrometres" in finished.err
    assert not list(Path().rglob("*.h5"))


def test_bad_slides_are_named_and_the_rest_done_and_a_second_run_does_only_what_is_left(extract):
    write_slide("slides/good.tif")
    write_slide("slides/blank.tif", draw(["..", ".."]))
    write_slide("slides/dpi.tif", microns=25400 / 72)
    write_slide("slides/tiny.tif", draw()[:50])
    Path("slides/torn.svs").write_bytes(b"II*\0")
    finished = extract("slides")
    assert "no features of 4 of 5 slides" in finished.refusal()
    for cause in (
        "blank.tif has no tile",
        "dpi.tif claims 353",
        "less than one tile",
        "torn.svs cannot be read",
    ):
        assert cause in finished.err
    before = Path("features/good.h5").stat()
    assert extract("slides", "--slide-mpp", 0.5, "--skip-bad").code == 0
    assert Path("features/good.h5").stat().st_ino == before.st_ino
    assert_array_equal(read("features/dpi.h5")[0], read("features/good.h5")[0])

    write_slide("slides/good.tif", draw(["e."]))  # scanned again
    extract("slides/good.tif")
    assert read("features/good.h5")[1].tolist() == [[0, 0]]


def test_nothing_of_another_tool_or_of_other_settings_is_replaced(extract):
    write_slide("slides/a.tif")
    extract("slides")
    content = Path("features/a.h5").read_bytes()
    assert "a.h5 was extracted with tile_microns 32.0" in extract("slides", "--tile-microns", 16).refusal()
    write_weights("own.safetensors", seed=1)
    assert "weights_sha256" in extract(write_slide("b.tif")).refusal()
    assert Path("features/a.h5").read_bytes() == content
    Image.new("RGB", (4, 4)).save("features/thumbnails/a.jpg")
    assert "a.jpg: is not a thumbnail" in extract("slides").refusal()
    write_h5("features/a.h5", features=np.ones((2, 2)))
    assert "a.h5: is not a feature file" in extract("slides").refusal()
    write_slide("slides/a.tiff")
    assert "would share the feature file a.h5" in extract("slides").refusal()


def test_a_slide_of_the_same_name_from_another_folder_replaces_nothing(extract):
    extract(write_slide("north/a.tif"))
    content = Path("features/a.h5").read_bytes()
    assert "another slide of that name" in extract(write_slide("south/a.tif", draw(seed=1))).refusal()
    assert "already has" in extract(Path("north").rename("moved")).err
    assert Path("features/a.h5").read_bytes() == content


def test_no_slide_is_passed_over_in_silence_or_read_in_part(extract):
    write_slide(os.fsdecode(b"slides/caf\xe9.tif"))
    write_slide("slides/big.btf")
    metadata = {"PhysicalSizeX": 0.5, "PhysicalSizeXUnit": "µm"}
    tifffile.imwrite("slides/strips.ome.tif", draw(), metadata=metadata)
    pages = {"photometric": "minisblack", "tile": (96, 96), "metadata": metadata | {"axes": "CYX"}}
    tifffile.imwrite("slides/pages.ome.tif", draw().transpose(2, 0, 1), **pages)
    for name in ("olympus.vsi", "photo.png", "big_label.png"):
        Path("slides", name).touch()
    told = extract("slides").err
    for part in ("only the first of its channels", "olympus.vsi cannot be read", "files: 'photo.png'\n"):
        assert part in told
    assert [sorted(read(path)[1].tolist()) for path in Path("features").glob("*.h5")] == [corners()] * 3


def test_a_full_disk_leaves_no_file_and_a_killed_runs_draft_is_removed(extract, monkeypatch):
    write_slide("slides/a.tif")
    Path("features").mkdir()
    killed = replacing(Path("features/a.h5"))
    killed.__enter__()

    class Full(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 3000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content)

    opened = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *a, **k: Full(path, "x+") if path.name.startswith(".a.h5") else opened(path, *a, **k),
    )
    assert "a.h5: cannot be written: No space left" in extract("slides").refusal()
    assert [path.name for path in Path("features").iterdir()] == [extraction.THUMBNAILS]


def test_work_runs_ahead_in_order_but_only_so_far():
    started, together = [], threading.Barrier(2, timeout=10)

    def work(item):
        started.append(item)
        together.wait() if item < 2 else None
        return item

    results = map_ahead(work, range(100), 2)
    assert (next(results), max(started) < 4, list(results)) == (0, True, list(range(1, 100)))


@pytest.mark.parametrize("classes", [0, 9])
def test_own_weights_of_a_transformer_at_another_size_with_its_own_colours(command, classes):
    network = write_weights("own.safetensors", "test_vit", num_classes=classes, img_size=32)
    torch.save(
        {"state_dict": {f"module.{name}": value for name, value in network.state_dict().items()}}, "own.pt"
    )
    options = ["--encoder", "test_vit", "--weights", "own.pt", "--mean", ".7,.6,.7", "--std", "0.2,0.25,0.2"]
    command("mipl-data", "extract", *with_options(write_slide("a.tif"), *options))
    features, coords = read("features/a.h5")
    assert_allclose(features, by_hand(network, coords, (0.7, 0.6, 0.7), (0.2, 0.25, 0.2)), atol=1e-4)
    assert json.loads(read_bags("features").generator)["mean"] == "0.7,0.6,0.7"


@pytest.mark.parametrize(("rows", "channels_last"), [(None, False), (2, True)])
def test_an_onnx_file_of_any_usual_shape(command, rows, channels_last):
    class Map(torch.nn.Conv2d):
        def forward(self, tiles):
            if channels_last:
                return super().forward(tiles.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)
            return super().forward(tiles).relu()

    layer, example = Map(3, 5, 3), torch.zeros((2, 32, 32, 3) if channels_last else (2, 3, 32, 32))
    torch.onnx.export(
        layer,
        (example,),
        "e.onnx",
        input_names=["x"],
        dynamic_axes={} if rows else {"x": [0, 1]},
        dynamo=False,
    )
    arguments = ["mipl-data", "extract", write_slide("a.tif"), "--encoder", "e.onnx", "--tile-microns", 32]
    assert "takes tiles of 32 pixels" in command(*arguments, "--tile-pixels", 64).refusal()
    command(*arguments)
    features, coords = read("features/a.h5")
    expected = (
        torch.nn.functional.conv2d(normalised(coords, *IMAGENET), layer.weight, layer.bias)
        .relu()
        .mean((2, 3))
    )
    assert_allclose(features, expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--encoder", "resnet35"], "has no encoder 'resnet35'"),
        (["--encoder", "test_vit"], "does not hold the weights of test_vit.r160_in1k (Missing key"),
        (["--weights", "a.tif"], "is not a .safetensors file"),
        (["--std", "0,1,1"], "--std must be three numbers"),
        (["--mean", "124,116,104"], "--mean must be three numbers"),
        (["--device", "cuda"], "torch sees no GPU"),
        (["absent.svs"], "absent.svs: cannot be read"),
    ],
)
def test_a_mistake_is_named(extract, options, cause):
    assert cause in extract(write_slide("a.tif"), *options).refusal()


@pytest.mark.parametrize(
    ("name", "millions", "width"),
    [("uni_v1", 303, 1024), ("uni_v2", 681, 1536), ("virchow", 631, 2560), ("virchow2", 631, 2560),
     ("gigapath", 1135, 1536), ("hoptimus0", 1135, 1536), ("h0_mini", 86, 768)],
)  # fmt: skip
def test_pathology_encoders_have_their_published_sizes(monkeypatch, name, millions, width):
    """Built with no storage, and with the weights of one block counted for all."""
    known, create = PATHOLOGY_ENCODERS[name], timm.create_model
    depth = (
        known.arguments.get("depth")
        or {"large": 24, "huge": 32, "giant": 40, "base": 12}[known.architecture.split("_")[1]]
    )
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k | {"depth": 1}))
    monkeypatch.setattr(networks, "_load_weights", lambda *_: None)
    with torch.device("meta"):
        network = networks._from_timm(
            networks._canonical_name(f"hf_hub:{known.repository.lower()}"), Path("file"), None
        )
    count = sum(
        weight.numel() * (depth if "blocks" in key else 1) for key, weight in network.named_parameters()
    )
    assert (round(count / 1e6), network.num_features * (1 + known.with_patch_mean)) == (millions, width)


def test_virchow_2s_instance_is_the_class_token_and_the_mean_of_the_patches(tmp_path, monkeypatch):
    tiny = PATHOLOGY_ENCODERS["virchow2"]
    tiny = tiny._replace(
        arguments=tiny.arguments
        | {"img_size": 28, "depth": 1, "embed_dim": 32, "num_heads": 2, "mlp_ratio": 2}
    )
    monkeypatch.setitem(PATHOLOGY_ENCODERS, "virchow2", tiny)
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU, "num_classes": 0}
    network = write_weights(tmp_path / "w.safetensors", tiny.architecture, **tiny.arguments, **layers)
    tokens = network(torch.tensor(probe_tiles(28))).detach()
    loaded = networks.load_network(EncoderSource("hf-hub:paige-ai/Virchow2", tmp_path / "w.safetensors"))
    assert_allclose(loaded.expected, torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1), atol=1e-5)
    assert (loaded.identity.encoder, loaded.identity.mean) == ("virchow2", "0.485,0.456,0.406")


@pytest.mark.parametrize("fault", ["busy", "wrong", "later"])
def test_a_faulty_gpu_gives_way_to_the_cpu_unless_it_was_named(tmp_path, monkeypatch, fault):
    write_weights(tmp_path / "w.safetensors")
    network = networks.load_network(EncoderSource("test_resnet", tmp_path / "w.safetensors", 32))
    run, calls = networks._run, []

    def on_a_stand_in(module, tiles, device):
        if device == "cuda":
            calls.append(len(tiles))
            if fault == "busy" or (fault == "later" and len(tiles) < 64):
                raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice")
        return run(module, tiles, "cpu") * (1.001 if (device, fault) == ("cuda", "wrong") else 1)

    monkeypatch.setattr(networks, "_run", on_a_stand_in)
    monkeypatch.setattr(networks._Instances, "to", lambda module, *_, **__: module)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match="so it runs on the CPU"):
        assert_allclose(network.open("auto").run(probe_tiles(32)), network.expected, atol=1e-6)
    with pytest.raises(
        InputError, match=r"fails on the GPU \((CUDA out of memory.|its features are off.*)\)"
    ):
        network.open("cuda").run(probe_tiles(32))
    assert calls[0] == 64


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-2)])
def test_on_a_gpu(extract, network, precision, tolerance):
    assert (
        "with torch on cuda"
        in extract(write_slide("a.tif"), "--device", "cuda", "--precision", precision).err
    )
    features, coords = read("features/a.h5")
    assert_allclose(features, by_hand(network, coords), atol=tolerance)


def test_a_cluster_gives_each_slide_a_gpu_or_a_node():
    nodes = [{"CPU": 2}, {"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}]
    assert plan_tasks(nodes, "auto", None) == (5, 4, 1)
    assert plan_tasks(nodes[1:], "cpu", None) == (3, 8, 0)
    assert plan_tasks(nodes[1:], "cpu", 12) == (12, 2, 0)
    with pytest.raises(InputError, match="has 0 GPUs"):
        plan_tasks(nodes[:1], "cuda", None)


@pytest.mark.slow
def test_ray_gives_the_same_files(extract, tmp_path):
    for seed in range(3):
        write_slide(f"slides/{seed}.tif", draw(seed=seed))
    write_slide("slides/blank.tif", draw([".."]))
    extract("slides")
    command = [
        sys.executable,
        "-c",
        f"from {COMMANDS['mipl-data']} import main; main()",
        "extract",
        "slides",
    ]
    command += with_options("-o", "shared", "--ray", "local")
    finished = subprocess.run(
        list(map(str, command)), env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert (finished.returncode, "blank.tif has no tile" in finished.stderr) == (2, True), finished.stderr
    assert_allclose(
        np.asarray(read_bags("shared").instances), np.asarray(read_bags("features").instances), atol=1e-4
    )
