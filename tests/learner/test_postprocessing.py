import cv2
import numpy as np
import pytest
import torch

from unsal.learner import postprocessing


def test_lab_conversion_matches_opencv():
    photo = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = cv2.cvtColor(photo[0].permute(1, 2, 0).numpy(), cv2.COLOR_RGB2Lab) + np.array([16, 0, 0])
    np.testing.assert_allclose(postprocessing.convert_rgb_to_lab(photo)[0].permute(1, 2, 0), expected, atol=0.6)


@pytest.mark.parametrize("config", [postprocessing.LONG_RANGE, postprocessing.SHORT_RANGE])
def test_shifted_boundary_is_aligned_with_the_edge_in_a_large_photo(draw_square_on_grey, config):
    (square, mask), (photo, true_mask) = draw_square_on_grey(336), draw_square_on_grey(1344)
    coefficients = postprocessing.fit_colour_model(mask.roll((5, -4), (2, 3)) * 4 - 2, square, config)
    saliency_map = postprocessing.apply_colour_model(coefficients, 255 * photo)
    assert (saliency_map - true_mask).abs().sum() / true_mask.sum() < 0.01  # 0.14 before alignment


def test_empty_map_stays_empty(draw_square_on_grey):
    photo, mask = draw_square_on_grey(336)
    assert not postprocessing.sharpen_map(mask - 6, photo, postprocessing.LONG_RANGE).any()
