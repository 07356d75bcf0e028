import pytest
import torch

from unsal.learner.data import augmentation
from unsal.learner.data.augmentation import augment_batch, flip_and_rotate, resample_boxes
from unsal.learner.data.batches import resize


@pytest.mark.parametrize(("rotate", "expected_count"), [(True, 8), (False, 2)])
def test_flip_and_rotate_produces_every_orientation(rotate, expected_count):
    torch.manual_seed(0)
    images = torch.arange(4).view(1, 1, 2, 2).expand(200, 1, 2, 2)
    assert len(flip_and_rotate(images, rotate=rotate).unique(dim=0)) == expected_count


@pytest.mark.parametrize("seed", range(3))
def test_augmentation_keeps_labels_aligned_with_photos(draw_square_on_grey, seed):
    torch.manual_seed(seed)
    photo, mask = draw_square_on_grey(96)
    views, labels = augment_batch(photo.expand(40, -1, -1, -1), mask.expand(40, -1, -1, -1), 56)
    redness = views[:, :1] - views[:, 1:2]
    assert views.shape == (40, 3, 56, 56) and 0 <= views.min() <= views.max() <= 1
    assert redness[labels > 0.99].min() > 0.2 and redness[labels < 0.01].abs().median() < 0.01


@pytest.mark.parametrize("size", [10, 24, 40])
def test_the_whole_box_is_an_antialiased_resize_and_a_negative_extent_flips(size):
    images = torch.rand(2, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    views, is_inside = resample_boxes(images, torch.full((2, 2), 0.5), torch.tensor([[1.0, 1], [1, -1]]), size)
    torch.testing.assert_close(views, torch.stack([resize(images, size)[0], resize(images, size)[1].flip(-1)]))
    assert is_inside.all()


def test_a_box_beyond_the_image_is_reflected_and_flagged():
    images = torch.arange(4.0).expand(1, 1, 4, 4)
    views, is_inside = resample_boxes(images, torch.full((1, 2), 0.5), torch.full((1, 2), 2.0), 8)
    assert views[0, 0, 4].tolist() == [1, 0, 0, 1, 2, 3, 3, 2]
    assert is_inside[0, 0, 4].tolist() == [False] * 2 + [True] * 4 + [False] * 2


def test_views_keep_labels_on_their_objects_and_have_the_stated_kinds(monkeypatch):
    monkeypatch.setattr(augmentation, "_jitter_colours", lambda photo: photo)
    torch.manual_seed(0)
    label = torch.zeros(2000, 1, 24, 24)
    label[..., 10:18, 12:20] = 1
    # Objects are pure red. Backgrounds alternate between pure green and pure blue.
    photo = torch.cat([label, 1 - label, 1 - label], dim=1)
    photo[::2, 2], photo[1::2, 1] = 0, 0
    views, labels = augment_batch(photo, label, 16)

    assert (views[:, :1][labels > 0.999] > 0.99).all()
    background = (views * (labels == 0)).sum((2, 3)) / (labels == 0).sum((2, 3))
    is_even = torch.arange(2000) % 2 == 0
    is_plain = torch.where(is_even, background[:, 1], background[:, 2]) > 0.999
    is_pasted = torch.where(is_even, background[:, 2], background[:, 1]) > 0.95
    has_no_red = background[:, 0] < 0.05
    assert (is_plain & has_no_red).float().mean() == pytest.approx(0.7, abs=0.03)
    assert (is_pasted & has_no_red).float().mean() == pytest.approx(0.2, abs=0.03)
    assert (labels.amax((1, 2, 3)) == 0).float().mean() == pytest.approx(0.02, abs=0.01)
