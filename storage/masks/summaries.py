"""The few statistics of a true mask from which the encoding of its set is inferred."""

from dataclasses import dataclass

import cv2
import numpy as np

from unsal.storage.masks.pixels import WHITE, Colour, MaskPixels

MAX_LABEL_COUNT = 32  # a file with more distinct values is anti-aliased, blurred or compressed
MIN_REGION_FRACTION = 0.005  # of such a file's pixels: a smaller plateau is noise
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class GreySummary:
    values: np.ndarray  # distinct and ascending
    counts: np.ndarray
    region_values: np.ndarray  # those that fill an area, unlike the values of an anti-aliased edge
    is_lossy: bool
    is_rgb: bool
    palette: bytes
    white_touches_black: bool
    is_gradient: bool  # apart from white, neighbouring pixels differ by at most 1


@dataclass(frozen=True)
class ColourSummary:
    """Colours are uint8 of shape (N, 3)."""

    colours: np.ndarray  # the most frequent ones
    region_colours: np.ndarray
    border_colours: np.ndarray
    border_fractions: np.ndarray
    is_noisy: bool
    palette: bytes
    void_colour: Colour | None


def summarise_grey(pixels: MaskPixels) -> GreySummary:
    levels = pixels.get_levels()
    values, counts = _count_values(levels)
    file_format = pixels.is_lossy, pixels.values.ndim == 3, pixels.palette
    if len(values) <= 2 and values[0] == 0:
        return GreySummary(values, counts, values, *file_format, bool(values[-1] >= WHITE), is_gradient=False)
    lowest, highest = _compute_local_min_max(levels)
    regions = _find_region_values(levels, lowest == highest, pixels.is_lossy or len(values) > MAX_LABEL_COUNT)
    white_touches_black = bool(values[-1] >= WHITE and ((lowest == 0) & (levels == values[-1])).any())
    is_gradient = 4 < len(values) <= MAX_LABEL_COUNT and not ((highest - lowest > 1) & (highest < values[-1])).any()
    return GreySummary(values, counts, regions, *file_format, white_touches_black, is_gradient)


def summarise_colours(pixels: MaskPixels) -> ColourSummary:
    packed = cv2.cvtColor(pixels.get_colours(), cv2.COLOR_RGB2RGBA).view("<u4")[..., 0] & 0xFFFFFF
    values, counts = _count_values(packed)
    is_noisy = pixels.is_lossy or len(values) > MAX_LABEL_COUNT
    lowest, highest = _compute_local_min_max(packed)
    border, border_counts = _count_values(np.concatenate([packed[0], packed[-1], packed[:, 0], packed[:, -1]]))
    return ColourSummary(
        _unpack_colours(values[np.argsort(-counts)[:256]]),
        _unpack_colours(_find_region_values(packed, lowest == highest, is_noisy)),
        _unpack_colours(border),
        border_counts / border_counts.sum(),
        is_noisy,
        pixels.palette,
        pixels.void_colour,
    )


def _count_values(values: np.ndarray, where: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype != np.uint8:
        return np.unique(values if where is None else values[where], return_counts=True)
    counts = cv2.calcHist([values], [0], None if where is None else where.view(np.uint8), [256], [0, 256]).ravel()
    return np.flatnonzero(counts).astype(np.uint8), counts[counts > 0]


def _compute_local_min_max(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum of each pixel's neighbourhood."""
    image = values if values.dtype == np.uint8 else values.astype(np.float32)
    return cv2.erode(image, _NEIGHBOURHOOD), cv2.dilate(image, _NEIGHBOURHOOD)


def _find_region_values(image: np.ndarray, is_flat: np.ndarray, is_noisy: bool) -> np.ndarray:
    values, counts = _count_values(image, is_flat)
    return values[counts >= MIN_REGION_FRACTION * image.size] if is_noisy else values


def _unpack_colours(packed: np.ndarray) -> np.ndarray:
    return packed.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]
