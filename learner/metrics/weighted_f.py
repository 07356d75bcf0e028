"""The weighted F-measure of Margolin, Zelnik-Manor and Tal, "How to Evaluate Foreground Maps?", CVPR 2014."""

from itertools import product

import cv2
import numpy as np

RADIUS = 3
GAUSSIAN = cv2.getGaussianKernel(2 * RADIUS + 1, sigma=5)
HALVING_DISTANCE = 5

# The kernel's corner is 4.2 pixels away, so each pixel under it has its nearest foreground pixel within 4 on each axis.
SEARCH_RADIUS = RADIUS + 1
SEARCH_RANGE = range(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
# Nearest first. Ties go left, then up, as in SciPy's distance transform, on which published scores depend.
OFFSETS = sorted(product(SEARCH_RANGE, repeat=2), key=lambda yx: (yx[0] ** 2 + yx[1] ** 2, yx[1], yx[0]))


class WeightedFMeasure:
    """Scores maps against one boolean `mask` (H, W). Most of the computation depends only on the mask and runs once."""

    def __init__(self, mask: np.ndarray) -> None:
        self.area = np.count_nonzero(mask)
        if not self.area:
            return
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        self.box = np.s_[max(top - RADIUS, 0) : top + height + RADIUS, max(left - RADIUS, 0) : left + width + RADIUS]
        self.cropped_mask = np.ascontiguousarray(mask[self.box]).view(np.uint8)
        self.band_indices, self.nearest_indices = _find_nearest_foreground(self.cropped_mask)
        distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        # The weight is 0 on the foreground, about 1 next to it, and tends to 2 with distance.
        self.false_positive_weights = (2 - np.exp(distances * np.float32(-np.log(2) / HALVING_DISTANCE))) * ~mask

    def score_map(self, saliency_map: np.ndarray) -> float:
        """Return the weighted F-measure of a float `saliency_map` (H, W) in [0, 1], or 0 if the mask is empty."""
        if not self.area:
            return 0.0
        saliency_map = saliency_map.astype(np.float32)
        errors = 1 - saliency_map[self.box]
        errors[self.band_indices] = errors[self.nearest_indices]
        # A false negative costs at most the Gaussian-weighted mean error of its neighbourhood.
        errors = np.minimum(errors, cv2.sepFilter2D(errors, -1, GAUSSIAN, GAUSSIAN, borderType=cv2.BORDER_CONSTANT))
        true_positives = self.area * (1 - cv2.mean(errors, self.cropped_mask)[0])
        false_positives = cv2.sumElems(saliency_map * self.false_positive_weights)[0]
        return 2 * true_positives / (true_positives + false_positives + self.area)


def _find_nearest_foreground(mask: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Return the indices of the background pixels within RADIUS of the foreground, and of their nearest foreground.

    Searching only this narrow band is faster than a feature transform of the whole image.
    """
    padded_mask = np.pad(mask, SEARCH_RADIUS).view(bool)
    dilated_mask = cv2.dilate(mask, np.ones((GAUSSIAN.size, GAUSSIAN.size), np.uint8))
    pending, row_stride = np.flatnonzero(np.pad(dilated_mask > mask, SEARCH_RADIUS)), padded_mask.shape[1]
    band, nearest = [], []
    for dy, dx in OFFSETS:
        candidates = pending + (dy * row_stride + dx)
        is_foreground = padded_mask.take(candidates)
        band.append(pending[is_foreground])
        nearest.append(candidates[is_foreground])
        pending = pending[~is_foreground]
    origin = SEARCH_RADIUS * row_stride + SEARCH_RADIUS  # the flat index of mask[0, 0] in padded_mask
    return [np.divmod(np.concatenate(flat_indices) - origin, row_stride) for flat_indices in (band, nearest)]
