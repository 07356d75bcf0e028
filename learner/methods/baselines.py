"""The paper's three baselines: cross-entropy against each noisy map, their mean, or the true mask."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from unsal.learner.data.augmentation import augment_batch
from unsal.learner.data.batches import Batch, resize
from unsal.learner.methods.base import Method
from unsal.learner.networks import Network, NetworkConfig


@dataclass
class Baseline(Method):
    """With `view_size`, trains on augmented views of that size."""

    view_size: int | None = None
    paste: bool = False

    def select_target(self, batch: Batch) -> Tensor:
        """Return the target maps (N, 1, y, x) in [0, 1]."""
        raise NotImplementedError

    def prepare_batch(self, batch: Batch, config: NetworkConfig) -> Batch:
        if not self.view_size:
            return batch | {"target": self.select_target(batch)}
        photo, target = augment_batch(batch["photo"], self.select_target(batch), self.view_size, paste=self.paste)
        return {"photo": photo, "target": target}

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        size = self.view_size or network.config.size
        logits = resize(network.compute_batch_logits(batch, size), size)
        return functional.binary_cross_entropy_with_logits(logits, resize(batch["target"], size))


@dataclass
class EachMapBaseline(Baseline):
    """BL1."""

    samples_per_photo: int = 1  # the number of labellers

    training_fields = ("photo", "noisy")

    def select_target(self, batch: Batch) -> Tensor:
        return batch["noisy"].take_along_dim(batch["sample_index"][:, None, None, None], dim=1)


class MeanMapBaseline(Baseline):
    """BL2."""

    training_fields = ("photo", "noisy")

    def select_target(self, batch: Batch) -> Tensor:
        return batch["noisy"].mean(dim=1, keepdim=True)


class TrueMaskBaseline(Baseline):
    """BL3."""

    training_fields = ("photo", "truth")

    def select_target(self, batch: Batch) -> Tensor:
        return batch["truth"]
