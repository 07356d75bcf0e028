"""Refinement of a DINOv2 network's map at the photo's size: speck removal, and further passes on crops."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from unsal.learner.crops import Box, find_object_boxes
from unsal.learner.data.augmentation import resample_boxes
from unsal.learner.data.batches import resize
from unsal.learner.data.dataset import unpack_field
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.devices import upload_array
from unsal.learner.networks.dino import LinearProbe
from unsal.learner.postprocessing import LONG_RANGE, WORKING_SIZE, apply_colour_model, fit_colour_model
from unsal.learner.quality import Quality
from unsal.learner.specks import remove_specks

MAX_SPECK_AREA = 0.01  # as a fraction of the photo
# Fractions of the first pass's highest logit, since the scale of the logits varies by model.
MIN_REGION_PEAK = 1 / 3  # a small region with lower logits is a speck
MIN_CROP_PEAK = 0.6  # the network finds an object in any crop, so a crop would enlarge a weak false region

MIN_RECALL = 0.5  # of the current foreground in a crop; a result with less has lost the object, and is discarded

MIN_ZOOM_PIXEL_COUNT = 1_000_000  # smaller photos take one pass at quality "balanced"
MAX_ZOOM_AREA = 0.5  # as a fraction of the photo; a larger crop adds little at the network's own input size
BEST_SCALE = 1.5  # of the network's input size and of WORKING_SIZE
BEST_CROP_COUNT = 3


@dataclass(frozen=True)
class MapRefiner:
    """Changes `saliency_map` (H, W) in place. `logits` (1, 1, y, x) are from the first pass, on the whole `photo`."""

    network: LinearProbe
    photo: np.ndarray
    logits: Tensor
    saliency_map: np.ndarray

    def refine_map(self, quality: Quality) -> None:
        """Run the steps of `quality`, which is "balanced" or "best"."""
        pixel_count = self.saliency_map.size
        self._remove_specks(self.saliency_map, self.logits)
        if pixel_count >= MIN_ZOOM_PIXEL_COUNT:
            for box in self._select_boxes(1):
                if box.area <= MAX_ZOOM_AREA * pixel_count:
                    self._refine_crop(box, scale=1)
        if quality == "best":
            for box in self._select_boxes(BEST_CROP_COUNT):
                self._refine_crop(box, BEST_SCALE)

    def _select_boxes(self, max_count: int) -> list[Box]:
        """Return the largest boxes around the objects that reach MIN_CROP_PEAK."""
        boxes, min_peak = find_object_boxes(self.saliency_map > 0.5), MIN_CROP_PEAK * self.logits.max()
        confident_boxes = (box for box in boxes if self._crop_logits(box, WORKING_SIZE).max() >= min_peak)
        return list(islice(confident_boxes, max_count))

    def _refine_crop(self, box: Box, scale: float) -> None:
        """Predict the map in `box` again, at `scale` times the network's input size."""
        network, crop, working_size = self.network, self.photo[box.slices], round(scale * WORKING_SIZE)
        patch_size = network.backbone.patch_embed.patch_size[0]
        input_size = patch_size * round(scale * network.config.size / patch_size)
        square = unpack_field("photo", upload_array(resize_to_grid(crop, input_size)[None], network.device))
        # The mirrored crop has other errors than the first pass.
        crop_logits = resize(network.compute_logits(square.flip(-1), input_size).flip(-1), working_size)
        first_logits = self._crop_logits(box, working_size)
        # The first pass, which has seen the context, can only add foreground: most of its errors are missed parts.
        logits = network.enhance_logits((crop_logits + torch.maximum(crop_logits, first_logits)) / 2)
        config = LONG_RANGE if scale > 1 else network.mean_field_config
        pixels = torch.from_numpy(crop.copy()).to(network.device).permute(2, 0, 1)[None]
        coefficients = fit_colour_model(logits, square, config, working_size)
        crop_map = apply_colour_model(coefficients, pixels)[0, 0].cpu().numpy()
        self._remove_specks(crop_map, first_logits)
        if crop_map[self.saliency_map[box.slices] > 0.5].mean() >= MIN_RECALL:
            self.saliency_map[box.slices] = crop_map

    def _crop_logits(self, box: Box, size: int) -> Tensor:
        """Return the first pass's logits in `box`, as (1, 1, size, size)."""
        corners = self.logits.new_tensor([[box.top, box.left], [box.bottom, box.right]])
        start, end = (corners / corners.new_tensor(self.saliency_map.shape)).split(1)
        return resample_boxes(self.logits, (start + end) / 2, end - start, size)[0]

    def _remove_specks(self, saliency_map: np.ndarray, first_logits: Tensor) -> None:
        is_supported = first_logits[0, 0] >= MIN_REGION_PEAK * self.logits.max()
        remove_specks(saliency_map, is_supported.cpu().numpy(), MAX_SPECK_AREA * self.saliency_map.size)
