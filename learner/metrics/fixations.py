"""Eye-fixation metrics, as the MIT saliency benchmark defines them, but without random sampling.

Bylinskii et al., "What do different evaluation metrics tell us about saliency models?", TPAMI 2019.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

METRIC_TITLES = {
    "auc_judd": "AUC-Judd",
    "shuffled_auc": "Shuffled AUC",
    "cc": "CC",
    "nss": "NSS",
    "information_gain": "Information gain",
}
BLUR_SIGMA = 24 / math.hypot(800, 600)  # OSIE's Gaussian, as a fraction of the photo's diagonal
EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Fixations:
    """The fixated pixels of one photo."""

    coordinates: np.ndarray  # (n, 2) rows and columns, without duplicates
    shape: tuple[int, int]  # the photo's height and width

    @property
    def relative_positions(self) -> np.ndarray:
        """The coordinates scaled to [0, 1] on both axes, comparable between photos of different sizes."""
        return (self.coordinates + 0.5) / self.shape

    def compute_density(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the blurred fixations as a map of `shape` with maximum 1. The blur is isotropic in the photo."""
        sigmas = BLUR_SIGMA * math.hypot(*self.shape) / np.array(self.shape)
        return _sum_gaussians(self.relative_positions, sigmas, shape)


@dataclass(frozen=True, eq=False)
class CentrePrior:
    """A Gaussian at the centre of the photo: the fixation density independent of the photo's content."""

    sigmas: np.ndarray  # fractions of the height and the width

    @classmethod
    def from_fixations(cls, fixation_sets: Sequence[Fixations]) -> "CentrePrior":
        """Fit the sigmas by maximum likelihood, for a Gaussian truncated at the photo's borders."""
        positions = np.concatenate([fixations.relative_positions for fixations in fixation_sets])
        variances, sigmas = np.mean((positions - 0.5) ** 2, axis=0), np.geomspace(0.02, 5, 1000)[:, None]
        masses = np.vectorize(math.erf)(0.5 / (sigmas * math.sqrt(2)))  # scipy.special is slow to import
        negative_log_likelihood = variances / (2 * sigmas**2) + np.log(sigmas * masses)
        return cls(sigmas[negative_log_likelihood.argmin(axis=0), 0])

    def compute_density(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the Gaussian as a map of `shape` with maximum 1."""
        return _sum_gaussians(np.array([[0.5, 0.5]]), self.sigmas, shape)


def compute_fixation_scores(
    saliency_map: np.ndarray, fixations: Fixations, negative_positions: np.ndarray, centre_prior: CentrePrior
) -> dict[str, float]:
    """Return each metric of METRIC_TITLES for a `saliency_map` of shape `fixations.shape`.

    `negative_positions` (m, 2) are the `relative_positions` of other photos. If m is 0, shuffled AUC is omitted.
    """
    saliency_map, shape, indices = saliency_map.astype(np.float64), fixations.shape, tuple(fixations.coordinates.T)
    positives, z_scores = saliency_map[indices], _standardise_map(saliency_map)
    scores = {"auc_judd": _compute_auc_judd(positives, np.delete(saliency_map, np.ravel_multi_index(indices, shape)))}
    if len(negative_positions):
        lower_counts, tie_counts = _rank_values(positives, saliency_map[*(negative_positions * shape).astype(int).T])
        scores["shuffled_auc"] = float(np.mean(lower_counts + tie_counts / 2) / len(negative_positions))
    prior_log_likelihood = _compute_log_likelihood(centre_prior.compute_density(shape), indices)
    return scores | {
        "cc": float(np.vdot(z_scores, _standardise_map(fixations.compute_density(shape))) / max(1, z_scores.size - 1)),
        "nss": float(z_scores[indices].mean()),
        "information_gain": _compute_log_likelihood(saliency_map, indices) - prior_log_likelihood,
    }


def _sum_gaussians(centres: np.ndarray, sigmas: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the sum of Gaussians at `centres` (n, 2), scaled to maximum 1. Separability makes it a matrix product."""
    row_weights, column_weights = (
        np.exp(-0.5 * (((np.arange(length) + 0.5) / length - means[:, None]) / sigma) ** 2)
        for length, means, sigma in zip(shape, centres.T, sigmas, strict=True)
    )
    density = row_weights.T @ column_weights
    return density / density.max()


def _compute_auc_judd(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the area under the ROC curve that has one threshold at each of `positives`.

    The benchmark breaks ties with random jitter. Spacing tied positives evenly gives the mean of its results.
    """
    positives = np.sort(positives)
    lower_counts, tie_counts = _rank_values(positives, negatives)
    tie_starts, tie_sizes = _rank_values(positives, positives)
    true_negatives = lower_counts + tie_counts * (np.arange(len(positives)) - tie_starts + 1) / (tie_sizes + 1)
    false_positive_rates = 1 - true_negatives[::-1] / max(1, len(negatives))
    true_positive_rates = np.arange(len(positives) + 1) / len(positives)
    return float(np.trapezoid([*true_positive_rates, 1], [0, *false_positive_rates, 1]))


def _rank_values(values: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `values`, the counts of lower and of equal entries in `reference`."""
    reference = np.sort(reference)
    lower_counts = np.searchsorted(reference, values)
    return lower_counts, np.searchsorted(reference, values, side="right") - lower_counts


def _standardise_map(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std(ddof=1) if np.ptp(values) else np.zeros_like(values)


def _compute_log_likelihood(density: np.ndarray, indices: tuple[np.ndarray, ...]) -> float:
    """Return the mean log2 probability at `indices`. As in the benchmark, the minimum of `density` counts as zero."""
    weights = density - density.min() if np.ptp(density) else np.ones_like(density)
    return float(np.log2(EPSILON + weights[indices] / weights.sum()).mean())
