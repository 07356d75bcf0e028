"""Merging of thin regions into their neighbours, which builds the layers of HS."""

import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel, unsigned
from unsal.handcrafted.primitives.regions import Regions

STRIDE = 2  # thickness is measured on every second row and column


def merge_thin_regions(regions: Regions, colours: np.ndarray, groups: np.ndarray, min_thickness: int) -> np.ndarray:
    """Merge groups of regions until each contains a square of side `min_thickness`, or only one is left.

    `colours` is (n, 3). `groups` (n,) and the result hold each region's group index, consecutive from 0.
    """
    labels, edges = regions.labels[::STRIDE, ::STRIDE].copy(), np.array(np.nonzero(regions.adjacent))
    while groups.max() > 0:
        areas = np.bincount(groups, regions.area)
        thickness = STRIDE * _measure_largest_squares(labels, groups, len(areas))
        order = np.lexsort((areas, thickness))
        thin_groups = order[thickness[order] < min_thickness]
        if not thin_groups.size:
            break
        parents = _merge_groups(thin_groups, groups[edges], regions.compute_group_means(groups, colours), areas)
        groups = np.unique(parents, return_inverse=True)[1][groups]
    return groups


@compile_kernel
def _measure_largest_squares(labels: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the side of the largest axis-aligned square inside each group."""
    height, width = labels.shape
    max_sides = np.zeros(group_count, np.int32)
    groups_above, sides_above = np.zeros(width, np.int32), np.zeros(width, np.int32)
    for y in range(height):
        left = corner = left_side = corner_side = 0
        for x in range(width):
            group, above, above_side = groups[unsigned(labels[y, x])], groups_above[x], sides_above[x]
            is_interior = (group == left) & (group == above) & (group == corner)
            side = 1 + min(left_side, above_side, corner_side) * is_interior
            max_sides[unsigned(group)] = max(max_sides[unsigned(group)], side)
            groups_above[x], sides_above[x] = group, side
            left, left_side, corner, corner_side = group, side, above, above_side
    return max_sides


@compile_kernel
def _merge_groups(thin_groups: np.ndarray, edges: np.ndarray, colours: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Merge each of `thin_groups` into the neighbour nearest in colour, and return the parent of every group.

    `edges` (2, m) holds pairs of group indices. A group that has grown is skipped until it is measured again.
    """
    parents, has_grown = np.arange(len(areas)), np.zeros(len(areas), np.bool_)
    for group in thin_groups:
        if has_grown[group]:
            continue
        target, min_distance = group, np.inf
        for edge in range(edges.shape[1]):
            if edges[0, edge] == group and edges[1, edge] != group:
                neighbour, distance = parents[edges[1, edge]], 0.0
                for channel in range(3):
                    distance += (colours[group, channel] - colours[neighbour, channel]) ** 2
                if distance < min_distance:
                    target, min_distance = neighbour, distance
        parents[group], has_grown[target] = target, True
        areas[target] += areas[group]
        for channel in range(3):
            difference = colours[group, channel] - colours[target, channel]
            colours[target, channel] += difference * areas[group] / areas[target]
    return parents
