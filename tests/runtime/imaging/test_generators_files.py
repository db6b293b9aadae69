"""Images as people save them, and folders as people keep them."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mipl_runtime import InputError, read_bags, read_images
from mipl_runtime._internal import imaging
from mipl_runtime._internal.imaging.pixels import read_pixels
from mipl_runtime._internal.io import find_images
from mipl_runtime.generators import KMeansSeg, Row, Timm


def save_noise(path, seed=0, size=(24, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(
        path, "PNG"
    )


@pytest.mark.parametrize(
    ("mode", "stored", "suffix", "rgb"),
    [
        ("RGB", (255, 51, 0), "bmp", (1, 0.2, 0)),
        ("RGBA", (255, 0, 0, 51), "png", (1, 0.8, 0.8)),
        ("LA", (0, 0), "png", (1, 1, 1)),
        ("L", 51, "jpg", (0.2, 0.2, 0.2)),
        ("1", 1, "tif", (1, 1, 1)),
        ("P", (0, 51, 255), "gif", (0, 0.2, 1)),
        ("CMYK", (255, 0, 204, 0), "tif", (0, 1, 0.2)),
        ("CMYK", (255, 0, 204, 0), "jpg", (0, 1, 0.2)),
        ("I;16", 13107, "png", (0.2, 0.2, 0.2)),
        ("I;16", 100, "tif", (100 / 65535,) * 3),
        ("I;16", 13107, "pgm", (0.2, 0.2, 0.2)),
        ("F", 0.25, "tif", (0.25, 0.25, 0.25)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, stored, suffix, rgb):
    Image.new(mode, (8, 4), stored).save(path := tmp_path / f"image.{suffix}")
    assert_allclose(read_pixels(path), np.tile(rgb, (4, 8, 1)), atol=0.005 if suffix == "jpg" else 1e-6)


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (2, 2), (0, 0, 255)).save(path := tmp_path / "image.png", transparency=0)
    assert_array_equal(read_pixels(path), 1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_turns_the_image_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6  # a quarter turn clockwise
    Image.fromarray(np.array([[1, 2, 3], [4, 5, 6]], np.uint8)).save(
        path := tmp_path / f"a.{suffix}", exif=exif
    )
    assert_allclose(read_pixels(path)[..., 0] * 255, [[4, 1], [5, 2], [6, 3]], atol=1e-5)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_stack_of_images_is_refused(tmp_path, suffix):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(InputError, match=rf"a\.{suffix}: holds several images"):
        read_pixels(path)


@pytest.mark.parametrize(("kind", "size"), [("TIFF", (4, 4)), ("MPO", (8, 8))])
def test_a_preview_is_no_stack(tmp_path, kind, size):
    preview = Image.new("RGB", size, "blue")
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a", kind, save_all=True, append_images=[preview])
    assert_allclose(read_pixels(tmp_path / "a"), np.tile([1, 0, 0], (8, 8, 1)), atol=0.01)


def test_values_of_unknown_range_are_refused(tmp_path):
    Image.new("F", (2, 2), 200.0).save(path := tmp_path / "image.tif")
    with pytest.raises(InputError, match="values from 200 to 200: scale them into 0 to 1"):
        read_pixels(path)


def test_strays_are_skipped_and_links_followed(tmp_path):
    for name in [
        "b/2.PNG",
        "b/deep/3.JPeG",
        "a.png",
        "b/._2.PNG",
        ".DS_Store",
        "__MACOSX/a.png",
        "Thumbs.db",
    ]:
        save_noise(tmp_path / name)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b/deep")
    (tmp_path / "photo.HEIC").touch()
    with pytest.warns(UserWarning, match="left out.*photo.HEIC"):
        assert find_images(tmp_path) == ["a.png", "b/2.PNG", "b/deep/3.JPeG", "c/3.JPeG"]


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read_images(tmp_path, Row())


@pytest.mark.parametrize(("kept", "message"), [(0, "is damaged"), (300, "is cut off")])
def test_a_damaged_image_is_named(tmp_path, kept, message):
    save_noise(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=f"b.png: {message}.*$"):
        read_images(tmp_path, Row())


def test_a_tiny_image_is_named(tmp_path):
    save_noise(tmp_path / "a.png", size=(3, 9))
    with pytest.raises(InputError, match=r"a\.png: is 3 x 9 pixels"):
        read_images(tmp_path, KMeansSeg())


def test_coords_and_settings_travel_in_the_bag_file(tmp_path):
    save_noise(tmp_path / "007.png")
    read_images(tmp_path / "007.png", Row(size=2)).save(tmp_path / "bags.npz")
    bags = read_bags(tmp_path / "bags.npz")
    assert bags.ids.tolist() == ["007.png"]
    assert bags.coords.tolist() == [[12, 4], [12, 12]]
    assert bags.generator == '{"name": "row", "size": 2}'


def test_threads_give_the_same_bags_and_the_first_error(tmp_path):
    for seed in range(40):
        save_noise(tmp_path / f"{seed}.png", seed)
    alone, together = (read_images(tmp_path, KMeansSeg(), jobs=jobs) for jobs in (1, 2))
    assert_array_equal(alone.instances, together.instances)
    assert_array_equal(alone.offsets, together.offsets)
    for seed in (20, 24):
        (tmp_path / f"{seed}.png").write_text("not an image")
    with pytest.raises(InputError, match=r"20\.png: is damaged"):
        read_images(tmp_path, KMeansSeg(), jobs=2)


@pytest.mark.parametrize(
    ("module", "generator", "extra"), [("PIL", Row(), "images"), ("timm", Timm(), "timm")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, generator, extra):
    save_noise(tmp_path / "a.png")
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(vars(imaging), "generate_from_images", raising=False)
    for name in ("generate", "builtin", "pixels", "networks"):
        monkeypatch.delitem(sys.modules, f"mipl_runtime._internal.imaging.{name}", raising=False)
    with pytest.raises(InputError, match=rf"needs {module}: run `pip install '\.\[{extra}\]'`"):
        read_images(tmp_path, generator)


def test_the_commands_start_without_the_heavy_libraries():
    script = (
        "import sys, mipl_runtime._internal.cli.infer, mipl_training._internal.cli.data; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {"torch", "timm", "PIL", "skimage", "pywt", "joblib", "scipy", "pandas", "sklearn", "tqdm"}
    assert "mipl_runtime._internal.io.images" in loaded.split()
    assert not heavy & set(loaded.split())


@pytest.mark.parametrize("option", [{"jobs": 0}, {"device": "gpu"}])
def test_a_bad_option_is_refused_before_any_image_is_read(tmp_path, option):
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=f"{min(option)} must be"):
        read_images(tmp_path, KMeansSeg(), **option)
