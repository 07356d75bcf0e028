import numpy as np
import pytest
import torch

from unsal.learner.methods.refinement import compute_dice_loss, compute_trust, grow_foreground, propagate_labels
from unsal.learner.rounds import select_trusted


def test_labels_propagate_to_similar_tokens():
    tokens = torch.tensor([[1.0, 1, 1, 0], [0, 0, 0, 1]]).view(1, 2, 2, 2)
    propagated = propagate_labels(torch.tensor([1.0, 1, 0, 0]).view(1, 1, 2, 2), tokens).flatten()
    assert propagated.tolist() == pytest.approx([2 / 3, 2 / 3, 2 / 3, 0], abs=0.02)


def test_grow_foreground_completes_an_object_but_not_the_background(draw_square_on_grey):
    object_mask = draw_square_on_grey(8)[1]
    tokens = torch.cat([object_mask, 1 - object_mask], dim=1)
    partial_mask = object_mask * (torch.arange(8) < 4)
    assert torch.equal(grow_foreground(partial_mask, tokens) > 0.5, object_mask > 0)
    assert torch.equal(grow_foreground(1 - object_mask, tokens), 1 - object_mask)


def test_dice_loss_is_zero_for_equal_masks_including_empty_ones(draw_square_on_grey):
    _, mask = draw_square_on_grey(16)
    assert compute_dice_loss(mask, mask) == compute_dice_loss(0 * mask, 0 * mask) == 0
    assert compute_dice_loss(1 - mask, mask) > 0.99


def test_photos_with_the_highest_variance_per_area_are_excluded():
    variance, area = torch.linspace(0, 0.1, 20).view(-1, 1, 1, 1), torch.full((20, 1, 1, 1), 0.3)
    area[1] = 0.001
    assert select_trusted(compute_trust(variance, area).numpy(), 0.6).tolist() == [0, *range(2, 13)]
    assert len(select_trusted(np.ones(6), 0.6)) == 6
