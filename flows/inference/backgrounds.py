"""New backgrounds for a cut-out: a colour, an image, or the photo's own background, blurred."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from unsal.flows.inference.options import BLUR, parse_colour
from unsal.storage.images.decoding import DecodedPhoto
from unsal.storage.images.metadata import Metadata
from unsal.storage.images.profiles import convert_colour_space

BLUR_GRID_SIZE = 256  # the longer side of the copy that is blurred
BLUR_SIGMA = 4.0  # in pixels of that copy


def replace_background(
    photo: DecodedPhoto,
    colours: np.ndarray,
    alpha: np.ndarray,
    box: tuple[slice, slice],
    background: str | DecodedPhoto,
) -> np.ndarray:
    """Return the `box` of the foreground `colours` and `alpha` over `background`, as RGB in the photo's colour space.

    An image is scaled to cover the box, and centred.
    """
    size = alpha[box].shape[::-1]
    if isinstance(background, DecodedPhoto):
        pixels = background.colours if background.alpha is None else background.pixels
        canvas = convert_colour_space(ImageOps.fit(Image.fromarray(pixels), size), background.metadata, photo.metadata)
    elif background == BLUR:
        canvas = Image.fromarray(_blur_background(photo, alpha)[box])
    else:
        sample = convert_colour_space(Image.new("RGB", (1, 1), parse_colour(background)), Metadata(), photo.metadata)
        canvas = Image.new("RGB", size, sample.getpixel((0, 0)))
    canvas.paste(Image.fromarray(colours[box]), mask=Image.fromarray(alpha[box]))
    return np.array(canvas)


def _blur_background(photo: DecodedPhoto, alpha: np.ndarray) -> np.ndarray:
    """Blur by normalised convolution, in which the foreground has almost no weight and so leaves no halo."""
    height, width = alpha.shape
    grid_size = [max(1, round(side * BLUR_GRID_SIZE / max(height, width))) for side in (width, height)]
    pixels = photo.colours if photo.alpha is None else photo.pixels  # colours under transparent pixels stay hidden
    small, coverage = (cv2.resize(image, grid_size, interpolation=cv2.INTER_AREA) for image in (pixels, alpha))
    weight = (1 - coverage[..., None] / np.float32(255)) ** 4 + np.float32(1e-3)
    blurred: np.ndarray = cv2.GaussianBlur(np.dstack([small * weight, weight]), (0, 0), BLUR_SIGMA)
    return cv2.resize(cv2.convertScaleAbs(blurred[..., :3] / blurred[..., 3:]), (width, height))
