"""The region that a click adds to a mask, or removes from it.

A logistic regression on a few features of each pixel decides whether the pixel changes with the clicked one. Most of
the features compare the encoder's tokens. The connected region is then aligned with the photo's edges.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage, special
from torch.nn import functional

from unsal.learner.data.dataset import unpack_field
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.model import Model
from unsal.learner.networks.dino import LinearProbe
from unsal.learner.postprocessing import SHORT_RANGE, WORKING_SIZE, apply_colour_model, fit_colour_model

SIZE = 96  # the side of the square on which a region is found
TEMPERATURE = 0.1  # of the softmax that averages over similar patches
COLOUR_PATCH_COUNT = 24  # on each side, for a network without tokens
COLOUR_SIGMA = 25  # in Lab units
CLICK_LOGIT_PER_DEPTH, MAX_CLICK_LOGIT = 0.15, 2.5  # the clicked pixel has at least this logit; others rise with it
MAX_EXTENSION_DEPTH = 6  # in pixels of SIZE: a click that is further from the mask adds a new object
MARGIN = 2  # in pixels of SIZE: how far the alignment may extend a region
LOGIT_GAIN, MAX_LOGIT = 4, 10

# By `classify_click`, in the order of `compute_features`. `benchmarks/clicks.py --fit` fits them.
COEFFICIENTS = {
    "extend": (-5.83, 2.64, -1.26, 6.36, 1.69, -7.61, -0.63, 2.77, -0.17, 0.01),
    "add": (-3.7, 3.08, -9.26, 1.87, 5.87, -13.15, -0.57, 1.26, 0.16, 0.22),
    "remove": (1.5, 2.63, 8.26, 5.17, -1.89, -4.34, -1.01, 0.77, -0.42, -0.05),
}


@dataclass(frozen=True)
class Click:
    x: float  # in [0, 1], as a fraction of the photo's width
    y: float
    adds: bool

    def locate_pixel(self, size: int) -> tuple[int, int]:
        """Return the (row, column) of the click on a square of side `size`."""
        return min(int(self.y * size), size - 1), min(int(self.x * size), size - 1)


class RegionSelector:
    """Answers clicks on `photo`, RGB uint8 (H, W, 3).

    `tokens` (D, n, n) describe the patches of the photo on a square. Without them, patches are compared by colour.
    """

    def __init__(self, photo: np.ndarray, tokens: np.ndarray | None) -> None:
        self.photo, self.square = photo, resize_to_grid(photo, WORKING_SIZE)
        self.colours = cv2.cvtColor(_resize(self.square, SIZE) / 255, cv2.COLOR_RGB2Lab)
        if tokens is None:
            patches = torch.from_numpy(_resize(self.colours, COLOUR_PATCH_COUNT)).flatten(0, 1)
            similarity = (-(torch.cdist(patches, patches) / COLOUR_SIGMA).square() / 2).exp()
        else:
            directions = functional.normalize(torch.from_numpy(tokens).flatten(1).float(), dim=0)
            similarity = directions.T @ directions
        self.similarity = similarity.numpy()
        self.patch_count = round(len(self.similarity) ** 0.5)  # on each side
        self.averaging = special.softmax(self.similarity / TEMPERATURE, axis=1)

    def select_region(self, mask: np.ndarray, click: Click) -> np.ndarray:
        """Return the opacity, float32 (H, W) in [0, 1], with which `click` paints over or erases `mask`.

        `mask` is the photo's current map in [0, 1], at any size.
        """
        is_editable = find_editable_pixels(mask, click)
        region, logits = self.find_region(is_editable, click)
        zone = ndimage.binary_dilation(region, np.ones((3, 3), bool), MARGIN)
        # Positive where the result has the click's value. The zone also covers the soft edge of a removed object.
        logits = np.where(is_editable, LOGIT_GAIN * np.where(region, logits, -np.abs(logits)), MAX_LOGIT)
        coarse = torch.from_numpy(logits.clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32))[None, None]
        colour_model = fit_colour_model(coarse, unpack_field("photo", torch.from_numpy(self.square[None])), SHORT_RANGE)
        aligned = apply_colour_model(colour_model, torch.from_numpy(self.photo).permute(2, 0, 1)[None])[0, 0].numpy()
        return aligned * cv2.resize(zone.astype(np.float32), aligned.shape[::-1])

    def find_region(self, is_editable: np.ndarray, click: Click) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels that change, and each pixel's logit of changing, as (SIZE, SIZE) like `is_editable`."""
        coefficients = np.array(COEFFICIENTS[classify_click(is_editable, click)], np.float32)
        logits = self.compute_features(is_editable, click) @ coefficients
        pixel = click.locate_pixel(SIZE)
        click_logit = min(CLICK_LOGIT_PER_DEPTH * _measure_depth(is_editable, pixel), MAX_CLICK_LOGIT)
        logits += max(0, click_logit - logits[pixel])
        components, _ = ndimage.label(is_editable & (logits > 0))
        return components == components[pixel], logits

    def compute_features(self, is_editable: np.ndarray, click: Click) -> np.ndarray:
        """Return float32 (SIZE, SIZE, feature): the inputs of the logistic regression."""
        pixel = click.locate_pixel(SIZE)
        distances = np.hypot(np.arange(SIZE)[:, None] - pixel[0], np.arange(SIZE) - pixel[1])
        clicked_patches = self._pool(np.maximum(0, SIZE / self.patch_count - distances))
        click_similarity = self.similarity @ (clicked_patches / clicked_patches.sum())
        smoothed = self._upsample(self.averaging @ (self.averaging @ click_similarity))
        lowest = smoothed[is_editable].min()
        editable = self._pool(is_editable)
        dissimilar = editable * (click_similarity < np.average(click_similarity, weights=editable)) + 1e-6
        border = np.pad(np.zeros((self.patch_count - 2,) * 2, np.float32), 1, constant_values=1).ravel()
        colour_distances = np.linalg.norm(self.colours - cv2.blur(self.colours, (3, 3))[pixel], axis=2)
        depth = _measure_depth(is_editable, pixel)
        unchanged_similarity = self._upsample(self.averaging @ (1 - editable))
        features = (
            1,
            ((smoothed - lowest) / (smoothed[pixel] - lowest + 0.02)).clip(0, 1.2),  # similarity to the click
            self._upsample(self.averaging @ (self.averaging @ border)),  # to the photo's border
            unchanged_similarity,  # to what already has the click's value
            unchanged_similarity[pixel],
            self._upsample(self.similarity @ dissimilar / dissimilar.sum()),  # to what is unlike the click
            np.log(colour_distances + 5),
            np.log(depth + 1),  # a click near the mask's boundary means a small change
            np.log(distances + 2),
            np.minimum(distances / (depth + 1), 8),
        )
        return np.stack(np.broadcast_arrays(*features), axis=2).astype(np.float32)

    def _pool(self, pixels: np.ndarray) -> np.ndarray:
        return _resize(pixels, self.patch_count).ravel()

    def _upsample(self, patches: np.ndarray) -> np.ndarray:
        return cv2.resize(patches.reshape(self.patch_count, -1), (SIZE, SIZE))


