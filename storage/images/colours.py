"""Pascal VOC's palette, and operations on colour channels."""

import numpy as np
from PIL import Image

VOID = 255  # the class index of unlabelled pixels
# VOC distributes the bits of a class index over red, green and blue, each from its highest bit down.
VOC_PALETTE = [
    sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for index in range(256)
    for channel in range(3)
]


def composite_on_background(image: Image.Image, background: str) -> Image.Image:
    """Return `image` in mode RGB, alpha-composited on the colour `background`."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer, canvas = image.convert("RGBA"), Image.new("RGB", image.size, background)
    canvas.paste(layer, mask=layer)
    return canvas


def has_colour(image: Image.Image) -> bool:
    """Return whether the mode is RGB and a pixel's channels differ by more than lossy compression of grey causes."""
    if image.mode != "RGB":
        return False
    pixels = np.asarray(image)
    return bool((reduce_channels(np.maximum, pixels) - reduce_channels(np.minimum, pixels)).max() > 48)


def reduce_channels(operation: np.ufunc, colours: np.ndarray) -> np.ndarray:
    """Reduce the last axis of `colours`, of shape (..., 3). This is far faster than `operation.reduce` on that axis."""
    return operation(operation(colours[..., 0], colours[..., 1]), colours[..., 2])
