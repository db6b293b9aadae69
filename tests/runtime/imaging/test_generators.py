"""Each generator against cases worked out by hand, and its settings against text that cannot be trusted."""

import json
import math
from functools import partial

import numpy as np
import pytest

from mipl_ext import _cpu
from mipl_runtime import InputError
from mipl_runtime._internal.imaging import (
    KMeansSeg,
    Row,
    Sbn,
    Sift,
    Timm,
    check_same_generator,
    parse_generator,
)

assert_allclose = partial(np.testing.assert_allclose, atol=2e-7)


def bag(pixels, settings):
    """The instances, and their centres as shares of the image's sides."""
    instances, centres = _cpu.Generator(settings.to_json())(np.float32(pixels))
    return instances, centres / pixels.shape[1::-1]


def grey(values):
    return np.repeat(np.asarray(values, np.float64)[..., None], 3, axis=2)


def stripes(levels):
    """Upright stripes, each of two by two blocks."""
    return grey(np.tile(np.repeat(levels, 8), (8, 1)))


def test_row_holds_a_mean_and_its_differences():
    pixels = np.zeros((3, 2, 3))
    pixels[..., 0] = [[0.0, 0.2], [0.4, 0.4], [1.0, 0.8]]
    pixels[..., 2] = 0.5
    instances, centres = bag(pixels, Row(size=3))
    expected = [
        [0.1, 0, 0.5, 0.0, 0, 0, -0.3, 0, 0],
        [0.4, 0, 0.5, 0.3, 0, 0, -0.5, 0, 0],
        [0.9, 0, 0.5, 0.5, 0, 0, 0.0, 0, 0],
    ]
    assert_allclose(instances, expected)
    assert_allclose(centres, [[0.5, 1 / 6], [0.5, 0.5], [0.5, 5 / 6]])


def test_row_shares_a_pixel_between_rows_by_area():
    instances, _ = bag(grey([[0.0], [0.3], [0.9]]), Row(size=2))
    assert_allclose(instances[:, 0], [0.15 / 1.5, 1.05 / 1.5])


def test_sbn_on_a_slope():
    y, x = np.indices((8, 8))
    instances, centres = bag(grey(0.1 * y + 0.01 * x), Sbn())
    assert_allclose(instances[:, 0], [0.275, 0.285, 0.295, 0.375, 0.385, 0.395, 0.475, 0.485, 0.495])
    assert_allclose(instances[:, 3:], np.tile(np.repeat([0.2, -0.02, -0.2, 0.02], 3), (9, 1)))
    assert_allclose(centres[[0, 1, 8]] * 8, [[3, 3], [4, 3], [5, 5]])


def test_segments_of_flat_colours_are_those_colours():
    pixels = np.tile(np.repeat(np.eye(3), 8, axis=0), (8, 1, 1))  # red, green, blue
    instances, centres = bag(pixels, KMeansSeg())
    blue_red_green = [[40.966, 240, 109.786], [81.481, 90.203, 240], [144.553, 53.797, 34.214]]  # BT.601
    assert_allclose(instances[:, :3] * 255, blue_red_green, atol=1e-3)
    assert_allclose(instances[:, 3:], 0)
    assert_allclose(centres, [[5 / 6, 0.5], [1 / 6, 0.5], [0.5, 0.5]])


@pytest.mark.parametrize(("band", "pattern"), [(0, [[0], [1]]), (1, [[0, 1]]), (2, [[0, 1], [1, 0]])])
def test_the_finest_pattern_falls_in_one_wavelet_band(band, pattern):
    """An orthonormal transform puts a swing of 219 / 255 about the mean wholly in coefficients of that size."""
    instances, _ = bag(grey(np.tile(pattern, (8, 8))), KMeansSeg())
    assert_allclose(instances[:, 3:], [np.eye(3)[band] * 219 / 255])


@pytest.mark.parametrize(
    ("levels", "count"),
    [
        ([0.5] * 4, 1),
        ([0.50, 0.51, 0.52, 0.53, 0.54], 3),
        ([0, 0.33, 0.67, 1], 4),
    ],
)
def test_segments_are_added_until_the_distortion_is_low(levels, count):
    assert len(bag(stripes(levels), KMeansSeg())[0]) == count


def test_segments_stop_at_the_cap():
    assert len(bag(stripes(np.linspace(0, 1, 9)), KMeansSeg(distortion=0))[0]) == 6


