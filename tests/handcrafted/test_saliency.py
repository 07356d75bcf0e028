"""Properties that every labeller must have."""

import doctest

import cv2
import numpy as np
import pytest
from skimage import data as samples

from unsal.handcrafted import LABELLERS, compute_saliency_maps, labellers

pytestmark = pytest.mark.filterwarnings("error")

BLACK, WHITE, RED, BLUE = (0, 0, 0), (255, 255, 255), (200, 60, 40), (40, 60, 160)


@pytest.fixture(scope="module")
def pixels():
    return samples.chelsea()[:, :400].copy()


def draw_ellipse(centre, radii):
    return cv2.ellipse(np.zeros((300, 400), np.uint8), centre, radii, 0, 0, 360, 1, -1) > 0


def draw_rectangle(top, bottom, left, right):
    mask = np.zeros((300, 400), bool)
    mask[top:bottom, left:right] = True
    return mask


def compute_valid_maps(pixels):
    """Return the maps of all labellers, after asserting their shape, dtype and range."""
    maps = compute_saliency_maps(pixels)
    assert list(maps) == list(LABELLERS)
    for name, saliency_map in maps.items():
        assert (saliency_map.shape, saliency_map.dtype) == (pixels.shape[:2], np.float32), name
        assert 0 <= saliency_map.min() <= saliency_map.max() <= 1, name
    return maps


def assert_maps_equal(actual, expected):
    for name in actual:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


def test_labellers_have_a_fixed_order():
    assert list(LABELLERS)[:4] == ["rbd", "dsr", "mc", "hs"]


def test_doctest_passes():
    assert doctest.testmod(labellers).failed == 0


def test_map_is_independent_of_the_other_requested_methods(pixels):
    all_maps = compute_saliency_maps(pixels)
    assert_maps_equal(compute_saliency_maps(pixels, reversed(LABELLERS)), all_maps)
    for name in LABELLERS:
        single_map = compute_saliency_maps(pixels, name)
        assert list(single_map) == [name]
        assert_maps_equal(single_map, all_maps)


@pytest.mark.parametrize("size", [(400, 300), (200, 130)])
def test_maps_are_independent_of_memory_layout(pixels, size):
    pixels = cv2.resize(pixels, size)
    expected = compute_saliency_maps(pixels)
    read_only = pixels.copy()
    read_only.flags.writeable = False
    for view in (read_only, np.asfortranarray(pixels), pixels[..., ::-1].copy()[..., ::-1]):
        assert_maps_equal(compute_saliency_maps(view), expected)
        np.testing.assert_array_equal(view, read_only)


def test_grey_input_matches_three_equal_channels():
    grey_pixels = samples.camera()
    assert_maps_equal(compute_valid_maps(grey_pixels), compute_saliency_maps(np.dstack([grey_pixels] * 3)))


def test_maps_are_invariant_to_upscaling(pixels):
    small_maps, large_maps = (
        compute_saliency_maps(pixels),
        compute_saliency_maps(pixels.repeat(3, axis=0).repeat(3, axis=1)),
    )
    for name in LABELLERS:
        assert np.abs(large_maps[name][1::3, 1::3] - small_maps[name]).mean() < 0.005


@pytest.mark.parametrize(("background", "colour"), [(BLACK, RED), (WHITE, BLUE), (WHITE, BLACK), (BLACK, WHITE)])
@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(draw_ellipse((120, 100), (25, 25)), id="small"),
        pytest.param(draw_ellipse((200, 150), (165, 125)), id="large"),
        pytest.param(draw_ellipse((200, 150), (190, 142)), id="nearly-filling"),
        pytest.param(draw_rectangle(20, 280, 25, 375), id="like-a-frame"),
        pytest.param(draw_ellipse((200, 220), (90, 150)), id="touching-the-edge"),
    ],
)
def test_object_on_a_uniform_background_is_salient(mask, background, colour):
    for name, saliency_map in compute_valid_maps(
        np.where(mask[..., None], colour, background).astype(np.uint8)
    ).items():
        assert saliency_map[mask].mean() > 0.3, name
        assert saliency_map[~mask].mean() < 0.1, name


@pytest.mark.parametrize("seed", range(5))
def test_random_object_on_a_noisy_background_is_salient(seed):
    rng = np.random.default_rng(seed)
    mask = draw_ellipse(rng.integers(120, 190, 2).tolist(), rng.integers(40, 80, 2).tolist())
    noise_free = np.where(mask[..., None], rng.permutation([220, 130, 40]), rng.integers(60, 110, 3))
    pixels = rng.normal(noise_free, 6).clip(0, 255).astype(np.uint8)
    for name, saliency_map in compute_saliency_maps(pixels).items():
        assert saliency_map[mask].mean() > saliency_map[~mask].mean() + 0.5, name


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (300, 400), (701, 533)])
@pytest.mark.parametrize("colour", [BLACK, WHITE, RED])
def test_uniform_photo_gives_zero_maps(shape, colour):
    maps = compute_valid_maps(np.broadcast_to(np.uint8(colour), (*shape, 3)))
    assert not any(saliency_map.any() for saliency_map in maps.values())


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (7, 5), (1, 500), (500, 1), (3, 4000), (60, 400), (400, 400)])
def test_noise_of_any_shape_gives_valid_maps(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    compute_valid_maps(noise)
    compute_valid_maps(noise // 128 * 255)


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(lambda y, x: (x + y) % 2 * 255, id="checkerboard"),
        pytest.param(lambda y, x: y % 2 * 255, id="stripes"),
        pytest.param(lambda y, x: (x > 200) * 255, id="halves"),
        pytest.param(lambda y, x: x // 2, id="ramp"),
        pytest.param(lambda y, x: (x == 200) & (y == 150), id="one-low-contrast-pixel"),
        pytest.param(lambda y, x: (y == 0) * 255, id="one-line"),
    ],
)
def test_patterns_give_valid_maps(pattern):
    compute_valid_maps(pattern(*np.indices((300, 400))).astype(np.uint8))


@pytest.mark.parametrize(
    "pixels",
    [np.zeros((8, 8, 3)), "photo.jpg", None]
    + [np.zeros(shape, np.uint8) for shape in [(), (8,), (0, 8, 3), (8, 8, 1), (8, 8, 4), (2, 8, 8, 3)]],
)
def test_invalid_pixels_raise_value_error(pixels):
    with pytest.raises(ValueError, match=r"uint8 array, RGB \(H, W, 3\) or grey \(H, W\); got"):
        compute_saliency_maps(pixels)


def test_unknown_method_error_lists_the_choices(pixels):
    with pytest.raises(ValueError, match="'sf': choose from rbd, dsr, mc, hs"):
        compute_saliency_maps(pixels, ["rbd", "sf"])
