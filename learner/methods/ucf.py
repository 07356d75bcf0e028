"""Supervised training of UCF on true masks, class labels or fixations."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unsal.learner.data.augmentation import flip_and_rotate
from unsal.learner.data.batches import Batch, resize
from unsal.learner.methods.base import Method
from unsal.learner.networks import Network, NetworkConfig
from unsal.learner.networks.ucf import UCF

VOID = 255
MSE_WEIGHT = 8  # scales the gradients to those of cross-entropy, so that one learning rate fits all tasks


@dataclass
class UCFSupervision(Method):
    """The uncertainty map is the variance over `dropout_samples` forward passes."""

    dropout_samples: int = 0

    training_fields = ("photo", "truth")

    def prepare_batch(self, batch: Batch, config: NetworkConfig) -> Batch:
        task, size = config.task, config.size
        photo, truth = resize(batch["photo"], size), batch["truth"]
        truth = (
            functional.interpolate(truth, size, mode="nearest-exact") if task == "segmentation" else resize(truth, size)
        )
        # Classes and fixations are not invariant to rotation.
        photo, truth = flip_and_rotate(torch.cat([photo, truth], dim=1), rotate=task == "saliency").split([3, 1], dim=1)
        return {"photo": photo, "truth": truth}

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        logits, truth = network.compute_logits(batch["photo"]), batch["truth"]
        if network.config.task == "fixation":
            return MSE_WEIGHT * functional.mse_loss(logits.sigmoid(), truth)
        # Eq. 17. Void pixels count in the denominator, since a photo may have no others.
        return functional.cross_entropy(logits, truth[:, 0].round().long(), ignore_index=VOID, reduction="none").mean()

    def estimate_noise(self, network: Network, batch: Batch, logits: Tensor, prediction: Tensor) -> Batch:
        assert isinstance(network, UCF)
        if not self.dropout_samples or not network.variant.dropout:
            return {}
        variance = network.estimate_uncertainty(batch["photo"], self.dropout_samples)
        return {"variance": functional.interpolate(variance, prediction.shape[-2:], mode="nearest-exact")}
