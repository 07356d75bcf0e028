"""The interface of a training method.

A method lists the fields that each of its steps reads from a batch:

    photo, noisy                     the photo and its noisy maps
    refined                          the labels of the current round
    last_prediction, last_variance   of the previous round; zeros in the first
    correction                       the user's mask, for an update only
    tokens                           the encoder's output for the photo, where it is cached
    truth                            the true mask, for supervised methods only

No step may synchronise with the host, as `item()`, `cpu()` and `nonzero()` do.
"""

from copy import copy
from typing import Self

from torch import Tensor

from unsal.learner.data.batches import Batch
from unsal.learner.networks import Network, NetworkConfig


class Method:
    training_fields: tuple[str, ...]  # read by `prepare_batch`
    relabel_fields: tuple[str, ...] = ()  # read by `refine_labels`; empty if the method has no such step
    noise_fields: tuple[str, ...] = ()  # read by `estimate_noise`
    reads_photo_in_decoder = False  # whether the field `photo` is still needed beside `tokens`
    samples_per_photo = 1  # the batch field `sample_index` distinguishes them
    trusted_fraction = 1.0  # of the photos, by descending `trust`, that are trained on

    def replace_photo_with_tokens(self) -> Self:
        """Return a copy that trains on the field `tokens`, for a frozen encoder and views that are not augmented."""
        method = copy(self)
        kept_fields = (field for field in self.training_fields if field != "photo" or self.reads_photo_in_decoder)
        method.training_fields = ("tokens", *kept_fields)
        return method

    def prepare_batch(self, batch: Batch, config: NetworkConfig) -> Batch:
        """Return the input of `compute_loss`, with a row for each row of `batch`.

        Random sampling belongs here: this sees the whole batch, before it is divided among micro-batches and ranks.
        """
        return batch

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        """Return the mean loss of a part of a prepared batch, as a scalar."""
        raise NotImplementedError

    def refine_labels(self, teacher: Network, batch: Batch) -> Batch:
        """Before a round, return its `refined` labels (N, 1, y, x) and their `trust` (N,), both in [0, 1]."""
        raise NotImplementedError

    def estimate_noise(self, network: Network, batch: Batch, logits: Tensor, prediction: Tensor) -> Batch:
        """After a round, return the updated `variance` (N, 1, y, x) and any per-photo statistics (N,)."""
        return {}