def test_a_large_image_is_shrunk_before_it_is_segmented():
    small = np.random.default_rng(0).random((16, 12, 3))
    large = small.repeat(2, axis=0).repeat(2, axis=1)
    assert_allclose(bag(large, KMeansSeg(max_side=16))[0], bag(small, KMeansSeg())[0])


@pytest.mark.parametrize(
    ("degrees", "shares"), [(0, {0: 1}), (90, {2: 1}), (180, {4: 1}), (-22.5, {7: 1, 0: 1})]
)
def test_sift_of_a_slope_points_up_it(degrees, shares):
    y, x = np.indices((48, 48)) / 200
    slope = 0.5 + x * math.cos(math.radians(degrees)) + y * math.sin(math.radians(degrees))
    middle = bag(grey(slope), Sift(grid=3, patch_size=16))[0][4].reshape(16, 8)
    expected = np.array([shares.get(direction, 0) for direction in range(8)]) / math.sqrt(len(shares))
    assert_allclose(np.linalg.norm(middle, axis=0), expected, atol=1e-5)


def test_sift_matches_a_sum_over_pixels():
    """Smoothing leaves the gradient of a quadratic as it is, away from the image's edge."""
    y, x = np.indices((48, 48))
    found = bag(grey(((x - 20) ** 2 + 2 * (y - 27) ** 2) / 4000), Sift(grid=3, patch_size=16))[0][4]
    expected = np.zeros((4, 4, 8))
    for row, column in np.ndindex(16, 16):
        right, down = 2 * (column + 16 - 20), 4 * (row + 16 - 27)
        weight = math.hypot(right, down) * math.exp(-((row - 7.5) ** 2 + (column - 7.5) ** 2) / (2 * 8**2))
        part, lower = math.modf(math.degrees(math.atan2(down, right)) % 360 / 45)
        for i, j in np.ndindex(4, 4):
            near = max(0, 1 - abs(row - 1.5 - 4 * i) / 4) * max(0, 1 - abs(column - 1.5 - 4 * j) / 4)
            expected[i, j, [int(lower), (int(lower) + 1) % 8]] += weight * near * np.array([1 - part, part])
    assert (expected / np.linalg.norm(expected)).max() > 0.2
    clipped = np.minimum(expected.ravel() / np.linalg.norm(expected), 0.2)
    assert_allclose(found, clipped / np.linalg.norm(clipped), atol=1e-6)


def test_sift_of_a_flat_image_is_zero():
    assert not bag(grey(np.full((31, 17), 0.7)), Sift())[0].any()


@pytest.mark.parametrize("generator", [Row(3), Sbn(), KMeansSeg(distortion=0.1), Sift(grid=2), Timm(grid=4)])
def test_settings_survive_json(generator):
    assert parse_generator(generator.to_json()) == generator


def changed(generator, **settings):
    return json.dumps(json.loads(generator.to_json()) | settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a JSON object"),
        ("[]", "not a JSON object"),
        pytest.param("[" * 100_000, "not a JSON object", id="nested"),
        ('{"name": ["row"]}', "not one of row, sbn"),
        ('{"name": "row"}', "lack size"),
        (changed(Row(), colour=1), "no setting 'colour'"),
        (changed(Row(), size=10**9), "whole number from 1 to 1024"),
        (changed(Row(), size=True), "whole number"),
        (changed(Row(), size=8.5), "whole number"),
        (changed(KMeansSeg(), distortion=math.nan), "a number from 0"),
        (changed(KMeansSeg(), min_segments=7), "above its max_segments"),
        (changed(Timm(), encoder="hf-hub:someone/network"), "a name from timm"),
        (changed(Timm(), encoder="local-dir:weights"), "a name from timm"),
        (changed(Timm(), encoder="../resnet18"), "a name from timm"),
        (changed(Timm(), checkpoint_path="weights.pt"), "no setting 'checkpoint_path'"),
    ],
)
def test_bad_settings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_generator(text)


@pytest.mark.filterwarnings("error")
def test_generators_are_compared_by_meaning():
    check_same_generator('{"size":8,"name":"row"}', Row().to_json())
    with pytest.raises(InputError, match="size 4, but the model's with 8"):
        check_same_generator(Row(4).to_json(), Row().to_json())
    with pytest.raises(InputError, match="name 'sbn', but the model's with 'row'"):
        check_same_generator(Sbn().to_json(), Row().to_json())
