"""The metrics that derive from the confusion counts of a thresholded saliency map."""

from typing import NamedTuple

import numpy as np

from unsal.learner.metrics.s_measure import EPSILON

LEVEL_COUNT = 256
BETA_SQUARED = 0.3


class ConfusionCounts(NamedTuple):
    """Pixel counts of a thresholded map against its true mask, for one threshold or an array of thresholds."""

    true_positives: np.ndarray
    false_positives: np.ndarray
    foreground_area: float
    background_area: float

    @classmethod
    def from_histograms(cls, histograms: np.ndarray, min_level: np.ndarray | np.integer) -> "ConfusionCounts":
        """Count grey levels >= `min_level` as positive. `histograms` (2, 256) is background, then foreground."""
        at_or_above = np.zeros((2, LEVEL_COUNT + 1))
        at_or_above[:, :LEVEL_COUNT] = histograms[:, ::-1].cumsum(axis=1)[:, ::-1]
        background, foreground = at_or_above
        return cls(foreground[min_level], background[min_level], foreground[0], background[0])

    def compute_precision(self) -> np.ndarray:
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1)

    def compute_recall(self) -> np.ndarray:
        return self.true_positives / max(self.foreground_area, 1)

    def compute_f_measure(self) -> np.ndarray:
        positives = self.true_positives + self.false_positives
        return (1 + BETA_SQUARED) * self.true_positives / np.maximum(BETA_SQUARED * self.foreground_area + positives, 1)

    def compute_iou(self) -> np.ndarray:
        return self.true_positives / np.maximum(self.foreground_area + self.false_positives, 1)

    def compute_e_measure(self) -> np.ndarray:
        """Return the E-measure of Fan et al., "Enhanced-alignment Measure for Binary Foreground Map Evaluation".

        As in the reference code (IJCAI 2018) and published scores, the divisor is the pixel count minus 1.
        """
        pixel_count = self.foreground_area + self.background_area
        true_negatives = self.background_area - self.false_positives
        if not (self.foreground_area and self.background_area):
            return (self.true_positives + true_negatives) / max(pixel_count - 1, 1)
        map_mean = (self.true_positives + self.false_positives) / pixel_count
        mask_mean = self.foreground_area / pixel_count
        return (
            self.true_positives * _compute_alignment(1 - map_mean, 1 - mask_mean)
            + self.false_positives * _compute_alignment(1 - map_mean, -mask_mean)
            + (self.foreground_area - self.true_positives) * _compute_alignment(-map_mean, 1 - mask_mean)
            + true_negatives * _compute_alignment(-map_mean, -mask_mean)
        ) / (pixel_count - 1)


def _compute_alignment(centred_map: np.ndarray, centred_mask: float) -> np.ndarray:
    return (1 + 2 * centred_map * centred_mask / (centred_map**2 + centred_mask**2 + EPSILON)) ** 2 / 4
