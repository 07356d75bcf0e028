"""MC: Jiang, Zhang, Lu, Yang and Yang, "Saliency Detection via Absorbing Markov Chain", ICCV 2013.

A region is salient if a random walk from it has a long expected time to absorption at the border.
"""

import numpy as np

from unsal.handcrafted.primitives.colour import convert_to_lab, decode_srgb
from unsal.handcrafted.primitives.graph import compute_pairwise_distances, compute_two_hop_adjacency, solve_laplacian
from unsal.handcrafted.primitives.numerics import normalise_min_max
from unsal.handcrafted.primitives.regions import Regions
from unsal.handcrafted.scene import Scene

MAX_FRAME_AFFINITY = 13  # total affinity between a frame and the interior; assumes about 250 regions
OUTLIER_DEGREE = 1.1  # a region of lower weighted degree is excluded from the chain


def compute_saliency(scene: Scene) -> np.ndarray:
    """Return the MC map, float32 (H, W) in [0, 1]."""
    regions = scene.superpixels
    affinity = _compute_affinity(regions)
    is_outlier = affinity.sum(axis=1, dtype=float) < OUTLIER_DEGREE
    is_absorbing = on_border = regions.find_border_regions()
    is_transient = ~is_outlier
    inward_edges = regions.adjacent[on_border] & ~on_border
    if affinity[on_border][inward_edges].sum() <= MAX_FRAME_AFFINITY:
        # The border regions are an artificial frame: exclude them, and absorb at their neighbours.
        is_absorbing, is_transient = inward_edges.any(axis=0), is_transient & ~on_border

    saliency = np.zeros(regions.count)
    if (is_absorbing & is_transient).any():
        saliency[is_transient] = _compute_absorption_times(affinity, is_transient, is_absorbing & is_transient)
    for outlier in np.flatnonzero(is_outlier):
        saliency[outlier] = (saliency[regions.adjacent[outlier]] > 0.3).any()
    return regions.render_map(saliency)


def _compute_affinity(regions: Regions) -> np.ndarray:
    """Return the colour affinity (n, n) of regions up to two hops apart. Opposite image borders count as adjacent."""
    labels, adjacent = regions.labels, regions.adjacent.copy()
    for side, opposite_side in ((labels[0], labels[-1]), (labels[:, 0], labels[:, -1])):
        adjacent[side, opposite_side] = adjacent[opposite_side, side] = True
    two_hop = compute_two_hop_adjacency(adjacent)
    contrast = compute_pairwise_distances(convert_to_lab(decode_srgb(regions.rgb)))
    affinity = np.eye(regions.count, dtype=np.float32)
    affinity[two_hop] = np.exp(-10 * normalise_min_max(contrast[two_hop])) + 1e-5
    return affinity


def _compute_absorption_times(affinity: np.ndarray, is_transient: np.ndarray, is_absorbing: np.ndarray) -> np.ndarray:
    """Return the absorption time of each transient region, normalised to [0, 1].

    A walk ends in a duplicate of an absorbing region, or in any region that is not transient.
    """
    rows = affinity[is_transient]
    degrees, duplicate_weights = rows.sum(axis=1, dtype=float), rows[:, is_absorbing].sum(axis=1, dtype=float)
    exit_weights = duplicate_weights + rows[:, ~is_transient].sum(axis=1)
    transient_weights, total_weights = rows.compress(is_transient, axis=1), degrees + duplicate_weights

    times = normalise_min_max(solve_laplacian(transient_weights, exit_weights, total_weights))
    deciles = np.minimum(np.floor(10 * times), 9)
    if np.minimum(deciles + 1, 10 - deciles).mean() < 2:
        return times
    # Many intermediate values indicate long walks in a smooth background: weight each step by 1 / degree.
    return normalise_min_max(solve_laplacian(transient_weights, exit_weights, total_weights / degrees))
