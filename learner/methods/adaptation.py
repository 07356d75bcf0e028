"""Training on corrected masks, beside a parent model's predictions for the other photos."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unsal.learner.data.batches import PIXEL_DIMS, Batch, resize
from unsal.learner.methods.refinement import Refinement, compute_mask_loss
from unsal.learner.model import predict_squares
from unsal.learner.networks import Network
from unsal.learner.networks.dino import LinearProbe
from unsal.learner.postprocessing import WORKING_SIZE, run_mean_field

NO_CORRECTION = -1.0  # fills the field `correction` of a photo that has none


@dataclass
class Adaptation(Refinement):
    trusted_fraction: float = 0.5

    reads_photo_in_decoder = True
    relabel_fields = ("photo", "correction")

    def refine_labels(self, teacher: Network, batch: Batch) -> Batch:
        """Return the correction with a trust of 1, or else the teacher's prediction with its confidence."""
        _, coarse, confidence = predict_squares(teacher, batch)
        prediction = teacher.upsample_map(coarse, 255 * batch["photo"])
        is_corrected = batch["correction"].amin(PIXEL_DIMS, keepdim=True) != NO_CORRECTION
        return {
            "refined": torch.where(is_corrected, batch["correction"], prediction),
            "trust": torch.where(is_corrected.flatten(), 1, confidence),
        }

    def compute_loss(self, network: Network, batch: Batch) -> Tensor:
        """Take the loss after the edge refinement, which would otherwise erode small objects and faint outlines."""
        logits = network.compute_batch_logits(batch)
        if isinstance(network, LinearProbe) and network.config.snap:
            guide = resize(batch["photo"], WORKING_SIZE)
            logits = run_mean_field(resize(logits, WORKING_SIZE), guide, network.mean_field_config)
        return compute_mask_loss(logits, batch["refined"])
