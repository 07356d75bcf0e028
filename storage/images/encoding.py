"""Results as PNG, WebP or JPEG, with tags that identify them and a checksum that detects edits.

A PNG has the tags in text chunks, and a checksum of its pixels. The other formats have them in an XMP packet, with a
checksum of the file, since lossy pixels depend on the decoder.
"""

import io
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.images import png
from unsal.storage.images.colours import composite_on_background
from unsal.storage.images.files import JPEG_SUFFIXES
from unsal.storage.images.metadata import Metadata
from unsal.storage.images.profiles import get_icc_profile

SUFFIX_BY_FORMAT = {"png": ".png", "webp": ".webp", "jpeg": ".jpg"}
FORMAT_BY_SUFFIX = {".png": "png", ".webp": "webp"} | dict.fromkeys(JPEG_SUFFIXES, "jpeg")
MAX_SIDE_BY_FORMAT = {"webp": 16_383, "jpeg": 65_500}
LOSSY_QUALITY = 92

_XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:unsal="urn:unsal:result" {attributes}/></rdf:RDF></x:xmpmeta>'
)
_XMP_SEARCH_BYTES = 1024  # at the start of a JPEG, and at the end of a WebP
_XMP_TAG = re.compile(rb' unsal:(\w+)="([\w.]*)"')
_CHECKSUM_TAG = b'unsal:Checksum="%08x"'


def encode_image(
    pixels: np.ndarray, image_format: str, tags: Mapping[str, str], *, use_palette: bool, metadata: Metadata
) -> bytes:
    """Encode grey, RGB or RGBA uint8 `pixels`. A JPEG has no alpha, so it is composited on white.

    The values of `tags` consist of word characters and dots. Raises InputError if the image is too large.
    """
    if image_format == "png":
        return png.encode_png(pixels, tags, use_palette=use_palette, metadata=metadata)
    if max(pixels.shape) > (max_side := MAX_SIDE_BY_FORMAT[image_format]):
        raise InputError(f"format {image_format} holds at most {max_side:,} pixels on a side: use format png")
    image, file = Image.fromarray(pixels), io.BytesIO()
    parameters: dict[str, Any] = {"quality": LOSSY_QUALITY, "icc_profile": get_icc_profile(metadata)}
    if image_format == "jpeg":
        image = composite_on_background(image, "white") if image.mode == "RGBA" else image
        parameters |= {"subsampling": "4:4:4", "dpi": metadata.dpi or (0, 0)}
    else:
        parameters |= {"lossless": image.mode == "L", "method": 2, "exif": _build_resolution_exif(metadata)}
    attributes = {"Software": "unsal", "Checksum": f"{0:08x}", **tags}
    xmp = _XMP_TEMPLATE.format(attributes=" ".join(f'unsal:{key}="{value}"' for key, value in attributes.items()))
    image.save(file, image_format, xmp=xmp.encode(), **parameters)
    return file.getvalue().replace(_CHECKSUM_TAG % 0, _CHECKSUM_TAG % zlib.crc32(file.getvalue()))


def _build_resolution_exif(metadata: Metadata) -> bytes:
    if not metadata.dpi:
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = metadata.dpi
    exif[ExifTags.Base.ResolutionUnit] = 2  # inches
    return exif.tobytes()


def write_image(path: Path, data: bytes) -> None:
    """Write the output of `encode_image` atomically. Raises InputError unless `is_replaceable`."""
    if not is_replaceable(path):
        raise InputError(f"{path} exists and unsal did not write it as it is: choose another output")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def read_tags(path: Path) -> dict[str, str]:
    """Return the tags of an image that unsal wrote, or an empty dict for any other path."""
    if (image_format := get_format(path)) not in MAX_SIDE_BY_FORMAT:
        return png.read_png_text(path) if image_format else {}
    with suppress(OSError), path.open("rb") as file:  # without Pillow, since every photo of a collection is checked
        if image_format == "webp":
            file.seek(max(0, file.seek(0, os.SEEK_END) - _XMP_SEARCH_BYTES))
        return {key.decode(): value.decode() for key, value in _XMP_TAG.findall(file.read(_XMP_SEARCH_BYTES))}
    return {}


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is absent or an unmodified image of unsal's."""
    if get_format(path) == "png":
        return png.is_replaceable(path)
    with suppress(KeyError, ValueError, OSError):
        checksum = int(read_tags(path)["Checksum"], 16)
        return zlib.crc32(path.read_bytes().replace(_CHECKSUM_TAG % checksum, _CHECKSUM_TAG % 0)) == checksum
    return not path.exists()


def get_format(path: Path) -> str | None:
    """Return the output format that the suffix of `path` names."""
    return FORMAT_BY_SUFFIX.get(path.suffix.lower())