@torch.inference_mode()
def encode_tokens(model: Model, photo: np.ndarray) -> np.ndarray | None:
    """Return the last layer's tokens (D, n, n) of `photo`, RGB uint8 (H, W, 3). None if the network has no tokens."""
    if not isinstance(model.network, LinearProbe):
        return None
    square = unpack_field("photo", torch.from_numpy(resize_to_grid(photo, model.grid_size)[None]).to(model.device))
    return model.network.compute_logits_and_tokens({"photo": square})[1][0].cpu().numpy()


def find_editable_pixels(mask: np.ndarray, click: Click) -> np.ndarray:
    """Return bool (SIZE, SIZE): where `click` would change `mask`, a map in [0, 1]. That includes the click's pixel."""
    is_editable = (_resize(mask, SIZE) > 0.5) != click.adds
    is_editable[click.locate_pixel(SIZE)] = True
    return is_editable


def classify_click(is_editable: np.ndarray, click: Click) -> str:
    """Return the key of `COEFFICIENTS` for `click`."""
    if not click.adds:
        return "remove"
    return "extend" if _measure_depth(is_editable, click.locate_pixel(SIZE)) <= MAX_EXTENSION_DEPTH else "add"


def _measure_depth(is_editable: np.ndarray, pixel: tuple[int, int]) -> float:
    """Return the distance from `pixel` to the nearest one that is not editable, or lies outside the photo."""
    return float(ndimage.distance_transform_edt(np.pad(is_editable, 1))[1:-1, 1:-1][pixel])


def _resize(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
