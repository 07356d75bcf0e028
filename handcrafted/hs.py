"""HS: Yan, Xu, Shi and Jia, "Hierarchical Saliency Detection", CVPR 2013.

Local contrast is measured in three nested layers of regions, and combined by inference on the tree that they form. This
is a reconstruction from descriptions of the method, and has not been compared with the authors' program.
"""

import numpy as np

from unsal.handcrafted.primitives.colour import convert_to_luv, decode_srgb
from unsal.handcrafted.primitives.graph import compute_pairwise_distances
from unsal.handcrafted.primitives.merging import merge_thin_regions
from unsal.handcrafted.primitives.numerics import normalise_min_max
from unsal.handcrafted.scene import Scene

SCALES = (3, 17, 33)  # the minimum thickness of a region in each layer, in pixels
CUE_WEIGHTS = (0.5, 4, 2)
CONSISTENCY_WEIGHT = 4  # between a region and its parent


def compute_saliency(scene: Scene) -> np.ndarray:
    """Return the HS map, float32 (H, W) in [0, 1]."""
    regions = scene.superpixels
    colours = convert_to_luv(decode_srgb(regions.rgb))
    centre_prior = np.exp(-9 * ((regions.position - 0.5) ** 2).sum(axis=1))
    features = np.column_stack([colours, regions.position, centre_prior])
    # An object that fills most of the photo would make a uniform background salient, so only the border is context.
    context_area = regions.area * regions.find_border_regions() if scene.has_uniform_background else regions.area

    # A layer holds the group index of each superpixel.
    layers = [np.arange(regions.count)]
    for scale in SCALES[1:]:
        layers.append(merge_thin_regions(regions, colours, layers[-1], scale))
    cues = [
        _compute_cue(regions.compute_group_means(layer, features), np.bincount(layer, context_area), scale)
        for layer, scale in zip(layers, SCALES, strict=True)
    ]
    return regions.render_map(normalise_min_max(_run_tree_inference(layers, cues)))


def _compute_cue(features: np.ndarray, context_area: np.ndarray, scale: int) -> np.ndarray:
    """Return each group's local contrast times its centre prior. `features` has columns L, u, v, x, y and the prior."""
    colours, positions, centre_prior = features[:, :3].copy(), features[:, 3:5].copy(), features[:, 5]
    spatial_weights = np.exp(compute_pairwise_distances(positions) ** 2 / (-0.04 * scale))
    contrast = (compute_pairwise_distances(colours) * spatial_weights * context_area).sum(axis=1)
    return normalise_min_max(contrast) * centre_prior


def _run_tree_inference(layers: list[np.ndarray], cues: list[np.ndarray]) -> np.ndarray:
    """Minimise the weighted squared differences of all groups from their cues and parents. Return the finest layer.

    One upward and one downward pass give the exact minimum.
    """
    parents_by_level = []
    weights = [np.full(len(cue), float(weight)) for cue, weight in zip(cues, CUE_WEIGHTS, strict=True)]
    weighted_cues = [weight * cue for weight, cue in zip(weights, cues, strict=True)]
    for level in range(len(layers) - 1):
        parents = np.empty(len(cues[level]), int)
        parents[layers[level]] = layers[level + 1]
        parents_by_level.append(parents)
        message_scale = CONSISTENCY_WEIGHT / (weights[level] + CONSISTENCY_WEIGHT)
        weights[level + 1] += np.bincount(parents, message_scale * weights[level])
        weighted_cues[level + 1] += np.bincount(parents, message_scale * weighted_cues[level])
    values = weighted_cues[-1] / weights[-1]
    for level, parents in reversed(list(enumerate(parents_by_level))):
        values = (weighted_cues[level] + CONSISTENCY_WEIGHT * values[parents]) / (weights[level] + CONSISTENCY_WEIGHT)
    return values
