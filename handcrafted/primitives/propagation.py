"""Smoothing of DSR's reconstruction errors within clusters of similar regions."""

import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel, normalise_min_max

CLUSTER_COUNT = 8
FEATURE_COUNT = 8  # a constant, so that the compiler unrolls the loops over features


def compute_affinity(features: np.ndarray) -> np.ndarray:
    """Return float32 (n, n) weights from `features` (n, FEATURE_COUNT): Gaussian within a k-means cluster, else 0."""
    # Evenly spaced initial centroids make the clustering deterministic.
    centroids = features[(2 * np.arange(CLUSTER_COUNT) + 1) * len(features) // (2 * CLUSTER_COUNT)]
    return _compute_cluster_weights(features, _run_k_means(features, centroids), features.var(axis=0).mean())


def propagate_errors(errors: np.ndarray, affinity: np.ndarray) -> np.ndarray:
    """Average each of `errors` (n,), largest first, with its `affinity`-weighted mean. Return float32 in [0, 1]."""
    order = np.argsort(errors, kind="stable")[::-1].copy()
    return normalise_min_max(_smooth_in_place(errors.astype(np.float32), order, affinity))


@compile_kernel
def _compute_squared_distance(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    total = 0.0
    for feature in range(FEATURE_COUNT):
        total += (first[i, feature] - second[j, feature]) ** 2
    return total


@compile_kernel
def _run_k_means(features: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return each region's cluster index by Lloyd's algorithm, updating `centroids` in place."""
    clusters = np.zeros(len(features), np.int32)
    for _ in range(200):
        has_changed = False
        sums, cluster_sizes = np.zeros((CLUSTER_COUNT, FEATURE_COUNT)), np.zeros(CLUSTER_COUNT)
        for region in range(len(features)):
            nearest, min_distance = 0, np.inf
            for cluster in range(CLUSTER_COUNT):
                distance = _compute_squared_distance(features, region, centroids, cluster)
                if distance < min_distance:
                    nearest, min_distance = cluster, distance
            has_changed |= clusters[region] != nearest
            clusters[region] = nearest
            cluster_sizes[nearest] += 1
            for feature in range(FEATURE_COUNT):
                sums[nearest, feature] += features[region, feature]
        if not has_changed:
            break
        for cluster in range(CLUSTER_COUNT):
            for feature in range(FEATURE_COUNT):
                centroids[cluster, feature] = sums[cluster, feature] / max(cluster_sizes[cluster], 1)
    return clusters


@compile_kernel
def _compute_cluster_weights(features: np.ndarray, clusters: np.ndarray, variance: float) -> np.ndarray:
    weights = np.zeros((len(features), len(features)), np.float32)
    for i in range(len(features)):
        for j in range(i):
            if clusters[i] == clusters[j]:
                squared_distance = _compute_squared_distance(features, i, features, j)
                weights[i, j] = weights[j, i] = np.exp(squared_distance / (-2 * variance))
    return weights


@compile_kernel
def _smooth_in_place(errors: np.ndarray, order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    for i in order:
        weighted_sum = total_weight = np.float32(0)
        for j in range(len(errors)):
            weighted_sum += weights[i, j] * errors[j]
            total_weight += weights[i, j]
        errors[i] = (errors[i] + (weighted_sum / total_weight if total_weight > 0 else 0.0)) / 2
    return errors
