"""Algorithms on graphs of a few hundred regions, stored as dense matrices."""

import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel


def compute_pairwise_distances(points: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances, float32 (n, n), between the rows of `points` (n, d)."""
    return np.sqrt(_compute_squared_distances(points.T.astype(np.float32, order="C")))


@compile_kernel
def _compute_squared_distances(coordinates: np.ndarray) -> np.ndarray:
    dimension_count, point_count = coordinates.shape
    squared_distances = np.zeros((point_count, point_count), np.float32)
    for dimension in range(dimension_count):
        for i in range(point_count):
            origin = coordinates[dimension, i]
            for j in range(point_count):
                squared_distances[i, j] += (origin - coordinates[dimension, j]) ** 2
    return squared_distances


@compile_kernel
def compute_two_hop_adjacency(adjacent: np.ndarray) -> np.ndarray:
    """Return a boolean (n, n) matrix: whether two different nodes are `adjacent` or have a common neighbour."""
    node_count = len(adjacent)
    two_hop = adjacent.copy()
    for i in range(node_count):
        for neighbour in range(node_count):
            if adjacent[i, neighbour]:
                for j in range(node_count):
                    two_hop[i, j] |= adjacent[neighbour, j]
        two_hop[i, i] = False
    return two_hop


@compile_kernel
def run_floyd_warshall(costs: np.ndarray, max_cost: float) -> None:
    """Replace float32 edge `costs` (n, n) by shortest-path costs, in place. Results up to `max_cost` are exact."""
    node_count = len(costs)
    for via in range(node_count):
        costs_from_via = costs[via].copy()
        for i in range(node_count):
            cost_to_via = costs[i, via]
            if cost_to_via <= max_cost:
                for j in range(node_count):
                    costs[i, j] = np.fmin(costs[i, j], cost_to_via + costs_from_via[j])


def solve_laplacian(weights: np.ndarray, diagonal: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solve (L + diag(diagonal)) x = right_hand_side, where L is the Laplacian of the symmetric `weights` (n, n).

    Gaussian elimination skips the many absent edges and, unlike LAPACK, starts no threads. Pivots are sums of positive
    terms, so weights of very different magnitudes cause no cancellation. A connected component whose `diagonal` and
    `right_hand_side` are zero gets zeros.
    """
    return _solve_in_place(*(array.astype(float, order="C") for array in (weights, diagonal, right_hand_side)))


@compile_kernel
def _solve_in_place(weights: np.ndarray, diagonal: np.ndarray, x: np.ndarray) -> np.ndarray:
    node_count = len(x)
    pivots, row = np.empty(node_count), np.empty(node_count)
    for k in range(node_count - 1, -1, -1):
        pivot = diagonal[k]
        for j in range(k):
            row[j] = weights[k, j]
            pivot += row[j]
        pivots[k] = pivot
        for i in range(k):
            if row[i] > 0:
                multiplier = row[i] / pivot
                diagonal[i] += multiplier * diagonal[k]
                x[i] += multiplier * x[k]
                for j in range(i):
                    weights[i, j] += multiplier * row[j]
    for k in range(node_count):
        total = x[k]
        for j in range(k):
            total += weights[k, j] * x[j]
        x[k] = total / pivots[k] if pivots[k] > 0 else 0.0
    return x
