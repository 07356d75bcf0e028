"""Image metadata: orientation, and the colour space and resolution that a cut-out or overlay inherits from a photo."""

import io
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, cast

from PIL import ExifTags, Image, ImageCms, PngImagePlugin

AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
_ICC_COLOUR_SPACE = slice(16, 20)
_ICC_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_UNSPECIFIED, _SRGB_CODES = 2, (1, 13)  # colour primaries and transfer characteristics, as in ITU-T H.273
_UNITS_PER_INCH = {2: 1, 3: 2.54}  # by EXIF's ResolutionUnit


@dataclass(frozen=True)
class Metadata:
    icc_profile: bytes | None = None
    colour_chunks: Mapping[bytes, bytes] = field(default_factory=dict)  # PNG chunks by their type
    dpi: tuple[float, float] | None = None


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that is still to be applied. Pillow applies a TIFF's orientation itself."""
    return 1 if image.format == "TIFF" else _read_exif(image).get(ExifTags.Base.Orientation, 1)


def apply_orientation(image: Image.Image, orientation: int | None = None) -> Image.Image:
    """Load `image` and return it upright. `orientation` defaults to the image's EXIF orientation."""
    transposition = _TRANSPOSITIONS.get(read_orientation(image) if orientation is None else orientation)
    image.load()
    return image if transposition is None else image.transpose(transposition)


def _read_exif(image: Image.Image) -> dict[int, Any]:
    """Return the orientation and resolution tags. A corrupt tag is ignored, as in viewers."""
    tags: dict[int, Any] = {}
    for tag in (ExifTags.Base[name] for name in ("Orientation", "XResolution", "YResolution", "ResolutionUnit")):
        with suppress(KeyError, IndexError, SyntaxError, struct.error):
            tags[tag] = Image.Image.getexif(image)[tag]  # the PNG plugin's getexif decodes the pixels
    return tags


def read_metadata(image: Image.Image) -> Metadata:
    """Read the colour space and resolution. Call before `load`, which closes the file and drops TIFF orientation."""
    exif, chunks = _read_exif(image), {}
    if image.format == "PNG" and (file := getattr(image, "fp", None)):
        chunks = _read_colour_chunks(file)
    elif nclx := image.info.get("nclx_profile"):
        codes = nclx["color_primaries"], nclx["transfer_characteristics"]
        if _UNSPECIFIED not in codes and codes != _SRGB_CODES and not image.info.get("icc_profile"):
            chunks = {b"cICP": bytes([*codes, 0, 1])}  # RGB, full range
    profile = image.info.get("icc_profile")
    return Metadata(profile if isinstance(profile, bytes) else None, chunks, _read_dpi(image, exif))


def _read_colour_chunks(file: IO[bytes]) -> dict[bytes, bytes]:
    """Parse the colour chunks of a PNG, since Pillow does not report cICP."""
    chunks, position = {}, file.tell()
    file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
        length, name = struct.unpack(">I4s", header)
        chunks[name] = file.read(length + 4)[:length]
    file.seek(position)
    return {name: chunks[name] for name in _COLOUR_CHUNKS if name in chunks}


def _read_dpi(image: Image.Image, exif: Mapping[int, Any]) -> tuple[float, float] | None:
    """Return the (horizontal, vertical) resolution after orientation."""
    # Without a JFIF unit, Pillow reports a JPEG's horizontal resolution twice, or else 72.
    is_from_exif = image.format in ("JPEG", "MPO") and image.info.get("jfif_unit") not in (1, 2)
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if is_from_exif or "dpi" not in image.info:
            factor = _UNITS_PER_INCH[exif.get(ExifTags.Base.ResolutionUnit, 2)]
            x, y = (float(exif[tag]) * factor for tag in (ExifTags.Base.XResolution, ExifTags.Base.YResolution))
        else:
            x, y = map(float, image.info["dpi"])
        orientation = image.info.get("original_orientation") or exif.get(ExifTags.Base.Orientation)  # HEIF's, or any
        if 1 < x < 1e8 and 1 < y < 1e8:  # TIFF's default is 1, and PNG holds 2**32 pixels per metre
            return (y, x) if orientation in AXIS_SWAPPING_ORIENTATIONS else (x, y)
    return None


def convert_to_rgb(image: Image.Image, metadata: Metadata) -> tuple[Image.Image, Metadata]:
    """Return `image` in RGB without alpha, and its metadata. A profile that an RGB PNG cannot hold is applied."""
    profile = metadata.icc_profile or b""
    profile_mode = _ICC_MODES.get(profile[_ICC_COLOUR_SPACE])
    rgb = image.convert("RGBA") if image.has_transparency_data else image
    rgb = rgb if rgb.mode == "RGB" else rgb.convert("RGB")
    if profile_mode == "RGB" and image.mode != "CMYK" and len(profile) < PngImagePlugin.MAX_TEXT_CHUNK:
        return rgb, metadata
    # A profile that is corrupt, or does not match the pixels, is ignored as in viewers.
    if profile_mode == {"CMYK": "CMYK", "P": "RGB"}.get(image.mode, Image.getmodebase(image.mode)):
        with suppress(ImageCms.PyCMSError):
            source = image if image.mode == profile_mode else rgb.convert(profile_mode)
            srgb_profile = ImageCms.createProfile("sRGB")
            srgb = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb_profile, outputMode="RGB")
            return cast(Image.Image, srgb), Metadata(None, {b"sRGB": b"\0"}, metadata.dpi)
    return rgb, replace(metadata, icc_profile=None)
