import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import truncnorm

from unsal.learner.metrics.fixations import METRIC_TITLES, CentrePrior, Fixations, compute_fixation_scores

SHAPE = (60, 80)
CENTRE_PRIOR = CentrePrior(np.array([0.2, 0.25]))
UNIFORM_PRIOR = CentrePrior(np.array([1e9, 1e9]))


def sample_fixations(rng, count=40):
    return Fixations(np.unique(rng.integers(SHAPE, size=(count, 2)), axis=0), SHAPE)


def compute_reference_auc_judd(saliency_map, fixations):
    thresholds = np.sort(saliency_map[tuple(fixations.coordinates.T)])[::-1]
    true_positives = np.arange(1, len(thresholds) + 1)
    positive_counts = (saliency_map.ravel() >= thresholds[:, None]).sum(axis=1)
    false_positive_rates = (positive_counts - true_positives) / (saliency_map.size - len(true_positives))
    return np.trapezoid([0, *true_positives / len(true_positives), 1], [0, *false_positive_rates, 1])


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_their_definitions_and_are_affine_invariant(seed):
    rng = np.random.default_rng(seed)
    fixations, other_fixations = sample_fixations(rng), sample_fixations(rng)
    saliency_map = fixations.compute_density(SHAPE) + rng.random(SHAPE)
    positives, negatives = (
        saliency_map[tuple(fixations.coordinates.T)],
        saliency_map[tuple(other_fixations.coordinates.T)],
    )
    map_density, prior_density = (
        (image - image.min()) / (image - image.min()).sum()
        for image in (saliency_map, CENTRE_PRIOR.compute_density(SHAPE))
    )
    scores = compute_fixation_scores(saliency_map, fixations, other_fixations.relative_positions, CENTRE_PRIOR)
    assert list(scores) == list(METRIC_TITLES)
    assert scores == pytest.approx(
        {
            "auc_judd": compute_reference_auc_judd(saliency_map, fixations),
            "shuffled_auc": (np.sign(positives[:, None] - negatives).mean() + 1) / 2,
            "cc": np.corrcoef(saliency_map.ravel(), fixations.compute_density(SHAPE).ravel())[0, 1],
            "nss": (positives.mean() - saliency_map.mean()) / saliency_map.std(ddof=1),
            "information_gain": np.log2((map_density + 2**-52) / (prior_density + 2**-52))[
                tuple(fixations.coordinates.T)
            ].mean(),
        }
    )
    assert compute_fixation_scores(
        3 * saliency_map + 1, fixations, other_fixations.relative_positions, CENTRE_PRIOR
    ) == pytest.approx(scores)


def test_ties_score_as_the_mean_of_jittered_maps():
    rng = np.random.default_rng(0)
    fixations = sample_fixations(rng, 12)
    saliency_map = np.round(fixations.compute_density(SHAPE) + rng.random(SHAPE))
    jittered = np.mean(
        [compute_reference_auc_judd(saliency_map + rng.random(SHAPE) / 1e7, fixations) for _ in range(300)]
    )
    assert compute_fixation_scores(saliency_map, fixations, fixations.relative_positions, CENTRE_PRIOR)[
        "auc_judd"
    ] == pytest.approx(jittered, abs=0.004)


def test_constant_map_scores_at_chance_and_shuffled_auc_needs_negatives():
    fixations = sample_fixations(np.random.default_rng(0), 200)
    chance = {"auc_judd": 0.5, "shuffled_auc": 0.5, "cc": 0, "nss": 0, "information_gain": 0}
    assert compute_fixation_scores(
        np.full(SHAPE, 0.3), fixations, fixations.relative_positions, UNIFORM_PRIOR
    ) == pytest.approx(chance, abs=0.005)
    assert "shuffled_auc" not in compute_fixation_scores(np.zeros(SHAPE), fixations, np.empty((0, 2)), UNIFORM_PRIOR)


def test_density_is_a_gaussian_blur_that_scales_with_the_photo():
    fixations = sample_fixations(np.random.default_rng(0))
    impulses = np.zeros(SHAPE)
    impulses[tuple(fixations.coordinates.T)] = 1
    blurred = gaussian_filter(impulses, 2.4, mode="constant", truncate=8)
    np.testing.assert_allclose(fixations.compute_density(SHAPE), blurred / blurred.max(), atol=1e-9)
    upscaled = Fixations(fixations.coordinates * 3 + 1, (180, 240))
    np.testing.assert_allclose(upscaled.compute_density((32, 32)), fixations.compute_density((32, 32)))


def test_centre_prior_recovers_the_sigmas_of_a_truncated_gaussian():
    sigmas = np.array([0.1, 0.3])
    positions = truncnorm.rvs(-0.5 / sigmas, 0.5 / sigmas, 0.5, sigmas, size=(20_000, 2), random_state=0)
    fitted = CentrePrior.from_fixations([Fixations((positions * (600, 800)).astype(int), (600, 800))])
    assert fitted.sigmas == pytest.approx(sigmas, rel=0.03)
