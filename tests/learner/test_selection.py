import numpy as np
import pytest

from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.selection import Click, RegionSelector, encode_tokens

LEFT, RIGHT = np.s_[80:160, 40:120], np.s_[80:160, 120:200]  # two squares that touch


def draw_mask(*regions):
    mask = np.zeros((240, 240), np.float32)
    for region in regions:
        mask[region] = 1
    return mask


def create_selector(*, with_tokens):
    """Return a selector in which the squares differ from each other only in their tokens, or only in their colours."""
    layers = np.stack([draw_mask(LEFT), draw_mask(RIGHT), 1 - draw_mask(LEFT, RIGHT)])
    colours = [(200, 0, 0), (200, 0, 0) if with_tokens else (0, 0, 200), (128, 128, 128)]
    photo = np.einsum("lyx,lc->yxc", layers, colours).astype(np.uint8)
    return RegionSelector(photo, layers[:, ::10, ::10] + 0.2 if with_tokens else None)


@pytest.mark.parametrize("with_tokens", [True, False])
@pytest.mark.parametrize("adds", [True, False])
def test_a_click_changes_its_object_and_not_the_neighbour(with_tokens, adds):
    before, expected = (draw_mask(LEFT), draw_mask(LEFT, RIGHT))[:: 1 if adds else -1]
    opacity = create_selector(with_tokens=with_tokens).select_region(before, Click(2 / 3, 0.5, adds))
    assert np.abs(before + opacity * (adds - before) - expected).sum() < 0.1 * draw_mask(RIGHT).sum()


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("click", [Click(0, 0, True), Click(1, 1, False), Click(0.5, 0.5, True)])
@pytest.mark.parametrize("shape", [(1, 1), (7, 300)])
def test_opacity_has_the_shape_and_range_for_any_click_on_a_flat_photo(level, click, shape):
    opacity = RegionSelector(np.zeros((*shape, 3), np.uint8), None).select_region(np.full(shape, level), click)
    assert opacity.shape == shape and opacity.min() >= 0 and opacity.max() <= 1


def test_tokens_come_from_a_vision_transformer_only(model_path):
    photo = np.zeros((20, 30, 3), np.uint8)
    probe = Model(build_network(NetworkConfig("probe", "vit_small_patch14_dinov2.lvd142m", 42)), 56)
    assert encode_tokens(probe, photo).shape == (384, 3, 3)
    assert encode_tokens(Model.load(model_path), photo) is None
