"""A photo at the working size, with the intermediate results that labellers share."""

from functools import cached_property

import cv2
import numpy as np

from unsal.handcrafted.primitives.regions import Regions, get_border_strips
from unsal.handcrafted.primitives.slic import compute_superpixels

WORKING_SIZE = 400  # of the longer side: the methods' constants were tuned on photos of about 400 x 300
MIN_SIDE = 100  # narrower photos are widened, so that some superpixels do not touch the border
BACKGROUND_TOLERANCE = 4  # grey levels


class Scene:
    """RGB uint8 pixels (H, W, 3) and cached results derived from them. Labellers must not modify either."""

    def __init__(self, rgb: np.ndarray) -> None:
        # With one memory layout, numba compiles one version of each kernel.
        self.rgb = np.require(rgb, requirements=["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all pixels have the same colour."""
        pixels = self.rgb.reshape(-1, 3)
        return np.array_equal(pixels[1:], pixels[:-1])

    @cached_property
    def has_uniform_background(self) -> bool:
        """Whether over two thirds of the border pixels have one colour, as in a studio photo or a cut-out."""
        border = np.concatenate([strip.reshape(-1, 3) for strip in get_border_strips(self.rgb[::4, ::4], width=2)])
        matches_median = np.abs(border - np.median(border, axis=0)).max(axis=1) <= BACKGROUND_TOLERANCE
        return bool(matches_median.mean() > 2 / 3)

    @cached_property
    def superpixels(self) -> Regions:
        """About 250 SLIC superpixels."""
        return Regions(compute_superpixels(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2Lab), 250, compactness=20), self.rgb)


def compute_working_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Scale (height, width) so that the longer side is WORKING_SIZE and the shorter is at least MIN_SIDE."""
    return tuple(max(MIN_SIDE, round(side * WORKING_SIZE / max(shape))) for side in shape)


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize to (height, width): by area averaging if neither side grows, otherwise bilinearly."""
    if image.shape[:2] == shape:
        return image
    is_downscaling = shape[0] <= image.shape[0] and shape[1] <= image.shape[1]
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)
