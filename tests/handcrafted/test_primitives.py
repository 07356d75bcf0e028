"""The primitives, compared with libraries and worked examples."""

import cv2
import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.sparse.csgraph import laplacian, shortest_path
from scipy.spatial.distance import cdist
from skimage import color, measure
from skimage import data as samples

from unsal.handcrafted import compute_saliency_maps
from unsal.handcrafted.primitives import colour, graph
from unsal.handcrafted.primitives.frames import find_frame_interior
from unsal.handcrafted.primitives.lasso import compute_lasso_errors
from unsal.handcrafted.primitives.merging import merge_thin_regions
from unsal.handcrafted.primitives.regions import Regions
from unsal.handcrafted.primitives.slic import compute_cropped_grid, compute_fitted_grid, compute_superpixels


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def weights(rng):
    upper = np.triu(rng.random((40, 40)) * (rng.random((40, 40)) < 0.15), 1).astype(np.float32)
    return upper + upper.T


def test_colour_conversions_match_scikit_image(rng):
    rgb = rng.random((50, 3))
    np.testing.assert_allclose(colour.convert_to_lab(colour.decode_srgb(rgb)), color.rgb2lab(rgb), atol=0.05)
    np.testing.assert_allclose(colour.convert_to_luv(colour.decode_srgb(rgb)), color.rgb2luv(rgb), atol=0.05)


def test_distances_match_scipy(rng):
    points = rng.random((30, 3))
    np.testing.assert_allclose(graph.compute_pairwise_distances(points), cdist(points, points), atol=1e-6)


def test_two_hop_adjacency_matches_scipy(weights):
    hop_counts = shortest_path(weights, unweighted=True)
    np.testing.assert_array_equal(graph.compute_two_hop_adjacency(weights > 0), (hop_counts == 1) | (hop_counts == 2))


def test_shortest_paths_match_scipy_up_to_max_cost(weights):
    costs = np.where(weights > 0, weights, np.inf)
    np.fill_diagonal(costs, 0)
    graph.run_floyd_warshall(costs, 0.6)
    np.testing.assert_allclose(costs.clip(max=0.6), shortest_path(weights).clip(max=0.6), atol=1e-6)


def test_the_laplacian_solver_matches_numpy(weights, rng):
    diagonal, right_hand_side = rng.random((2, len(weights)))
    expected = np.linalg.solve(laplacian(weights.astype(float)) + np.diag(diagonal), right_hand_side)
    np.testing.assert_allclose(graph.solve_laplacian(weights, diagonal, right_hand_side), expected)


@pytest.mark.parametrize("noise_scale", [0.1, 1, 10])
def test_lasso_errors_match_the_dual_problem(rng, noise_scale):
    vectors = 1 + noise_scale * rng.normal(size=(90, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    points, atoms = vectors[:30], vectors[30:].T.copy()
    signed_atoms = np.hstack([atoms, -atoms])
    expected = []
    for point in points:
        # The residual is the r nearest to the point with |atom . r| <= 0.01: a least-distance problem, solved by NNLS
        system, target = np.vstack([-signed_atoms, point @ signed_atoms - 0.01]), np.eye(9)[8]
        residual = system @ nnls(system, target)[0] - target
        expected.append(((point - residual[:8] / residual[8]) ** 2).sum())
    np.testing.assert_allclose(compute_lasso_errors(points, atoms, 0.01), expected, rtol=1e-2)


@pytest.mark.parametrize("seed_grid", [compute_fitted_grid, compute_cropped_grid])
@pytest.mark.parametrize("target_count", [50, 400])
def test_superpixels_are_connected_and_close_to_the_target_count(seed_grid, target_count):
    labels = compute_superpixels(cv2.cvtColor(samples.chelsea(), cv2.COLOR_RGB2Lab), target_count, 20, seed_grid)
    region_count = labels.max() + 1
    assert 0.7 * target_count < region_count < 1.3 * target_count
    assert len(np.unique(labels)) == region_count == measure.label(labels + 1, connectivity=1).max()


def test_superpixels_follow_an_object_boundary():
    y, x = np.indices((300, 400))
    disc = np.hypot(y - 140, x - 210) < 77
    labels = compute_superpixels(cv2.cvtColor(np.dstack([disc * np.uint8(255)] * 3), cv2.COLOR_RGB2Lab), 250, 20)
    inside, outside = (np.bincount(labels[mask], minlength=labels.max() + 1) for mask in (disc, ~disc))
    assert np.minimum(inside, outside).sum() < 0.01 * disc.sum()


def test_region_statistics_match_a_worked_example():
    labels = np.array([[0, 0, 0, 0], [0, 1, 1, 2], [0, 0, 2, 2]], np.int32)
    regions = Regions(labels, np.dstack([labels * 51] * 3).astype(np.uint8))
    assert regions.area.tolist() == [7, 2, 3]
    np.testing.assert_allclose(regions.rgb[:, 0], [0, 0.2, 0.4])
    np.testing.assert_allclose(regions.position[1], [0.5, 0.5])
    assert regions.find_border_regions().tolist() == [True, False, True]
    assert regions.precedes.astype(int).tolist() == [[0, 1, 1], [1, 0, 1], [0, 0, 0]]
    np.testing.assert_array_equal(regions.render_map(np.arange(3)), labels)


def test_thin_region_merges_into_the_neighbour_nearest_in_colour():
    labels = np.tile(np.repeat(np.int32([0, 1, 2]), [40, 10, 40]), (40, 1))
    regions = Regions(labels, np.zeros((*labels.shape, 3), np.uint8))
    colours = np.array([[0.0, 0, 0], [70, 0, 0], [100, 0, 0]])
    merged = [
        merge_thin_regions(regions, colours, np.arange(3), min_thickness).tolist() for min_thickness in (9, 17, 99)
    ]
    assert merged == [[0, 1, 2], [0, 1, 1], [0, 0, 0]]


def test_rbd_is_zero_on_an_artificial_frame():
    pixels = samples.chelsea()[20:280, 40:400]
    framed_pixels = np.pad(pixels, ((20, 20), (20, 20), (0, 0)), constant_values=255)
    assert find_frame_interior(pixels) is None
    for side in find_frame_interior(framed_pixels):
        assert (side.start, side.stop) == pytest.approx((20, -20), abs=1)
    saliency_map = compute_saliency_maps(framed_pixels, ["rbd"])["rbd"]
    assert saliency_map.sum() == pytest.approx(saliency_map[19:-19, 19:-19].sum())
    assert 0.05 < saliency_map.mean() < 0.5
