"""The noise model, compared with manually computed values."""

import math
from types import SimpleNamespace

import pytest
import torch

from unsal.learner.methods import noise_model
from unsal.learner.methods.noise_model import NoiseModel
from unsal.learner.networks.base import PAPER_REVISION, NetworkConfig


def build_pixel_tensor(*values):
    return torch.tensor(values).view(1, -1, 1, 1)


PREDICTION, NOISY = build_pixel_tensor(0.6), build_pixel_tensor(1.0, 0.8, 0.2, 0.0)


def test_noise_is_scaled_by_the_deviation_and_added_to_the_probability():
    modelled = noise_model.add_noise(PREDICTION, build_pixel_tensor(0.04), build_pixel_tensor(1.0, -0.5, 0.0, 3.0))
    assert modelled.flatten().tolist() == pytest.approx([0.8, 0.5, 0.6, 1.2])


def test_cross_entropy_clips_values_outside_the_unit_interval():
    # -ln 0.8 = 0.22314;  -ln 0.5 = 0.69315;  -(0.2 ln 0.6 + 0.8 ln 0.4) = 0.83520;  -ln 0.001 = 6.90776
    assert noise_model.compute_cross_entropy(build_pixel_tensor(0.8, 0.5, 0.6, 1.2), NOISY).item() == pytest.approx(
        2.16481, abs=1e-4
    )


def test_empirical_variance_is_about_the_prediction():
    # (0.16 + 0.04 + 0.16 + 0.36) / 4; about the labels' mean it would be 0.17.
    assert noise_model.compute_empirical_variance(PREDICTION, NOISY).item() == pytest.approx(0.18)


def test_variance_matches_two_updates_from_zero():
    variance = build_pixel_tensor(0.0)
    for expected in (0.0018, 0.003582):
        batch = {"noisy": NOISY, "last_variance": variance}
        variance = NoiseModel().estimate_noise(None, batch, None, PREDICTION)["variance"]
        assert variance.item() == pytest.approx(expected)


def test_kl_divergence_matches_equation_6():
    # Deviations 0.1 and 0.2: ln 2 + 0.01 / 0.08 - 1/2
    assert noise_model.compute_kl_divergence(
        build_pixel_tensor(0.01), build_pixel_tensor(0.04)
    ).item() == pytest.approx(math.log(2) - 0.375)
    assert noise_model.compute_kl_divergence(build_pixel_tensor(0.0), build_pixel_tensor(0.0)).item() == 0


@pytest.mark.parametrize("seed", range(5))
def test_variance_update_reduces_the_kl_divergence(seed):
    variance, empirical = torch.rand(2, 3, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    updated = noise_model.update_variance(variance, empirical, 0.01)
    assert (
        noise_model.compute_kl_divergence(updated, empirical) < noise_model.compute_kl_divergence(variance, empirical)
    ).all()
    assert (noise_model.compute_kl_divergence(updated, empirical) >= 0).all()


class ConstantNetwork(torch.nn.Module):
    config = NetworkConfig("constant", "none", 64, revision=PAPER_REVISION)

    def compute_logits(self, photo):
        return torch.logit(PREDICTION)


def test_loss_is_cross_entropy_at_zero_variance_plus_the_weighted_kl_term():
    def compute_loss(method, variance):
        batch = {"photo": None, "noisy": NOISY, "last_variance": build_pixel_tensor(variance)}
        return method.compute_loss(ConstantNetwork(), method.prepare_batch(batch, ConstantNetwork.config)).item()

    cross_entropy = -(math.log(0.6) + math.log(0.4)) / 2
    assert compute_loss(NoiseModel(), 0.0) == pytest.approx(cross_entropy, abs=1e-5)
    ratio = 1e-6 / 0.18
    expected = cross_entropy + 0.5 * (ratio - math.log(ratio) - 1) / 2 / 4
    assert compute_loss(NoiseModel(kl_weight=0.5), 0.0) == pytest.approx(expected, abs=1e-4)
    torch.manual_seed(0)
    assert compute_loss(NoiseModel(), 0.01) > cross_entropy + 0.01


def compute_gradient(logit, noisy=NOISY, variance=0.0, kl_weight=0.0, revision=PAPER_REVISION):
    """Return the derivative of one pixel's loss by its logit, for fixed noise samples."""
    logits = build_pixel_tensor(logit).requires_grad_()
    config = NetworkConfig("constant", "none", 1, revision=revision)
    network = SimpleNamespace(config=config, compute_logits=lambda photo: logits)
    batch = {"photo": None, "noisy": noisy, "variance": build_pixel_tensor(variance)}
    batch["unit_noise"] = build_pixel_tensor(1.0, -0.5, 0.0, -2.0)
    NoiseModel(kl_weight=kl_weight).compute_loss(network, batch).backward()
    return logits.grad.item()


@pytest.mark.parametrize("logit", [-100.0, -7.0, -6.8, 0.4, 6.8, 7.0, 100.0])
def test_gradient_at_zero_variance_is_that_of_bl2_for_any_logit(logit):
    assert compute_gradient(logit) == pytest.approx(1 / (1 + math.exp(-logit)) - 0.5, abs=1e-4)


def test_revisions_differ_only_beyond_the_clip():
    assert compute_gradient(2.0, variance=0.04) == pytest.approx(compute_gradient(2.0, variance=0.04, revision=1))
    assert compute_gradient(-20.0, variance=0.04) == pytest.approx(-0.5, abs=1e-4)
    assert compute_gradient(-20.0, revision=1) == 0


@pytest.mark.parametrize("variance", [0.0, 0.01, 0.5])
@pytest.mark.parametrize(("noisy", "empirical"), [(NOISY, 0.18), (torch.full_like(NOISY, 0.5), 0.01)])
def test_kl_gradient_weights_the_residual_by_the_inverse_empirical_variance(noisy, empirical, variance):
    without_kl, with_kl = (compute_gradient(math.log(0.6 / 0.4), noisy, variance, weight) for weight in (0, 1))
    expected = 0.6 * 0.4 * (0.6 - 0.5) * (empirical - variance) / empirical**2 / 4
    assert with_kl - without_kl == pytest.approx(expected, rel=1e-3, abs=1e-5)
