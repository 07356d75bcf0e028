"""The photo decoder. Its output is upright 8-bit RGB, as a viewer displays the photo."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from unsal.storage.images import bit_depth
from unsal.storage.images.colours import composite_on_background
from unsal.storage.images.files import UnreadableImage, open_image, translate_errors
from unsal.storage.images.memory import BYTES_PER_PIXEL, reserve_memory
from unsal.storage.images.metadata import Metadata, apply_orientation, convert_to_rgb, read_metadata, read_orientation


@dataclass(frozen=True)
class DecodedPhoto:
    """`pixels` is the model's input, as from `read_photo`. `colours` is RGB as `metadata` describes it, unblended."""

    pixels: np.ndarray
    colours: np.ndarray
    alpha: np.ndarray | None = None  # None if every pixel is opaque
    metadata: Metadata = field(default_factory=Metadata)


def read_photo(path: Path | str, *, min_size: int | None = None) -> np.ndarray:
    """Return RGB uint8 of shape (H, W, 3), composited on white. Raises `UnreadableImage`.

    With `min_size`, a large photo may be downscaled, which is much faster; both sides stay at least `min_size`.
    """
    with open_image(path) as image:
        if min_size:
            image.draft("RGB", (min_size, min_size))
        with reserve_memory(image.width * image.height * BYTES_PER_PIXEL["pixels"]):
            photo = composite_on_background(_decode_upright(image), "white")
            if min_size and (factor := min(photo.size) // min_size) > 1:
                photo = photo.reduce(factor)
            return np.array(photo)


def decode_photo(source: Path | str | Image.Image, *, with_colours: bool = True) -> DecodedPhoto:
    """Decode a file, or a PIL image without modifying it. Raises `UnreadableImage`.

    Without `with_colours`, only `pixels` is meaningful.
    """
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        with translate_errors(filename or "the image"):
            if not all(source.size) or (getattr(source, "tile", None) and not getattr(source, "fp", None)):
                raise ValueError("it is empty, or was closed before its pixels were loaded")
            if not (filename and _must_reopen_file(source, filename)):
                return _decode_image(source, with_colours)
        source = filename
    with open_image(source) as image:
        return _decode_image(image, with_colours)


def is_rescaled(path: Path | str) -> bool:
    """Return whether the decoded photo differs from one scaled by its sample type's range, as 12 bits in 16 do."""
    with open_image(path) as image:
        if not bit_depth.has_high_bit_depth(image):
            return False
        with reserve_memory(2 * image.width * image.height * BYTES_PER_PIXEL["pixels"]):
            scaled = _decode_upright(image)
            return scaled is not image and scaled.tobytes() != bit_depth.decode_nominal_range(image).tobytes()


def _must_reopen_file(image: Image.Image, filename: str) -> bool:
    """Return whether `image` equals its file, and loading may have dropped low bytes or added trailing EXIF."""
    if image.format not in ("PNG", "TIFF"):
        return False
    image.load()
    if bit_depth.is_dark(image) or read_orientation(image) != 1:
        with suppress(UnreadableImage), open_image(filename) as original:
            original.load()
            return original == image
    return False


def _decode_image(image: Image.Image, with_colours: bool) -> DecodedPhoto:
    metadata = read_metadata(image) if with_colours else Metadata()
    upright = _decode_upright(image)
    pixels = np.array(composite_on_background(upright, "white"))
    if not with_colours:
        return DecodedPhoto(pixels, pixels)
    alpha = np.array(upright.convert("RGBA").getchannel("A")) if upright.has_transparency_data else None
    rgb, metadata = convert_to_rgb(upright, metadata)
    colours = pixels if rgb is upright and alpha is None else np.array(rgb)
    return DecodedPhoto(pixels, colours, None if alpha is None or alpha.min() == 255 else alpha, metadata)


def _decode_upright(image: Image.Image) -> Image.Image:
    """Return the upright image with 8 bits per sample, scaled from the range that its values use."""
    orientation, file = read_orientation(image), getattr(image, "fp", None)
    if bit_depth.has_high_bit_depth(image):
        if image.mode not in ("RGB", "RGBA"):
            image = bit_depth.scale_grey(image)
        elif file and bit_depth.is_dark(image):
            if image.format == "TIFF":
                return apply_orientation(bit_depth.HighBitDepthTiffFile(file))
            image = bit_depth.decode_16_bit_png(file)
    return apply_orientation(image, orientation)
