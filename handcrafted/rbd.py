"""RBD: Zhu, Liang, Wei and Sun, "Saliency Optimization from Robust Background Detection", CVPR 2014.

Regions with high boundary connectivity are background. Constants are those of the authors' code, not of the paper.
"""

import numpy as np

from unsal.handcrafted.primitives import graph
from unsal.handcrafted.primitives.colour import convert_to_lab, decode_rec709
from unsal.handcrafted.primitives.frames import find_frame_interior
from unsal.handcrafted.primitives.numerics import normalise_min_max
from unsal.handcrafted.primitives.regions import Regions
from unsal.handcrafted.scene import Scene

BORDER_WIDTH = 8
SPATIAL_SIGMA = 0.4
TRUNCATION_SIGMAS = 3


def compute_saliency(scene: Scene) -> np.ndarray:
    """Return the RBD map, float32 (H, W) in [0, 1]. An artificial frame around the photo is 0."""
    if interior := find_frame_interior(scene.rgb):
        saliency_map = np.zeros(scene.rgb.shape[:2], np.float32)
        saliency_map[interior] = _optimise_saliency(Scene(scene.rgb[interior]).superpixels)
        # If the interior has no salient region, the detected frame was the outline of a large uniform object.
        if saliency_map.any():
            return saliency_map
    return _optimise_saliency(scene.superpixels)


def _optimise_saliency(regions: Regions) -> np.ndarray:
    """Return the map that minimises the sum of the background, foreground and smoothness costs."""
    contrast = graph.compute_pairwise_distances(convert_to_lab(decode_rec709(regions.rgb)))
    on_border = regions.find_border_regions(BORDER_WIDTH)
    both_on_border = np.outer(on_border, on_border)
    two_hop = graph.compute_two_hop_adjacency(regions.adjacent)
    noise_level, path_sigma, smoothing_sigma = _estimate_colour_scales(contrast, regions.adjacent, two_hop)

    edge_costs = np.where(regions.adjacent | both_on_border, np.maximum(contrast - noise_level, 0), np.inf)
    connectivity = _compute_boundary_connectivity(edge_costs, on_border, path_sigma)
    background = 1 - np.exp(-(connectivity**2) / 2)

    spatial_weights = _compute_gaussian_weights(graph.compute_pairwise_distances(regions.position), SPATIAL_SIGMA)
    foreground = normalise_min_max((contrast * spatial_weights * background).sum(axis=1))
    foreground[foreground < _compute_otsu_threshold(foreground)] = 0
    background[connectivity > 3] = 1000

    smoothness = _compute_gaussian_weights(contrast, smoothing_sigma) * (two_hop | both_on_border)
    smoothness += np.float32(0.1) * regions.precedes + np.float32(0.1) * regions.precedes.T
    saliency = graph.solve_laplacian(smoothness, 5 * background + foreground, foreground)
    return regions.render_map(normalise_min_max(saliency))


def _estimate_colour_scales(contrast: np.ndarray, adjacent: np.ndarray, two_hop: np.ndarray) -> tuple[float, ...]:
    """Return the contrast that counts as noise, and the sigmas for path costs and for smoothing."""
    mean_min_adjacent = float(np.where(adjacent, contrast, np.inf).min(axis=1).mean())
    mean_min_two_hop = float(np.where(two_hop, contrast, np.inf).min(axis=1).mean())
    edge_contrasts = np.sort(contrast[np.triu(adjacent)])
    top_contrast = float(edge_contrasts[-max(1, round(0.01 * len(edge_contrasts))) :].mean())
    path_sigma = max(5, min(10, 3 * mean_min_adjacent, top_contrast / 10))
    smoothing_sigma = max(1e-6, min(3 * mean_min_adjacent, 0.2 * top_contrast, 20))
    return mean_min_two_hop, path_sigma, smoothing_sigma


def _compute_boundary_connectivity(costs: np.ndarray, on_border: np.ndarray, sigma: float) -> np.ndarray:
    """Return border length / sqrt(area) of each region's geodesic neighbourhood. Overwrite the edge `costs`."""
    np.fill_diagonal(costs, 0)
    graph.run_floyd_warshall(costs, float(TRUNCATION_SIGMAS * sigma))
    similarity = _compute_gaussian_weights(costs, sigma)
    return similarity[on_border].sum(axis=0) / np.sqrt(similarity.sum(axis=0))


def _compute_gaussian_weights(distances: np.ndarray, sigma: float) -> np.ndarray:
    max_distance = TRUNCATION_SIGMAS * sigma
    return np.exp(np.minimum(distances, max_distance) ** 2 * (-0.5 / sigma**2)) * (distances <= max_distance)


def _compute_otsu_threshold(values: np.ndarray) -> float:
    """Return Otsu's threshold for `values` in [0, 1]. Tied thresholds are averaged, which libraries do not do."""
    histogram = np.bincount(np.rint(255 * values).astype(int), minlength=256)
    counts, moments = np.cumsum(histogram), np.cumsum(histogram * np.arange(256))
    variance = (moments[-1] * counts - moments * counts[-1]) ** 2 / np.maximum(counts * (counts[-1] - counts), 1)
    return np.flatnonzero(variance == variance.max()).mean() / 255
