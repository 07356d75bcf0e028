"""DSR: Li, Lu, Zhang, Ruan and Yang, "Saliency Detection via Dense and Sparse Reconstruction", ICCV 2013.

A region is salient if its reconstruction from the border regions (the templates) has a high error.
"""

import cv2
import numpy as np

from unsal.handcrafted.primitives.lasso import compute_lasso_errors
from unsal.handcrafted.primitives.numerics import normalise_min_max
from unsal.handcrafted.primitives.propagation import compute_affinity, propagate_errors
from unsal.handcrafted.primitives.regions import Regions
from unsal.handcrafted.primitives.slic import compute_cropped_grid, compute_superpixels
from unsal.handcrafted.scene import Scene, resize_image

# (superpixel count, compactness)
SCALES = ((50, 10), (100, 10), (150, 20), (200, 20), (250, 25), (300, 25), (350, 30), (400, 30))
L1_PENALTY = 0.01
BIN_COUNT = 60


def compute_saliency(scene: Scene) -> np.ndarray:
    """Return the DSR map, float32 (H / 2, W / 2) in [0, 1]."""
    lab = cv2.cvtColor(scene.rgb, cv2.COLOR_LRGB2Lab)  # treats the pixels as linear RGB
    lab_min, lab_max = np.transpose([cv2.minMaxLoc(channel)[:2] for channel in cv2.split(lab)])
    # Averaging over scales blurs outlines anyway, so half the resolution loses little.
    shape = tuple(side // 2 for side in lab.shape[:2])
    rgb, lab = resize_image(scene.rgb, shape), resize_image(lab, shape)

    sparse_map, dense_map = np.zeros((2, *shape), np.float32)
    for superpixel_count, compactness in SCALES:
        regions = Regions(compute_superpixels(lab, superpixel_count, compactness, compute_cropped_grid), rgb)
        lab_features = (regions.compute_means(lab) - lab_min) / np.maximum(lab_max - lab_min, 1)
        features = np.hstack([regions.rgb, lab_features, regions.position])
        on_border, affinity = regions.find_border_regions(), compute_affinity(features)
        sparse_map += regions.render_map(propagate_errors(_compute_sparse_errors(features, on_border), affinity))
        dense_map += regions.render_map(propagate_errors(_compute_dense_errors(features, on_border, scene), affinity))

    sparse_map, dense_map = (_apply_object_prior(normalise_min_max(errors)) for errors in (sparse_map, dense_map))
    return normalise_min_max(_compute_posterior(sparse_map, dense_map) + _compute_posterior(dense_map, sparse_map))


def _compute_sparse_errors(features: np.ndarray, on_border: np.ndarray) -> np.ndarray:
    """Return each region's lasso reconstruction error, normalised to [0, 1]."""
    unit_features = features / np.linalg.norm(features, axis=1, keepdims=True)
    errors = np.full(len(features), L1_PENALTY**2)  # the error of a template, which is encoded by itself
    errors[~on_border] = compute_lasso_errors(unit_features[~on_border], unit_features[on_border].T.copy(), L1_PENALTY)
    return normalise_min_max(errors)


def _compute_dense_errors(features: np.ndarray, on_border: np.ndarray, scene: Scene) -> np.ndarray:
    """Return each region's PCA reconstruction error, normalised to [0, 1]."""
    templates = features[on_border] - features[on_border].mean(axis=0)
    variances, components = (array[..., ::-1] for array in np.linalg.eigh(templates.T @ templates))
    # The authors' code keeps one component more than 95% of the variance requires.
    component_count = np.searchsorted(np.cumsum(variances), 0.95 * variances.sum()) + 2
    component_count = min(component_count, np.count_nonzero(variances > 1e-9), len(variances) - 1)
    # The authors subtract the mean of all regions, which a large object on a uniform background would dominate.
    origin = (features[on_border] if scene.has_uniform_background else features).mean(axis=0)
    return normalise_min_max(np.linalg.norm((features - origin) @ components[:, component_count:], axis=1))


def _apply_object_prior(error_map: np.ndarray) -> np.ndarray:
    """Multiply `error_map` by a Gaussian at its centroid, and normalise the result to [0, 1]."""
    if not error_map.any():
        return error_map
    row_weights, column_weights = (_compute_centroid_gaussian(error_map.sum(axis=axis)) for axis in (1, 0))
    return normalise_min_max(error_map * row_weights[:, None] * column_weights)


def _compute_centroid_gaussian(marginal: np.ndarray) -> np.ndarray:
    positions = np.arange(len(marginal), dtype=np.float32) / len(marginal)
    return np.exp(-8 * (positions - np.average(positions, weights=marginal)) ** 2)


def _compute_posterior(prior: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Apply Bayes' rule. The likelihoods are histograms of `observed` where `prior` is above and below its mean."""
    is_foreground = prior > prior.mean()
    if not is_foreground.any():
        return prior
    bins, likelihoods = np.empty(prior.shape, np.intp), []
    for mask in (is_foreground, ~is_foreground):
        # As in the authors' code, each class is binned over its own range.
        class_bins = np.ceil(BIN_COUNT * normalise_min_max(observed[mask])).astype(np.intp).clip(1, BIN_COUNT)
        bins[mask] = class_bins
        likelihoods.append((np.bincount(class_bins, minlength=BIN_COUNT + 1) / len(class_bins)).astype(np.float32))
    foreground_joint = prior * likelihoods[0][bins]
    evidence = foreground_joint + (1 - prior) * likelihoods[1][bins]
    return normalise_min_max(np.divide(foreground_joint, evidence, out=prior.copy(), where=evidence > 0))
