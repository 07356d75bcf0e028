"""Alignment of a map's boundaries with its photo's edges, in operations that run on a GPU and export to ONNX."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from unsal.learner.data.batches import resize
from unsal.learner.devices import get_constant

WORKING_SIZE = 168  # the side of the square on which boundaries are aligned
COLOUR_SIGMA = 3.5  # in Lab units
CENTRE_WEIGHT = 0.3
PAIRWISE_WEIGHT = 6.0
GUIDED_FILTER_RADIUS = 2
GUIDED_FILTER_EPSILON = 1e-3
CONTRAST_GAIN = 6.0
MAX_RIDGE_WIDTH = 0.05  # as a fraction of the square's side
RIDGE_OFFSET = 1.0  # in logits; keeps the mean area of the masks

_RGB_TO_XYZ = ((0.4339, 0.3762, 0.1899), (0.2127, 0.7152, 0.0722), (0.0178, 0.1095, 0.8728))  # over D65 white
_XYZ_TO_LAB = ((0.0, 116.0, 0.0), (500.0, -500.0, 0.0), (0.0, 200.0, -200.0))


@dataclass(frozen=True)
class MeanFieldConfig:
    """Determines how far a boundary can move."""

    dilations: tuple[int, ...]  # in pixels; a cascade of dilated 3 x 3 filters approximates one wide filter
    iteration_count: int
    unary_weight: float  # of the input logits, against the neighbours' messages


LONG_RANGE = MeanFieldConfig(dilations=(16, 8, 4, 2, 1), iteration_count=3, unary_weight=0.4)
SHORT_RANGE = MeanFieldConfig(dilations=(8, 4, 2, 1), iteration_count=2, unary_weight=0.7)


def sharpen_map(logits: Tensor, square: Tensor, config: MeanFieldConfig) -> Tensor:
    """Return a map (N, 1, y, x) in [0, 1] whose boundaries follow the edges of `square` (N, 3, y, x), in [0, 1]."""
    return apply_colour_model(fit_colour_model(logits, square, config), 255 * square)


def fit_colour_model(logits: Tensor, square: Tensor, config: MeanFieldConfig, size: int = WORKING_SIZE) -> Tensor:
    """Return the coefficients (N, 4, size, size) of a locally linear function from RGB to the map.

    `logits` is (N, 1, y, x) at any resolution, and `square` the photos on the grid, in [0, 1].
    """
    guide = resize(square, size)
    return fit_guided_filter(run_mean_field(resize(logits, size), guide, config).sigmoid(), guide)


def apply_colour_model(coefficients: Tensor, photo: Tensor) -> Tensor:
    """Return the map (N, 1, H, W) in [0, 1] for `photo` (N, 3, H, W) in [0, 255], from `fit_colour_model`'s result."""
    upsampled = resize(coefficients[:, 3:], photo.shape[-2:])
    for channel in range(3):  # one at a time, to save memory on large photos
        upsampled += resize(coefficients[:, channel, None], photo.shape[-2:]).mul_(photo[:, channel, None])
    return upsampled.sub_(0.5).mul_(CONTRAST_GAIN).add_(0.5).clamp_(0, 1)


def enhance_ridges(logits: Tensor) -> Tensor:
    """Double the height of narrow ridges in `logits` (N, 1, y, x), by adding their white top-hat transform.

    A thin part, such as a leg, shares its patches with the background, so its ridge often stays below 0.
    """
    radius = round(MAX_RIDGE_WIDTH * logits.shape[-1] / 2)
    opened = _apply_max_filter(-_apply_max_filter(-logits, radius), radius)
    return 2 * logits - opened - RIDGE_OFFSET


def convert_rgb_to_lab(photo: Tensor) -> Tensor:
    """Convert sRGB in [0, 1] to CIELAB, without the constant offset of L."""
    linear = torch.where(photo > 0.04045, ((photo + 0.055) / 1.055) ** 2.4, photo / 12.92)
    xyz = _transform_colours(linear, _RGB_TO_XYZ)
    return _transform_colours(torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116), _XYZ_TO_LAB)


