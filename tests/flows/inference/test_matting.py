import cv2
import numpy as np
import pytest

from unsal.flows.inference.matting import estimate_matte

RED, GREEN = np.uint8([200, 40, 30]), np.uint8([20, 200, 60])


def draw_disc(size, radius):
    return cv2.circle(np.zeros((size, size), np.uint8), (size // 2, size // 2), radius, 255, -1)


def composite(colours, alpha, background):
    weight = alpha[..., None] / 255
    return (colours * weight + background * (1 - weight)).round().astype(np.uint8)


@pytest.mark.parametrize("size", [200, 900])
def test_defocused_edge_gets_soft_alpha_and_loses_the_old_background(size):
    mask = draw_disc(size, size // 3)
    true_alpha = cv2.GaussianBlur(mask, (0, 0), size / 200)
    photo = composite(RED, true_alpha, GREEN)
    colours, alpha = estimate_matte(photo, mask)
    expected = composite(RED, true_alpha, 255).astype(int)
    error, mask_error = (np.abs(composite(*pair, 255) - expected).sum() for pair in ((colours, alpha), (photo, mask)))
    assert error < mask_error / 2
    assert np.abs(colours[alpha > 0].astype(int) - RED).mean(0).max() < 5
    np.testing.assert_array_equal(colours[alpha == 255], photo[alpha == 255])


def test_hair_thinner_than_a_pixel_of_the_downscaled_copy_is_resolved():
    true_alpha = draw_disc(1200, 500)
    true_alpha[600, 80:110] = 255
    alpha = estimate_matte(composite(RED, true_alpha, GREEN), draw_disc(1200, 500))[1]
    assert alpha[600, 92] > 200
    assert alpha[599, 92] == alpha[601, 92] == 0


@pytest.mark.parametrize("grow_mask", [True, False])
def test_growth_recovers_a_limb_but_not_a_separate_object(grow_mask):
    true_alpha = draw_disc(300, 100)
    true_alpha[245:275, 145:155] = true_alpha[145:155, 20:30] = 255
    alpha = estimate_matte(composite(RED, true_alpha, GREEN), draw_disc(300, 100), grow_mask=grow_mask)[1]
    assert (alpha[270, 150], alpha[150, 25]) == (255 * grow_mask, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_any_shape_and_map_give_a_result_of_that_shape(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 2, 3, 40, 500], 2, replace=False))
    photo = random.integers(0, random.choice([1, 256]), (*shape, 3), np.uint8)
    levels = (random.random(shape) < random.choice([0, 0.002, 0.5, 0.998, 1])) * np.uint8(255)
    original = photo.copy()
    colours, alpha = estimate_matte(photo, levels)
    assert (colours.shape, colours.dtype, alpha.shape, alpha.dtype) == (photo.shape, np.uint8, shape, np.uint8)
    assert levels.any() or not alpha.any()
    np.testing.assert_array_equal(photo, original)
