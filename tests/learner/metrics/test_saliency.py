import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from unsal.learner.metrics.saliency import METRIC_TITLES, MapScorer, MetricAccumulator
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask


@pytest.fixture(scope="module")
def benchmark_script():
    pytest.importorskip("py_sod_metrics", reason="needs the oracle: pip install --no-deps pysodmetrics")
    return runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "scoring.py"))


@pytest.fixture
def assert_matches_oracle(benchmark_script, monkeypatch):
    # An empty quadrant has weight 0, but makes the oracle's S-measure NaN.
    s_measure = benchmark_script["oracle"].Smeasure
    ssim = s_measure.ssim
    monkeypatch.setattr(s_measure, "ssim", lambda self, values, mask: ssim(self, values, mask) if mask.size else 0)

    def assert_scores_match(*pairs):
        actual = benchmark_script["compute_unsal_scores"](pairs)
        for name, expected in benchmark_script["compute_oracle_scores"](pairs).items():
            assert np.abs(actual[name] - expected).max() < 1e-6, name

    return assert_scores_match


def score_map(saliency_map, true_mask):
    return MapScorer(true_mask).score_map(saliency_map)


def compute_scores(saliency_map, true_mask):
    accumulator = MetricAccumulator()
    accumulator.add_score(score_map(saliency_map, true_mask))
    return accumulator.compute_scores()


def draw_noise(rng, shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def draw_smooth_map(rng, shape):
    return cv2.resize(draw_noise(rng, (4, 4)), shape[::-1], interpolation=cv2.INTER_CUBIC)


def draw_random_pixels(rng, shape, count):
    return rng.permutation(np.prod(shape)).reshape(shape) < count


MAP_GENERATORS = {
    "noise": draw_noise,
    "smooth": draw_smooth_map,
    "narrow": lambda rng, shape: draw_smooth_map(rng, shape) // rng.integers(2, 40, dtype=np.uint8) + np.uint8(60),
    "few levels": lambda rng, shape: rng.choice(draw_noise(rng, 3), shape),
    "even steps": lambda rng, shape: draw_noise(rng, shape) % 5 * np.uint8(30),
    "binary": lambda rng, shape: (draw_smooth_map(rng, shape) > 128) * np.uint8(255),
    "constant": lambda rng, shape: np.full(shape, draw_noise(rng, 1)),
    "black": lambda rng, shape: np.zeros(shape, np.uint8),
    "white": lambda rng, shape: np.full(shape, 255, np.uint8),
}
MASK_GENERATORS = {
    "blobs": lambda rng, shape: draw_smooth_map(rng, shape) > 150,
    "speckles": lambda rng, shape: rng.random(shape) < rng.random() ** 2,
    "one pixel": lambda rng, shape: draw_random_pixels(rng, shape, 1),
    "one hole": lambda rng, shape: ~draw_random_pixels(rng, shape, 1),
    "empty": lambda rng, shape: np.zeros(shape, bool),
    "full": lambda rng, shape: np.ones(shape, bool),
}


@pytest.mark.parametrize("mask_kind", MASK_GENERATORS)
@pytest.mark.parametrize("map_kind", MAP_GENERATORS)
def test_scores_match_the_oracle_on_random_inputs(assert_matches_oracle, map_kind, mask_kind):
    rng = np.random.default_rng([*map_kind.encode(), *mask_kind.encode()])
    for shape in [(1, 2), (1, 37), (23, 1), (2, 2), (3, 4), *map(tuple, rng.integers(5, 70, (4, 2)))]:
        assert_matches_oracle((MAP_GENERATORS[map_kind](rng, shape), MASK_GENERATORS[mask_kind](rng, shape)))


def test_scores_match_the_oracle_on_a_set(assert_matches_oracle):
    rng = np.random.default_rng(0)
    assert_matches_oracle(
        *[(draw_smooth_map(rng, (30, 40)), draw_mask(rng, (30, 40))) for draw_mask in MASK_GENERATORS.values()]
    )


def test_scores_match_the_oracle_on_reference_maps(assert_matches_oracle, benchmark_script, data):
    for pair in benchmark_script["read_reference_pairs"](data)[::7]:
        assert_matches_oracle(pair)


def test_scores_match_the_oracle_on_odd_masks(assert_matches_oracle, data):
    photo_paths = sorted((data / "odd-masks" / "images").glob("*.jpg"))
    assert photo_paths
    for path in photo_paths:
        mask = read_true_mask(data / "odd-masks" / "masks" / f"{path.stem}.png")
        assert_matches_oracle((cv2.resize(read_saliency_map(path), mask.shape[::-1]), mask))


@pytest.fixture
def square_mask():
    mask = np.zeros((20, 20), bool)
    mask[5:15, 5:15] = True
    return mask


def test_perfect_map_has_the_best_scores(square_mask):
    scores = compute_scores(square_mask * np.uint8(255), square_mask)
    assert list(scores.to_dict()) == ["images", *METRIC_TITLES]
    assert scores.metrics["mae"] == 0
    for name in ("adaptive_f", "max_f", "weighted_f", "s_measure", "iou"):
        assert scores.metrics[name] == pytest.approx(1), name
    assert scores.metrics["max_e"] == pytest.approx(400 / 399)


def test_curves_are_indexed_by_threshold(square_mask):
    saliency_map = square_mask * np.uint8(255)
    saliency_map[5:10, 5:15] = 51
    score = score_map(saliency_map, square_mask)
    assert score["recall"][[0, 51, 52, 255]].tolist() == [1, 1, 0.5, 0.5]
    assert score["precision"][[0, 1]].tolist() == [0.25, 1]
    assert (score["iou"], score["mae"]) == pytest.approx((0.5, 0.1))


def test_map_is_min_max_normalised(square_mask):
    assert score_map(square_mask * np.uint8(3) + np.uint8(100), square_mask)["mae"] == 0


def test_map_is_resized_to_the_mask(square_mask):
    assert score_map(square_mask.repeat(2, axis=0).repeat(4, axis=1) * np.uint8(255), square_mask)["mae"] == 0


def test_single_pixel_scores_are_between_0_and_1():
    scores = compute_scores(np.full((1, 1), 200, np.uint8), np.ones((1, 1), bool))
    assert all(0 <= value <= 1 for value in scores.to_dict().values())


def test_scores_are_independent_of_memory_layout(square_mask):
    saliency_map = draw_noise(np.random.default_rng(0), square_mask.shape)
    expected = compute_scores(saliency_map, square_mask)
    assert compute_scores(np.asfortranarray(saliency_map), np.asfortranarray(square_mask)) == expected
    assert compute_scores(saliency_map, np.asarray(Image.fromarray(square_mask))) == expected


def test_invalid_arrays_and_an_empty_accumulator_raise_value_error(square_mask):
    with pytest.raises(ValueError, match=r"map must be a uint8 .* not float64"):
        score_map(square_mask / 2, square_mask)
    with pytest.raises(ValueError, match="mask must be a bool"):
        score_map(np.uint8(square_mask), np.uint8(square_mask))
    with pytest.raises(ValueError, match="at least one map"):
        MetricAccumulator().compute_scores()
