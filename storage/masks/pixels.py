"""The pixel values of a mask or map file, before an encoding gives them a meaning."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from unsal.storage.images.bit_depth import decode_nominal_range
from unsal.storage.images.colours import VOC_PALETTE, VOID, composite_on_background, has_colour, reduce_channels
from unsal.storage.images.files import open_image
from unsal.storage.images.metadata import apply_orientation

type Colour = tuple[int, ...]  # red, green, blue

WHITE = 255
VOC_VOID: Colour = tuple(VOC_PALETTE[3 * VOID :])
NOISE_AMPLITUDE = 48  # of JPEG compression and resampling


@dataclass(frozen=True)
class MaskPixels:
    values: np.ndarray  # uint8 of shape (H, W) or (H, W, 3), or uint32 of shape (H, W) for more than 8 bits
    is_colour: bool = False
    is_lossy: bool = False
    palette: bytes = b""
    void_colour: Colour | None = None  # of palette index 255, if that index occurs among class indices

    def get_levels(self) -> np.ndarray:
        """Return shape (H, W). The maximum over the channels keeps a class number that only one of them stores."""
        return reduce_channels(np.maximum, self.values) if self.values.ndim == 3 else self.values

    def get_colours(self) -> np.ndarray:
        """Return shape (H, W, 3)."""
        return self.values if self.values.ndim == 3 else np.dstack([self.values] * 3)


def read_mask_pixels(path: Path) -> MaskPixels:
    """Return the upright pixel values of a mask file. Raises `UnreadableImage`."""
    with open_image(path) as image:
        if image.mode.startswith(("I", "F")):
            values = np.nan_to_num(np.asarray(apply_orientation(image)))
            if (values % 1 == 0).all():
                return MaskPixels(values.clip(min=0).astype(np.uint32))
        layer, is_lossy = extract_object_layer(image), image.format in ("JPEG", "MPO", "AVIF", "HEIF")
        if image.mode != "P" or layer.mode != "RGB":
            return MaskPixels(np.asarray(layer), has_colour(layer), is_lossy)
        palette, counts = bytes(image.getpalette() or ()), image.histogram()
        # A quantised image uses index 255 only when it has used the one before; a binary one has no other class.
        has_void = counts[VOID] and not counts[VOID - 1] and any(counts[1:VOID])
        # One of VOC's classes is grey, so a mask may use its palette and show no colour.
        is_colour = has_colour(layer) or palette[:6] == bytes(VOC_PALETTE[:6])
        void_colour = tuple(palette[3 * VOID :]) if has_void else ()
        return MaskPixels(np.asarray(layer), is_colour, is_lossy, palette, void_colour or None)


def extract_object_layer(image: Image.Image) -> Image.Image:
    """Return the alpha channel of a mask or map if that shows the object, or else its colours, in mode L or RGB."""
    image = decode_nominal_range(image, keep_small_integers=True)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opacity = np.asarray(alpha := image.getchannel("A"))
        opaque_levels = np.asarray(image.convert("L"))[opacity == opacity.max()]
        is_black_and_white = np.ptp(opaque_levels) > 128 and not has_colour(image.convert("RGB"))
        if np.ptp(opacity) and not is_black_and_white:  # a cut-out, or one colour on a transparent background
            return alpha
    return image if image.mode == "L" else composite_on_background(image, "black")


def scale_levels(levels: np.ndarray, full_scale: int) -> np.ndarray:
    """Scale to uint8, with `full_scale` as 255. No positive value becomes 0, since it may be a class number."""
    if levels.dtype == np.uint8:
        return levels
    return np.maximum(np.rint(levels * (WHITE / full_scale)), levels > 0).astype(np.uint8)


def measure_distance(colours: np.ndarray, reference: Colour) -> np.ndarray:
    """Return the largest difference in any channel, for `colours` of shape (..., 3)."""
    return reduce_channels(np.maximum, np.abs(colours - np.array(reference, np.int16)))