def run_mean_field(logits: Tensor, photo: Tensor, config: MeanFieldConfig) -> Tensor:
    """Return `logits` after mean-field inference, with pairwise terms between nearby pixels of similar colour."""
    colours = convert_rgb_to_lab(photo) / (COLOUR_SIGMA * 2**0.5)
    filters = [(dilation, compute_affinity(colours, dilation)) for dilation in config.dilations]
    normalisers = [sum(weights) + CENTRE_WEIGHT for _, weights in filters]
    updated = logits
    for _ in range(config.iteration_count):
        message = updated.sigmoid()
        for (dilation, weights), normaliser in zip(filters, normalisers, strict=True):
            weighted_sum = message * CENTRE_WEIGHT
            for weight, neighbour in zip(weights, shift_to_neighbours(message, dilation), strict=True):
                weighted_sum = torch.addcmul(weighted_sum, weight, neighbour)
            message = weighted_sum / normaliser
        updated = config.unary_weight * logits + PAIRWISE_WEIGHT * (2 * message - 1)
    return updated


def compute_affinity(colours: Tensor, dilation: int) -> list[Tensor]:
    """Return the Gaussian colour affinity of each pixel to each of its eight neighbours at distance `dilation`."""
    neighbours = shift_to_neighbours(colours, dilation)
    distances = ((neighbour - colours).square().sum(dim=1, keepdim=True) for neighbour in neighbours)
    return [(-distance.clamp(max=20)).exp() for distance in distances]  # the clamp avoids slow denormal numbers


def shift_to_neighbours(images: Tensor, distance: int) -> list[Tensor]:
    """Return `images` shifted by `distance` pixels in each of eight directions, with replicated borders."""
    height, width = images.shape[-2:]
    padded = functional.pad(images, (distance,) * 4, mode="replicate")
    offsets = [(y, x) for y in (0, distance, 2 * distance) for x in (0, distance, 2 * distance)]
    return [padded[..., y : y + height, x : x + width] for y, x in offsets if (y, x) != (distance, distance)]


def fit_guided_filter(saliency_map: Tensor, guide: Tensor) -> Tensor:
    """Return the slopes for RGB in [0, 255] and the intercept of the fast guided filter (He and Sun, 2015)."""
    mean_colour, mean_value = _apply_box_filter(guide), _apply_box_filter(saliency_map)
    covariance = _apply_box_filter(guide * saliency_map) - mean_colour * mean_value
    ridge = GUIDED_FILTER_EPSILON * torch.eye(3, device=guide.device)[..., None, None]
    first, second, third = (
        _apply_box_filter(guide * guide[:, row, None]) - mean_colour * mean_colour[:, row, None] + ridge[row]
        for row in range(3)
    )
    adjugate = (_cross(second, third), _cross(third, first), _cross(first, second))
    slope = torch.cat([_dot(row, covariance) for row in adjugate], dim=1) / _dot(first, adjugate[0])
    return _apply_box_filter(torch.cat([slope / 255, mean_value - _dot(slope, mean_colour)], dim=1))


def _apply_box_filter(images: Tensor) -> Tensor:
    padded = functional.pad(images, (GUIDED_FILTER_RADIUS,) * 4, mode="replicate")
    width = 2 * GUIDED_FILTER_RADIUS + 1
    rows = reduce(torch.add, (padded[..., start : start + images.shape[-2], :] for start in range(width)))
    return reduce(torch.add, (rows[..., start : start + images.shape[-1]] for start in range(width))) / width**2


def _apply_max_filter(images: Tensor, radius: int) -> Tensor:
    rows = functional.max_pool2d(images, (2 * radius + 1, 1), stride=1, padding=(radius, 0))
    return functional.max_pool2d(rows, (1, 2 * radius + 1), stride=1, padding=(0, radius))


def _transform_colours(images: Tensor, matrix: tuple[tuple[float, ...], ...]) -> Tensor:
    return (get_constant(matrix, images.device) @ images.flatten(2)).view_as(images)


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first.roll(-1, 1) * second.roll(1, 1) - first.roll(1, 1) * second.roll(-1, 1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=1, keepdim=True)
