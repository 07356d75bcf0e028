"""The recipe of an update, which trains the layers after a frozen encoder.

Its first round holds out some corrections. Its second trains on all, with the first round's predictions as
pseudo-labels unless that round has dropped them.
"""

import math
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch

from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.methods.base import Method
from unsal.learner.model import predict_squares
from unsal.learner.networks import Network
from unsal.learner.rounds import compute_soft_iou
from unsal.learner.trainer import LOW_RATE_FACTOR, EpochLosses, Schedule, train_network

ROUND_COUNT = 2
SCHEDULE = Schedule(1, 0, 2, 2, "adamw", 1e-2, 0)  # the number of corrections determines `epoch_size`
VIEWS_PER_CORRECTION = 26
MAX_CORRECTED_FRACTION = 2 / 3  # of the views
# Fewer corrections would be overfitted, so they get a smaller fraction and learning rate. With more, the views grow
# with the square root of their number.
LINEAR_COUNT = 10
MIN_CORRECTION_WEIGHT = 2  # against a pseudo-label
HELD_OUT_FRACTION = 0.3
ACCEPTED_IOU = 0.95  # a correction this close to the parent's prediction is its own mask, which no model could beat
IOU_TOLERANCE = 0.005
CONTRADICTION_IOU, CONTRADICTION_GAIN = 0.5, 0.2
MIN_CONTRADICTION_COUNT = 3
AGREEMENT_SAMPLE_SIZE = 12


@dataclass(frozen=True)
class Validation:
    """Mean IoU on the corrections that were held out of training."""

    correction_count: int
    parent_iou: float
    iou: float
    keeps_pseudo_labels: bool

    @property
    def is_worse(self) -> bool:
        return self.iou < self.parent_iou - IOU_TOLERANCE


@dataclass
class Adapter:
    """One round's training on the field `refined` of `dataset`, which holds corrections and pseudo-labels."""

    method: Method
    dataset: DeviceDataset
    corrected_rows: Sequence[int]
    pseudo_rows: Sequence[int]  # whose pseudo-labels are trusted
    seed: Sequence[int]
    on_progress: Callable[[int], None] = lambda view_count: None

    def __post_init__(self) -> None:
        self._generator = np.random.default_rng(self.seed)

    def train_on_all(self, network: Network) -> list[EpochLosses]:
        """Train `network`, whose encoder is frozen, in place on every correction and on the pseudo-labels."""
        return self._train_network(network, self.corrected_rows, self.pseudo_rows)

    def train_with_validation(
        self, network: Network, new_rows: Collection[int]
    ) -> tuple[list[EpochLosses], Validation | None]:
        """Like `train_on_all`, but hold out some of `new_rows`: the corrections that `network` has not learnt.

        The validation is None if none can be held out. The pseudo-labels are dropped if the corrections alone teach a
        target that fits the held-out ones and differs from the pseudo-labels. The first condition would not suffice,
        since users correct the photos on which the parent is worst.
        """
        parent_ious = {row: self._compute_iou(network, [row]) for row in self.corrected_rows}
        candidates = self._generator.permutation([row for row in new_rows if parent_ious[row] < ACCEPTED_IOU]).tolist()
        held_out = candidates[: min(math.ceil(HELD_OUT_FRACTION * len(candidates)), len(parent_ious) - 1)]
        if not held_out:
            return self.train_on_all(network), None
        rows = [row for row in self.corrected_rows if row not in held_out]
        parent_iou = fmean(parent_ious[row] for row in held_out)
        if len(parent_ious) >= MIN_CONTRADICTION_COUNT and fmean(parent_ious.values()) < CONTRADICTION_IOU:
            candidate = deepcopy(network, {id(network.backbone): network.backbone})
            losses = self._train_network(candidate, rows, [])
            iou = self._compute_iou(candidate, held_out)
            sample = self._generator.permutation(self.pseudo_rows)[:AGREEMENT_SAMPLE_SIZE].tolist()
            if iou > parent_iou + CONTRADICTION_GAIN and self._compute_iou(candidate, sample) < CONTRADICTION_IOU:
                network.load_state_dict(candidate.state_dict())
                network.config = replace(network.config, enhances_ridges=False)  # it would inflate small targets
                return losses, Validation(len(held_out), parent_iou, iou, keeps_pseudo_labels=False)
        losses = self._train_network(network, rows, self.pseudo_rows)
        iou = self._compute_iou(network, held_out)
        return losses, Validation(len(held_out), parent_iou, iou, keeps_pseudo_labels=True)

    def _train_network(self, network: Network, rows: Sequence[int], pseudo_rows: Sequence[int]) -> list[EpochLosses]:
        weight, view_count = MIN_CORRECTION_WEIGHT * len(rows), count_views(len(self.corrected_rows))
        scale = min(1, len(self.corrected_rows) / LINEAR_COUNT)
        fraction = max(scale * MAX_CORRECTED_FRACTION, weight / (weight + len(pseudo_rows)))
        corrected_count = math.ceil(view_count * fraction)
        views = self._sample_rows(rows, corrected_count) + self._sample_rows(pseudo_rows, view_count - corrected_count)
        learning_rate = SCHEDULE.learning_rate * (scale**2 if pseudo_rows else 1)
        if not network.get_low_learning_rate_layers():  # a probe, whose only layer reads the tokens
            learning_rate *= LOW_RATE_FACTOR
        schedule = replace(SCHEDULE, epoch_size=view_count, learning_rate=learning_rate)
        arguments = network, self.method, schedule, self.dataset, views
        return train_network(*arguments, seed=self.seed, on_progress=self.on_progress)

    def _sample_rows(self, rows: Sequence[int], count: int) -> list[int]:
        """Return `count` of `rows`, each as often as any other."""
        return np.resize(self._generator.permutation(rows), count).tolist()

    @torch.inference_mode()
    def _compute_iou(self, network: Network, rows: Sequence[int]) -> float:
        """Return the mean IoU of the predictions with the labels of `rows`, or 0 without rows."""
        ious = []
        for row in rows:
            batch = self.dataset.get_batch([row], self.method.training_fields)
            prediction = network.upsample_map(predict_squares(network, batch)[1], 255 * batch["photo"])
            ious.append(compute_soft_iou(prediction, batch["refined"]).item())
        return fmean(ious or [0])


def count_views(correction_count: int) -> int:
    """Return the number of views in one round of an update."""
    return round(VIEWS_PER_CORRECTION * min(correction_count, math.sqrt(LINEAR_COUNT * correction_count)))
