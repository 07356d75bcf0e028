"""Training through the noise model of Zhang et al., CVPR 2018, equations 1 to 7.

`prediction` and `variance` are (photo, 1, y, x), and `noisy` is (photo, labeller, y, x). All are in [0, 1].
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unsal.learner.data.batches import PIXEL_DIMS, Batch, resize
from unsal.learner.methods.base import Method
from unsal.learner.networks import Network, NetworkConfig

PROBABILITY_CLIP = 1e-3  # with a much smaller value, single pixels get gradients in the thousands
VARIANCE_FLOOR = 1e-6  # the divergence is undefined at zero variance, where training starts


@dataclass
class NoiseModel(Method):
    variance_step: float = 0.01
    kl_weight: float = 0.0

    training_fields = ("photo", "noisy", "last_variance")
    noise_fields = ("last_variance",)

    def prepare_batch(self, batch: Batch, config: NetworkConfig) -> Batch:
        noisy, variance = resize(batch["noisy"], config.size), resize(batch["last_variance"], config.size)
        return {"photo": batch["photo"], "noisy": noisy, "variance": variance, "unit_noise": torch.randn_like(noisy)}

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        """Return Eq. 2, at the network's input size."""
        logits = resize(network.compute_logits(batch["photo"]), network.config.size)
        prediction, noisy, variance = logits.sigmoid(), batch["noisy"], batch["variance"]
        loss = compute_cross_entropy(add_noise(prediction, variance, batch["unit_noise"]), noisy)
        if network.config.revision > 1:
            loss = loss + compute_saturation_loss(logits, noisy)
        if self.kl_weight:
            divergence = compute_kl_divergence(variance, compute_empirical_variance(prediction, noisy)).mean()
            loss = loss + self.kl_weight * divergence / noisy.shape[1]  # Eq. 4 sums over labellers; Eq. 5 does not
        return loss

    def estimate_noise(self, network: Network, batch: Batch, logits: Tensor, prediction: Tensor) -> Batch:
        empirical = compute_empirical_variance(prediction, batch["noisy"])
        variance = update_variance(batch["last_variance"], empirical, self.variance_step)
        return {"variance": variance, "kl": compute_kl_divergence(variance, empirical)}


def add_noise(prediction: Tensor, variance: Tensor, unit_noise: Tensor) -> Tensor:
    """Eq. 1: return the modelled noisy maps, given samples of N(0, 1) in their shape."""
    return prediction + variance.sqrt() * unit_noise


def compute_cross_entropy(modelled: Tensor, noisy: Tensor) -> Tensor:
    """Eq. 3 and 4, with a mean in place of the sum."""
    modelled = modelled.float().clamp(PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    return -(noisy * modelled.log() + (1 - noisy) * (1 - modelled).log()).mean()


def compute_saturation_loss(logits: Tensor, noisy: Tensor) -> Tensor:
    """Return the part of the noise-free cross-entropy that the clip removes, which is 0 for logits within +-6.9.

    Without it, a logit beyond that range has no gradient, whatever its error. With it, the loss at zero variance equals
    that of BL2.
    """
    mean_map = noisy.mean(dim=1, keepdim=True)  # cross-entropy is linear in the target
    unclipped_loss = functional.binary_cross_entropy_with_logits(logits, mean_map)
    return unclipped_loss - compute_cross_entropy(logits.sigmoid(), mean_map)


def compute_empirical_variance(prediction: Tensor, noisy: Tensor) -> Tensor:
    """Return the variance of `noisy` about `prediction`, and not about its own mean: the noise has zero mean."""
    return (noisy - prediction).square().mean(dim=1, keepdim=True)


def compute_kl_divergence(variance: Tensor, empirical: Tensor) -> Tensor:
    """Eq. 5 and 6: return KL(N(0, variance) || N(0, empirical)), averaged over the pixels of each photo.

    Its derivative by the prediction is (prediction - mean map) * (empirical - variance) / empirical^2. At zero variance
    that is a regression on the mean map, in which a pixel's weight is the inverse of its empirical variance.
    """
    ratio = variance.clamp(min=VARIANCE_FLOOR) / empirical.clamp(min=VARIANCE_FLOOR)
    return (ratio - ratio.log() - 1).mean(PIXEL_DIMS) / 2


def update_variance(variance: Tensor, empirical: Tensor, step: float) -> Tensor:
    """Eq. 7: move `variance` towards `empirical` by the fraction `step`."""
    return torch.lerp(variance, empirical, step)
