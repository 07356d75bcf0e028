"""Removal of the small regions of a map that the network's logits do not support."""

import cv2
import numpy as np

SOFT_EDGE_KERNEL = np.ones((7, 7), np.uint8)  # in pixels of `is_supported`


def remove_specks(saliency_map: np.ndarray, is_supported: np.ndarray, min_area: float) -> None:
    """Set specks in `saliency_map` (H, W) to 0 in place, and also values under 0.5 far from every remaining region.

    A speck is a connected region over 0.5 with fewer than `min_area` pixels that does not overlap `is_supported`, a
    boolean array (y, x) at any resolution. If no region remains, all values under 0.5 stay.
    """
    mask = saliency_map > 0.5
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    coarse_labels = _resize_nearest(labels, is_supported.shape)
    is_kept = statistics[:, cv2.CC_STAT_AREA] >= min_area
    is_kept[coarse_labels[is_supported]] = True
    is_kept[0] = False  # the background
    coarse_mask = is_kept[coarse_labels] | (not is_kept.any())
    is_retained = _resize_nearest(cv2.dilate(coarse_mask.view(np.uint8), SOFT_EDGE_KERNEL), mask.shape).view(bool)
    is_retained[mask] = is_kept[labels[mask].astype(int)]
    saliency_map *= is_retained


def _resize_nearest(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
