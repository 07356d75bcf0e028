"""Self-training on labels that are refined before each round, using the photos of lowest variance."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unsal.learner.data.augmentation import augment_batch
from unsal.learner.data.batches import PIXEL_DIMS, Batch, average_pool, resize
from unsal.learner.methods.base import Method
from unsal.learner.methods.noise_model import compute_empirical_variance
from unsal.learner.networks import Network, NetworkConfig
from unsal.learner.networks.dino import LinearProbe
from unsal.learner.postprocessing import LONG_RANGE, WORKING_SIZE, sharpen_map

AFFINITY_TEMPERATURE = 0.2
GROWTH_THRESHOLD = 0.43
MAX_BORDER_FRACTION = 0.25
AREA_EPSILON = 0.005  # added to an object's area fraction, so that ratios to it stay finite


@dataclass
class Refinement(Method):
    """Trains on the previous round's prediction. With `view_size`, trains on augmented views of that size."""

    trusted_fraction: float = 0.6
    view_size: int | None = None
    paste: bool = True
    propagate: bool = True

    training_fields = ("photo", "refined")
    relabel_fields = ("photo", "last_variance")
    noise_fields = ("refined",)

    def refine_labels(self, teacher: Network, batch: Batch) -> Batch:
        """Propagate the teacher's prediction to similar patches, which recovers missed parts of large objects."""
        assert isinstance(teacher, LinearProbe)
        photo = batch["photo"]
        logits, tokens = teacher.compute_logits_and_tokens(batch)
        if self.propagate:
            probability = logits.sigmoid()
            propagated = normalise_min_max(propagate_labels(average_pool(probability, tokens.shape[-1]), tokens))
            propagated = resize(propagated, probability.shape[-1]) * probability.amax(PIXEL_DIMS, keepdim=True)
            logits = ((probability + propagated) / 2).logit(0.01)
        refined = sharpen_map(logits, photo, teacher.mean_field_config)
        return {"refined": refined, "trust": compute_trust(batch["last_variance"], refined)}

    def prepare_batch(self, batch: Batch, config: NetworkConfig) -> Batch:
        if not self.view_size:
            return batch
        photo, label = augment_batch(batch["photo"], batch["refined"], self.view_size, paste=self.paste)
        return {"photo": photo, "refined": label}

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        return compute_mask_loss(network.compute_batch_logits(batch, self.view_size), batch["refined"])

    def estimate_noise(self, network: Network, batch: Batch, logits: Tensor, prediction: Tensor) -> Batch:
        """Return the per-pixel `variance`.

        It is the sum of the Bernoulli variances of `prediction` and `sigmoid(logits)`, and of the mean squared
        deviation of `refined` and `sigmoid(logits)` from `prediction`. The noisy maps are wrong too often to add to
        it, so their deviation only scales it.
        """
        size = WORKING_SIZE // 2
        sharp, raw = resize(prediction, size), resize(logits, size).sigmoid()
        estimates = torch.cat([resize(batch["refined"], size), raw], dim=1)
        variance = compute_empirical_variance(sharp, estimates) + sharp * (1 - sharp) + raw * (1 - raw)
        variance = functional.avg_pool2d(variance, 3, stride=1, padding=1, count_include_pad=False)
        variance = variance * (1 + compute_empirical_variance(sharp, resize(batch["noisy"], size))) / 2
        # Repeated values compress well. Interpolated ones would fill most of the store.
        return {"variance": functional.interpolate(variance, prediction.shape[-2:], mode="nearest-exact")}


@dataclass
class Vote(Refinement):
    """The first round: trains on the mean of the noisy maps, propagated to patches with similar tokens."""

    trusted_fraction: float = 0.5
    growth_steps: int = 0

    relabel_fields = ("photo", "noisy")

    def refine_labels(self, teacher: Network, batch: Batch) -> Batch:
        assert isinstance(teacher, LinearProbe)
        photo = batch["photo"]
        _, tokens = teacher.compute_logits_and_tokens(batch)
        votes = average_pool(batch["noisy"], tokens.shape[-1])
        if self.propagate:
            votes = propagate_labels(votes, tokens)
        consensus = normalise_min_max(votes.mean(dim=1, keepdim=True))
        for _ in range(self.growth_steps):
            consensus = grow_foreground(consensus, tokens)
        refined = sharpen_map(8 * (consensus - 0.5), photo, LONG_RANGE)
        foreground = (consensus > 0.5).float()
        variance = compute_empirical_variance(foreground, (normalise_min_max(votes) > 0.5).float())
        return {"refined": refined, "trust": compute_trust(variance, foreground)}


def propagate_labels(maps: Tensor, tokens: Tensor) -> Tensor:
    """Replace each patch of `maps` (N, C, y, x) by a mean weighted by the similarity of `tokens` (N, D, y, x)."""
    directions = functional.normalize(tokens.flatten(2), dim=1)
    affinity = (directions.mT @ directions / AFFINITY_TEMPERATURE).softmax(dim=1)
    return (maps.flatten(2) @ affinity).view_as(maps)


def grow_foreground(consensus: Tensor, tokens: Tensor) -> Tensor:
    """Propagate the foreground once more, except in photos where it would cover much of the border."""
    grown = normalise_min_max(propagate_labels((10 * (consensus - GROWTH_THRESHOLD)).sigmoid(), tokens))
    foreground = (grown > 0.5).float()
    border_count = foreground.sum(PIXEL_DIMS, keepdim=True) - foreground[..., 1:-1, 1:-1].sum(PIXEL_DIMS, keepdim=True)
    return torch.where(border_count < MAX_BORDER_FRACTION * 4 * (consensus.shape[-1] - 1), grown, consensus)


def normalise_min_max(maps: Tensor) -> Tensor:
    """Rescale each map of (N, C, y, x) to span [0, 1]."""
    low, high = maps.amin(dim=(2, 3), keepdim=True), maps.amax(dim=(2, 3), keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-3)


def compute_trust(variance: Tensor, label: Tensor) -> Tensor:
    """Return a value per photo in (0, 1], which falls as the mean `variance` grows relative to the area of `label`."""
    return 1 / (1 + variance.mean(PIXEL_DIMS) / (label.mean(PIXEL_DIMS) + AREA_EPSILON))


def compute_mask_loss(logits: Tensor, label: Tensor) -> Tensor:
    """Return the Dice loss plus a weighted cross-entropy, with `label` resized to `logits`."""
    label = resize(label, logits.shape[-1])
    dice_loss = compute_dice_loss(logits.sigmoid(), label)
    return dice_loss + 0.4 * functional.binary_cross_entropy_with_logits(logits, label)


def compute_dice_loss(prediction: Tensor, label: Tensor) -> Tensor:
    smoothing = 0.002  # lets an empty prediction match an empty label
    intersection = 2 * (prediction * label).mean(PIXEL_DIMS) + smoothing
    return 1 - (intersection / ((prediction + label).mean(PIXEL_DIMS) + smoothing)).mean()
