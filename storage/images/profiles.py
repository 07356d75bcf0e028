"""ICC profiles of RGB colour spaces, and conversion between them."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from PIL import Image, ImageCms

from unsal.storage.images.metadata import Metadata

_D65 = (0.3127, 0.3290)
# The xy chromaticities of white, red, green and blue, by their code in ITU-T H.273: sRGB, BT.2020 and Display P3.
_CHROMATICITIES = {
    1: (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_LINEAR_TRANSFER = 8
_PNG_SCALE = 100_000  # of the integers in gAMA and cHRM


def get_icc_profile(metadata: Metadata) -> bytes | None:
    """Return the ICC profile of the colour space that `metadata` describes, or None for sRGB.

    A profile is built from PNG colour chunks. An HDR transfer function has no ICC equivalent, and is taken as sRGB's.
    """
    chunks = metadata.colour_chunks
    if metadata.icc_profile or not chunks or (b"sRGB" in chunks and b"cICP" not in chunks):
        return metadata.icc_profile
    with suppress(
        struct.error, KeyError, ZeroDivisionError, RuntimeError
    ):  # an invalid chunk is ignored, as in viewers
        if b"cICP" in chunks:
            primaries, transfer = struct.unpack("BB2x", chunks[b"cICP"])
            return _build_profile(_CHROMATICITIES[primaries], 1.0 if transfer == _LINEAR_TRANSFER else None)
        points = [value / _PNG_SCALE for value in struct.unpack(">8I", chunks[b"cHRM"])] if b"cHRM" in chunks else None
        gamma = _PNG_SCALE / int.from_bytes(chunks[b"gAMA"]) if b"gAMA" in chunks else None
        return _build_profile(points or _CHROMATICITIES[1], gamma)
    return None


def _build_profile(chromaticities: Sequence[float], gamma: float | None) -> bytes:
    """Return a matrix profile whose curve is `gamma`, or else sRGB's."""
    import imagecodecs

    levels = np.linspace(0, 1, 256, dtype=np.float32)
    curve = levels**gamma if gamma else np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    white, primaries = chromaticities[:2], chromaticities[2:]
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, transferfunction=curve)


def convert_colour_space(image: Image.Image, source: Metadata, target: Metadata) -> Image.Image:
    """Return the RGB `image` in the colour space of `target`. A corrupt profile is ignored, as in viewers."""
    profiles = get_icc_profile(source), get_icc_profile(target)
    if profiles[0] != profiles[1]:
        with suppress(ImageCms.PyCMSError):
            first, second = (io.BytesIO(data) if data else ImageCms.createProfile("sRGB") for data in profiles)
            return cast(Image.Image, ImageCms.profileToProfile(image, first, second))
    return image
