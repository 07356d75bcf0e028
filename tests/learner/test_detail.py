"""Prediction at each quality, with networks whose logits are a known function of the photo's colours."""

from itertools import combinations
from typing import get_args

import cv2
import numpy as np
import pytest
import torch

from unsal.learner.crops import find_object_boxes
from unsal.learner.data.batches import average_pool, resize
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.networks.dino import TunedNetwork
from unsal.learner.postprocessing import RIDGE_OFFSET, enhance_ridges
from unsal.learner.quality import Quality
from unsal.learner.specks import remove_specks

GREY, RED, PALE_RED = (128, 128, 128), (228, 28, 28), (200, 56, 56)
SIZE = 96


class RednessNetwork(TunedNetwork):
    """Its logits are 10 on RED and -10 on GREY, averaged over cells of 2 x 2 input pixels."""

    def __init__(self, *, sees_crops=True):
        super().__init__(NetworkConfig("tuned", "test_vit", SIZE))
        self.input_sizes, self.sees_crops = [], sees_crops

    def decode_tokens(self, tokens, photo):
        is_blind = bool(self.input_sizes) and not self.sees_crops
        self.input_sizes.append(photo.shape[-1])
        redness = (photo[:, :1] - photo[:, 1:2]) * 255 / 200 * (not is_blind)
        return resize(average_pool(20 * redness - 10, photo.shape[-1] // 2), photo.shape[-1])


def draw_photo(side, *rectangles):
    """Return a grey square photo with `rectangles`, each a colour and (left, top, right, bottom) in thousandths."""
    photo = np.full((side, side, 3), GREY, np.uint8)
    for colour, corners in rectangles:
        left, top, right, bottom = (corner * side // 1000 for corner in corners)
        photo[top:bottom, left:right] = colour
    return photo


BODY = (RED, (400, 400, 520, 480))


@pytest.mark.parametrize(
    ("side", "rectangles", "quality", "expected"),
    [
        (1000, [BODY], "fast", [SIZE]),
        (400, [BODY], "balanced", [SIZE]),
        (1000, [(RED, (200, 200, 800, 800))], "balanced", [SIZE]),
        (1000, [BODY], "balanced", [SIZE, SIZE]),
        (400, [BODY, (RED, (800, 800, 900, 900))], "best", [SIZE, 144, 144]),
        (400, [BODY, (PALE_RED, (800, 800, 900, 900))], "best", [SIZE, 144]),
        (400, [], "best", [SIZE]),
    ],
)
@pytest.mark.integration
def test_network_runs_again_only_where_it_pays(side, rectangles, quality, expected):
    network = RednessNetwork()
    Model(network, SIZE).predict(draw_photo(side, *rectangles), quality)
    assert network.input_sizes == expected


@pytest.mark.integration
def test_crop_recovers_a_thin_part_and_keeps_a_small_second_object():
    photo = draw_photo(1000, BODY, (RED, (410, 480, 414, 525)), (RED, (850, 100, 890, 140)))
    predictions = {quality: Model(RednessNetwork(), SIZE).predict(photo, quality) for quality in get_args(Quality)}
    assert predictions["fast"].map[500:520, 410:414].mean() < 0.1
    for quality in ("balanced", "best"):
        saliency_map = predictions[quality].map
        assert saliency_map[500:520, 410:414].mean() > 0.9 and saliency_map[105:135, 855:885].min() > 0.9
        assert not saliency_map[photo[..., 0] == GREY[0]].round().any()
        assert predictions[quality].confidence == predictions["fast"].confidence


def test_crop_in_which_the_network_finds_nothing_keeps_the_first_pass():
    photo = draw_photo(400, BODY)
    balanced, best = (
        Model(RednessNetwork(sees_crops=False), SIZE).predict(photo, quality).map for quality in ("balanced", "best")
    )
    assert balanced.max() == 1
    np.testing.assert_array_equal(best, balanced)


@pytest.mark.parametrize("size", [(1, 1), (1, 90), (201, 2)])
def test_best_quality_accepts_any_photo_size_and_negative_strides(size):
    photo = np.full((*size, 3), RED, np.uint8)
    photo[1::50, :], photo[:, 2::50] = GREY, GREY
    saliency_map = Model(RednessNetwork(), SIZE).predict(np.flip(np.flip(photo, 2).copy(), 2), "best").map
    assert saliency_map.shape == size and 0 <= saliency_map.min() <= saliency_map.max() <= 1


def test_quality_does_not_affect_deeplab():
    network = build_network(NetworkConfig("deeplab", "test_resnet", 32))
    torch.nn.init.normal_(network.pyramid[0].weight, std=0.1, generator=torch.Generator().manual_seed(0))
    fast, best = (Model(network, 32).predict(draw_photo(64, BODY), quality).map for quality in ("fast", "best"))
    assert np.ptp(fast)
    np.testing.assert_array_equal(best, fast)


def test_remove_specks_keeps_supported_regions_large_regions_and_soft_edges():
    expected, is_supported = np.zeros((100, 100), np.float32), np.zeros((50, 50), bool)
    expected[8:32, 8:32], expected[10:30, 10:30], expected[80:84, 80:84], is_supported[41, 41] = 0.3, 1, 1, True
    saliency_map = expected.copy()
    saliency_map[33, 20], saliency_map[60:64, 10:14], saliency_map[10:20, 70:80] = 1, 1, 0.4
    remove_specks(saliency_map, is_supported, min_area=100)
    np.testing.assert_array_equal(saliency_map, expected)


def test_remove_specks_keeps_a_faint_map_without_regions():
    saliency_map = np.full((20, 20), 0.25, np.float32)
    saliency_map[5, 5] = 1
    remove_specks(saliency_map, np.zeros((10, 10), bool), min_area=4)
    assert saliency_map[5, 5] == 0 and np.count_nonzero(saliency_map == 0.25) == 399


def test_enhance_ridges_raises_only_narrow_ridges():
    logits = torch.full((1, 1, 168, 168), -10.0)
    logits[..., 20:80, 20:80], logits[..., 100:104] = 10, -3
    expected = logits - RIDGE_OFFSET
    expected[..., 100:104] += 7
    torch.testing.assert_close(enhance_ridges(logits), expected)


@pytest.mark.parametrize("seed", range(20))
def test_object_boxes_are_disjoint_and_cover_the_mask(seed):
    rng = np.random.default_rng(seed)
    mask = cv2.dilate((rng.random(rng.integers(20, 120, 2)) < 0.002).view(np.uint8), np.ones((5, 9))).view(bool)
    boxes = find_object_boxes(mask)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert sum(mask[box.slices].sum() for box in boxes) == mask.sum()
    assert all(mask[box.slices].size == box.area for box in boxes)
