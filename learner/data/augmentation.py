"""Random views of labelled photos: flipped, zoomed, colour-jittered, or with the object on another background.

Every function works on a whole batch on its device. Random choices are masks, so none synchronises with the host.
"""

import torch
from torch import Tensor
from torch.nn import functional

from unsal.learner.devices import get_constant

BLANK_FRACTION = 0.02  # a solid colour, with no object
SOLID_FRACTION = 0.1  # a solid background; includes the blank views
PASTED_FRACTION = 0.2  # the background of another photo
ZOOM_RANGES = ((0.55, 1.35), (0.6, 2.2), (0.3, 0.8))  # for a plain view, a solid background and a pasted object
MAX_ASPECT_CHANGE = 1.2
CELL_COUNT = 12  # along the side of a photo, in the search for a background crop
MIN_CROP_CELLS, MAX_CROP_CELLS = 4, 9


def augment_batch(photo: Tensor, label: Tensor, size: int, *, paste: bool = True) -> tuple[Tensor, Tensor]:
    """Return one random `size` x `size` view of each photo (N, 3, y, x) and its label (N, 1, y, x)."""
    choice = torch.rand(len(photo), device=photo.device) if paste else photo.new_ones(len(photo))
    background, has_background = _crop_backgrounds(photo.roll(1, 0), label.roll(1, 0), size)
    is_solid = choice < SOLID_FRACTION
    is_pasted = ~is_solid & (choice < SOLID_FRACTION + PASTED_FRACTION) & has_background
    is_composite = _expand_to_images(is_solid | is_pasted)

    zoom_range = get_constant(ZOOM_RANGES, photo.device)[is_solid + 2 * is_pasted]
    views, is_inside = resample_boxes(torch.cat([photo, label], dim=1), *_sample_boxes(zoom_range), size)
    photo, label = views.split([3, 1], dim=1)
    label = label * (~is_composite | (is_inside & _expand_to_images(choice >= BLANK_FRACTION)))
    background = torch.where(_expand_to_images(is_solid), _sample_solid_colours(photo), background)
    return _jitter_colours(torch.where(is_composite, torch.lerp(background, photo, label), photo)), label


def flip_and_rotate(images: Tensor, *, rotate: bool) -> Tensor:
    """Flip each square image at random and, with `rotate`, rotate it by a random multiple of 90 degrees."""
    flips_x, flips_y, transposes = torch.rand(3, len(images), 1, 1, 1, device=images.device) < 0.5
    images = torch.where(flips_x, images.flip(-1), images)
    if rotate:
        images = torch.where(flips_y, images.flip(-2), images)
        images = torch.where(transposes, images.mT, images)
    return images


def resample_boxes(images: Tensor, centre: Tensor, extent: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Resample one box of each square image to `size` x `size`, with an antialiasing triangle filter.

    `centre` and `extent` are (N, 2), for y and x, in fractions of the side. A negative extent flips its axis. Parts of
    a box outside the image are reflected; the second result, bool (N, 1, size, size), is False there.
    """
    side = images.shape[-1]
    offsets = (torch.arange(size, device=images.device) + 0.5) / size - 0.5
    positions = centre[..., None] + extent[..., None] * offsets
    is_inside = (positions >= 0) & (positions <= 1)
    reflected = 1 - (positions.remainder(2) - 1).abs()
    distances = (reflected[..., None] * side - 0.5 - torch.arange(side, device=images.device)).abs()
    radius = (extent.abs() * side / size).clamp(min=1)[..., None, None]
    weights = functional.normalize((radius - distances).clamp(min=0), p=1, dim=-1)
    resampled = weights[:, :1] @ images @ weights[:, 1:].mT  # the filter is separable
    return resampled, is_inside[:, :1, :, None] & is_inside[:, 1:, None, :]


def _sample_boxes(zoom_range: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centres and extents of boxes that lie inside their image or contain it."""
    zoom_draw, aspect_draw, flip_draw, *shifts = torch.rand(5, len(zoom_range), device=zoom_range.device)
    zoom = zoom_range[:, 0] * (zoom_range[:, 1] / zoom_range[:, 0]) ** zoom_draw
    aspect = MAX_ASPECT_CHANGE ** (2 * aspect_draw - 1)
    extent = torch.stack([aspect / zoom, torch.where(flip_draw < 0.5, 1, -1) / (zoom * aspect)], dim=1)
    return 0.5 + (torch.stack(shifts, dim=1) - 0.5) * (1 - extent.abs()), extent


def _crop_backgrounds(photo: Tensor, label: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return a random one of the largest square crops without foreground, and whether each photo has any."""
    cell_size = photo.shape[-1] // CELL_COUNT
    is_occupied = functional.max_pool2d(label, cell_size)[..., :CELL_COUNT, :CELL_COUNT] >= 0.5
    # Entry (i, y, x) tells whether the crop of MIN_CROP_CELLS + i cells at (y, x) meets foreground or the border.
    occupied = functional.pad(is_occupied.float(), (0, MAX_CROP_CELLS, 0, MAX_CROP_CELLS), value=1)
    pooled = (functional.max_pool2d(occupied, cells, stride=1) for cells in range(MIN_CROP_CELLS, MAX_CROP_CELLS + 1))
    is_free = torch.cat([crops[..., :CELL_COUNT, :CELL_COUNT] for crops in pooled], dim=1) == 0
    rank = torch.arange(is_free.shape[1], device=photo.device)[:, None, None] + 1
    score, index = (is_free * (rank + torch.rand(is_free.shape, device=photo.device))).flatten(1).max(dim=1)
    cells = (MIN_CROP_CELLS + index // CELL_COUNT**2)[:, None].expand(-1, 2)
    corner = torch.stack([index // CELL_COUNT % CELL_COUNT, index % CELL_COUNT], dim=1)
    cell_extent = cell_size / photo.shape[-1]
    return resample_boxes(photo, (corner + cells / 2) * cell_extent, cells * cell_extent, size)[0], score > 0


def _sample_solid_colours(photo: Tensor) -> Tensor:
    """Return (N, 3, 1, 1): white, black, a random grey or a random colour, with equal probability."""
    choice, colour = torch.rand(2, len(photo), 3, 1, 1, device=photo.device)
    choice = choice[:, :1]
    return torch.where(choice < 0.5, (choice < 0.25).float(), torch.where(choice < 0.75, colour[:, :1], colour))


def _jitter_colours(photo: Tensor) -> Tensor:
    saturation, gain = torch.rand(2, len(photo), 1, 1, 1, device=photo.device) * 2 - 1
    grey = photo.mean(dim=1, keepdim=True)
    return (torch.lerp(grey, photo, (1 + 0.6 * saturation)) * (1 + 0.2 * gain)).clamp(0, 1)


def _expand_to_images(values: Tensor) -> Tensor:
    return values[:, None, None, None]
