"""Metrics of saliency maps against true masks, with the conventions of PySODMetrics.

An 8-bit map has 256 levels, so one histogram for the foreground and one for the background hold nearly all that the
metrics need. To add a metric, add an entry to MEASURES. docs/reference/scoring.md defines each of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from unsal.learner.metrics.confusion import LEVEL_COUNT, ConfusionCounts
from unsal.learner.metrics.s_measure import compute_s_measure, split_into_quadrants
from unsal.learner.metrics.weighted_f import WeightedFMeasure

MapScore = dict[str, Any]
"""One map's value or curve for each metric. Entry `t` of a curve counts the pixels of level >= `t` as positive."""


class MapScorer:
    """Scores maps against one boolean `true_mask` (H, W), computing once what depends only on the mask."""

    def __init__(self, true_mask: np.ndarray) -> None:
        self.true_mask = _validate_image(true_mask, "mask", np.bool_)
        self.quadrants = split_into_quadrants(self.true_mask)
        self.weighted_f = WeightedFMeasure(self.true_mask)

    def score_map(self, saliency_map: np.ndarray) -> MapScore:
        """Return each metric of MEASURES, and the curves `precision`, `recall` and `f_curve`.

        `saliency_map` is a non-empty 2-D uint8 array, else ValueError is raised. It is resized to the mask's shape.
        """
        saliency_map = _validate_image(saliency_map, "map", np.uint8)
        if saliency_map.shape != self.true_mask.shape:
            saliency_map = cv2.resize(saliency_map, self.true_mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
        pair = Comparison(saliency_map, self)
        curves = {"precision": pair.sweep.compute_precision(), "recall": pair.sweep.compute_recall()}
        return {name: metric.compute(pair) for name, metric in MEASURES.items()} | curves | {"f_curve": pair.f_curve}


class Comparison:
    """A float `saliency_map`, min-max normalised, and its boolean `true_mask`, with the counts that metrics share.

    `adaptive`, `at_half` and `sweep` are the ConfusionCounts at twice the mean saliency, at 0.5 and at all 256 levels.
    """

    def __init__(self, levels: np.ndarray, scorer: MapScorer) -> None:
        self.true_mask, self.scorer = scorer.true_mask, scorer
        self.quadrant_histograms = [_compute_histograms(levels[box], self.true_mask[box]) for box in scorer.quadrants]
        self.histograms = np.sum(self.quadrant_histograms, axis=0)
        self.level_values = values = _normalise_levels(self.histograms)
        # Means come from the pixels, not the histograms: their last bit decides ties, and must match PySODMetrics.
        self.saliency_map = cv2.LUT(levels, values)
        self.adaptive = self._count_pixels(np.searchsorted(values, min(2 * self.saliency_map.mean(), 1)))
        self.at_half = self._count_pixels(np.searchsorted(values, 0.5, side="right"))
        self.sweep = self._count_pixels(np.searchsorted((values * 255).astype(np.uint8), np.arange(LEVEL_COUNT)))
        self.f_curve, self.e_curve = self.sweep.compute_f_measure(), self.sweep.compute_e_measure()

    def compute_mae(self) -> float:
        background, foreground = self.histograms
        return (background @ self.level_values + foreground @ (1 - self.level_values)) / self.true_mask.size

    def compute_s_measure(self) -> float:
        means = (float(self.saliency_map[box].mean()) for box in self.scorer.quadrants)
        return compute_s_measure(self.level_values, self.quadrant_histograms, means)

    def _count_pixels(self, min_level: np.ndarray | np.integer) -> ConfusionCounts:
        return ConfusionCounts.from_histograms(self.histograms, min_level)


class Metric(NamedTuple):
    """An entry of MEASURES."""

    title: str
    compute: Callable[[Comparison], Any]  # returns a number or a curve, which is averaged over the maps
    reduce: Callable[[Any], Any] = float  # converts that average to one number
    best: Callable[..., Any] = max  # selects the best of several scores


MEASURES = {
    "mae": Metric("MAE", Comparison.compute_mae, best=min),
    "adaptive_f": Metric("Adaptive F", lambda pair: pair.adaptive.compute_f_measure()),
    "mean_f": Metric("Mean F", lambda pair: pair.f_curve, np.mean),
    "max_f": Metric("Max F", lambda pair: pair.f_curve, np.max),
    "weighted_f": Metric("Weighted F", lambda pair: pair.scorer.weighted_f.score_map(pair.saliency_map)),
    "s_measure": Metric("S", Comparison.compute_s_measure),
    "adaptive_e": Metric("Adaptive E", lambda pair: pair.adaptive.compute_e_measure()),
    "mean_e": Metric("Mean E", lambda pair: pair.e_curve, np.mean),
    "max_e": Metric("Max E", lambda pair: pair.e_curve, np.max),
    "iou": Metric("IoU", lambda pair: pair.at_half.compute_iou()),
}
METRIC_TITLES = {name: metric.title for name, metric in MEASURES.items()}


@dataclass(frozen=True)
class Scores:
    """The scores of a set of maps, with equal weight for every image. Curves are indexed by threshold."""

    image_count: int
    metrics: dict[str, float]
    precision: np.ndarray = field(repr=False, compare=False)
    recall: np.ndarray = field(repr=False, compare=False)
    f_curve: np.ndarray = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, float]:
        """Return the image count, under the key "images", and the metrics."""
        return {"images": self.image_count} | self.metrics


class MetricAccumulator:
    """Running sums of the scores of maps."""

    def __init__(self) -> None:
        self.image_count = 0
        self.sums: MapScore = {}

    def add_score(self, score: MapScore) -> None:
        self.image_count += 1
        self.sums = {name: self.sums.get(name, 0.0) + value for name, value in score.items()}

    def compute_scores(self) -> Scores:
        """Average the added scores. Raise ValueError if there are none."""
        if not self.image_count:
            raise ValueError("There are no scores to average: at least one map is needed.")
        means = {name: total / self.image_count for name, total in self.sums.items()}
        metrics = {name: float(metric.reduce(means[name])) for name, metric in MEASURES.items()}
        return Scores(self.image_count, metrics, means["precision"], means["recall"], means["f_curve"])


def _compute_histograms(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the grey-level histograms (2, 256) of the background (row 0) and the foreground (row 1)."""
    images = [mask.view(np.uint8), levels]
    return cv2.calcHist(images, [0, 1], None, [2, LEVEL_COUNT], [0, 2, 0, LEVEL_COUNT]).astype(float)


def _normalise_levels(histograms: np.ndarray) -> np.ndarray:
    """Return the saliency of each grey level after min-max normalisation. A constant map is only divided by 255."""
    values = np.arange(LEVEL_COUNT) / 255
    minimum, maximum = values[histograms.any(axis=0)][[0, -1]]
    return ((values - minimum) / (maximum - minimum)).clip(0, 1) if maximum > minimum else values


def _validate_image(image: np.ndarray, name: str, dtype: type[np.generic]) -> np.ndarray:
    """Return `image` as a contiguous array. Raise ValueError unless it is a non-empty 2-D array of `dtype`."""
    if image.dtype != dtype or image.ndim != 2 or not image.size:
        raise ValueError(f"A {name} must be a {np.dtype(dtype)} array (H, W), not {image.dtype} {image.shape}.")
    # Pillow's boolean arrays store True as 255, which OpenCV would read: the comparison converts it to 1.
    return np.ascontiguousarray(image.view(np.uint8) > 0 if dtype is np.bool_ else image)
