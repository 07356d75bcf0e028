"""The S-measure of Fan et al., "Structure-measure: A New Way to Evaluate Foreground Maps", ICCV 2017.

It is computed from histograms: `histograms[0, level]` background pixels and `histograms[1, level]` foreground pixels
have the grey level whose saliency is `level_values[level]`.
"""

from collections.abc import Iterable

import cv2
import numpy as np

EPSILON = np.spacing(1.0)


def split_into_quadrants(mask: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the row and column slices of the non-empty quadrants around the centroid of a boolean `mask` (H, W)."""
    by_row, by_column = (cv2.reduce(mask.view(np.uint8), axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for axis in (1, 0))
    return [(rows, columns) for rows in _split_axis(by_row.ravel()) for columns in _split_axis(by_column.ravel())]


def compute_s_measure(level_values: np.ndarray, quadrant_histograms: list[np.ndarray], means: Iterable[float]) -> float:
    """Return the S-measure, in [0, 1], from the histograms (2, 256) and the mean saliency of each quadrant."""
    background, foreground = np.sum(quadrant_histograms, axis=0)
    pixel_count = background.sum() + foreground.sum()
    if not (background.any() and foreground.any()):
        return (background @ (1 - level_values) + foreground @ level_values) / pixel_count
    object_score = _score_object(level_values, foreground) + _score_object(1 - level_values, background)
    region_score = sum(_score_region(level_values, *pair) for pair in zip(quadrant_histograms, means, strict=True))
    return max(0.0, (object_score + region_score) / (2 * pixel_count))


def _split_axis(areas: np.ndarray) -> list[slice]:
    """Return the non-empty slices on either side of the centroid of `areas`."""
    split_index = round(np.arange(areas.size) @ areas / max(areas.sum(), 1)) + 1
    return [slice(split_index), slice(split_index, None)] if split_index < areas.size else [slice(None)]


def _score_object(level_values: np.ndarray, histogram: np.ndarray) -> float:
    """Return the object-aware similarity, which rewards a high mean and a low variance, times the pixel count."""
    pixel_count = histogram.sum()
    mean = histogram @ level_values / pixel_count
    standard_deviation = np.sqrt(histogram @ (level_values - mean) ** 2 / max(pixel_count - 1, 1))
    return pixel_count * 2 * mean / (mean**2 + 1 + standard_deviation)


def _score_region(level_values: np.ndarray, histograms: np.ndarray, map_mean: float) -> float:
    """Return the structural similarity of map and mask in one quadrant, times the pixel count."""
    pixel_count = histograms.sum()
    mask_mean, degrees_of_freedom = histograms[1].sum() / pixel_count, max(pixel_count - 1, 1)
    centred_values = level_values - map_mean
    sum_of_squares = histograms.sum(axis=0) @ centred_values**2 + pixel_count * mask_mean * (1 - mask_mean)
    covariance = np.array([-mask_mean, 1 - mask_mean]) @ histograms @ centred_values / degrees_of_freedom
    denominator = (map_mean**2 + mask_mean**2) * (sum_of_squares / degrees_of_freedom)
    return pixel_count * (4 * map_mean * mask_mean * covariance / (denominator + EPSILON) if denominator else 1.0)
