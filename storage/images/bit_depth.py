"""Conversion of integer and float samples to 8 bits, by the range that the values use."""

import logging
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from unsal.storage.images.metadata import apply_orientation

BIT_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 31, 32)
_SIGNED_FORMAT, _WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 2, 0, 1, 2  # values of TIFF tags


def scale_to_8_bit(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` to uint8 of the same shape.

    Integers are taken to have the smallest of BIT_DEPTHS that holds them. Floats span [0, 1], [-1, 1] or their values.
    """
    low, high = _find_range(samples)
    span, values = high - low, samples.astype(np.float32)
    if samples.dtype.kind == "f" and not 32 <= span < 2**32:
        if span >= 1 / 32 and max(-low, high) < 2:
            low, span = (-1, 2) if low else (0, 1)
        values -= low
        values *= 255 / (span or 1)
    else:
        depth = next(depth for depth in BIT_DEPTHS if span < 2**depth)
        if 8 < depth < 16 and not (samples % 257).any():  # a dark 8-bit image, widened to the full 16 bits
            depth = 16
        if low and max(-low, high + 1) <= 2 ** (depth - 1):
            low = -(2 ** (depth - 1))
        values -= low
        values /= 257 if depth == 16 else 2 ** (depth - 8)
        if depth not in (8, 16):
            np.floor(values, out=values)  # inverts both a left shift and a multiplication to the full range
    return np.rint(np.nan_to_num(values, copy=False), out=values).clip(0, 255, out=values).astype(np.uint8)


def _find_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the finite extrema. The minimum is 0 for unsigned data, despite a negative no-data value or undershoot."""
    if samples.dtype.kind == "f":
        samples = samples[np.isfinite(samples)]
    if not samples.size:
        return 0, 0
    low, high = float(samples.min()), float(samples.max())
    if low < 0 and (second_lowest := float(samples.min(where=samples > low, initial=high))) < -max(high, 0) / 4:
        return second_lowest if low < 2 * second_lowest else low, high
    return 0, max(high, 0)


def decode_nominal_range(image: Image.Image, *, keep_small_integers: bool = False) -> Image.Image:
    """Return the upright image, with integer or float grey scaled to 8 bits by the nominal range of its type.

    With `keep_small_integers`, integers that all fit in 8 bits, such as class indices, are not scaled.
    """
    image = apply_orientation(image)
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode == "F" and values.max() < 2:
        values *= 255
    elif values.max() > 255 or not (keep_small_integers or image.mode == "F"):
        values /= 257
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether the samples are not unsigned integers of at most 8 bits. For colour, call before `load`."""
    if image.mode.startswith(("I", "F")) or _get_tag(image, ExifTags.Base.SampleFormat) == _SIGNED_FORMAT:
        return True
    tiles = getattr(image, "tile", []) if image.format in ("PNG", "TIFF") else []
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in tiles)


def _get_tag(image: Image.Image, tag: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) else value


def is_dark(image: Image.Image) -> bool:
    """Return whether an RGB or RGBA image could be the high bytes of samples with at most 14 bits."""
    return image.mode in ("RGB", "RGBA") and all(high < 64 for _, high in np.array(image.getextrema())[:3])


def scale_grey(image: Image.Image) -> Image.Image:
    """Scale a grey image to mode L, or to LA if one value is transparent."""
    samples = np.asarray(image)
    if hasattr(image, "tag_v2") and image.mode in ("L", "I"):  # Pillow reads int8 as uint8, and uint32 as int32
        is_signed = _get_tag(image, ExifTags.Base.SampleFormat) == _SIGNED_FORMAT
        samples = samples.view(f"{'i' if is_signed else 'u'}{samples.itemsize}")
    levels = scale_to_8_bit(samples)
    if _get_tag(image, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:  # Pillow inverts only up to 8 bits
        levels = 255 - levels
    if "transparency" in image.info:
        levels = np.dstack([levels, (samples != image.info["transparency"]) * np.uint8(255)])
    return Image.fromarray(levels)


def decode_16_bit_png(file: IO[bytes]) -> Image.Image:
    """Decode a colour PNG from all 16 bits of each sample, of which Pillow keeps only the high byte."""
    import imagecodecs

    file.seek(0)
    return _scale_channels(imagecodecs.png_decode(file.read()))


def _scale_channels(samples: np.ndarray) -> Image.Image:
    """Scale grey or RGB samples of shape (H, W, C). An alpha channel may have a larger range than the colours."""
    colour_count = 3 if samples.shape[2] >= 3 else 1
    levels = scale_to_8_bit(samples[..., :colour_count])
    if samples.shape[2] > colour_count:
        levels = np.dstack([levels, scale_to_8_bit(samples)[..., -1]])
    return Image.fromarray(levels)


class HighBitDepthTiffFile(ImageFile.ImageFile):
    """A TIFF that Pillow truncates or cannot open: float, signed or 16-bit colour, and float16 or float64 grey."""

    format = "HIGH_BIT_DEPTH_TIFF"

    def _open(self) -> None:
        import tifffile

        assert self.fp is not None
        self.fp.seek(0)
        logger = logging.getLogger("tifffile")
        logger.addHandler(handler := logging.NullHandler())  # or each corrupt tag is printed to standard error
        try:
            self._page = page = tifffile.TiffFile(tifffile.FileHandle(self.fp, name="image")).pages.first
        except tifffile.TiffFileError as error:
            raise SyntaxError(str(error)) from error
        finally:
            logger.removeHandler(handler)
        modes = {(_BLACK_IS_ZERO, False): "F", (_BLACK_IS_ZERO, True): "LA", (_RGB, False): "RGB", (_RGB, True): "RGBA"}
        has_alpha = any(page.extrasamples[:1])
        if page.dtype is None or page.dtype.kind not in "uif" or (page.photometric, has_alpha) not in modes:
            raise SyntaxError("unsupported sample format")
        self._mode, self._size = modes[page.photometric, has_alpha], (page.imagewidth, page.imagelength)
        if page.samplesperpixel < len(self.mode) or not all(isinstance(side, int) for side in page.shaped):
            raise SyntaxError("invalid dimensions")
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        exif[ExifTags.Base.ResolutionUnit] = int(page.resolutionunit)
        exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = page.resolution
        self.info = {"exif": exif.tobytes(), "icc_profile": page.iccprofile}

    def load(self) -> Any:
        if self._im is None:
            segment_ends = map(sum, zip(self._page.dataoffsets, self._page.databytecounts, strict=True))
            if max(segment_ends) > self._page.parent.filehandle.size:  # tifffile would pad it with zeros
                raise OSError("image file is truncated")
            # The axes are (planar channel, depth, height, width, interleaved channel).
            samples = np.moveaxis(self._page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
            samples = samples.reshape(self.height, self.width, -1)[..., : len(self.mode)]
            is_grey = self.mode == "F"
            image = Image.fromarray(samples[..., 0].astype(np.float32)) if is_grey else _scale_channels(samples)
            self.im = image.copy().im
        return Image.Image.load(self)
