"""The PNG encoder. It marks its files, and overwrites only an unmodified file with that mark."""

import io
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.images.colours import VOC_PALETTE
from unsal.storage.images.files import UnreadableImage, open_image
from unsal.storage.images.metadata import Metadata

_HEADER_LENGTH = 33  # the signature and the IHDR chunk


def convert_to_uint8(saliency_map: np.ndarray) -> np.ndarray:
    """Scale floats in [0, 1] to uint8 of the same shape, rounding halves up."""
    return (saliency_map * np.float32(255) + np.float32(0.5)).astype(np.uint8)


def encode_png(
    pixels: np.ndarray,
    text: Mapping[str, str] | None = None,
    *,
    use_palette: bool = False,
    metadata: Metadata | None = None,
) -> bytes:
    """Encode grey, RGB or RGBA uint8 `pixels` with `text` chunks. With `use_palette`, values index VOC's palette."""
    chunks, metadata = PngImagePlugin.PngInfo(), metadata or Metadata()
    for chunk_type, data in metadata.colour_chunks.items():
        chunks.add(chunk_type, data)
    for key, value in {"Software": "unsal", "Checksum": _compute_checksum(pixels), **(text or {})}.items():
        chunks.add_text(key, value)
    is_colour = pixels.ndim == 3
    image, file = Image.fromarray(pixels[:1, :1] if is_colour else pixels), io.BytesIO()
    if use_palette:
        image.putpalette(VOC_PALETTE)
    image.save(file, "PNG", pnginfo=chunks, compress_level=1, icc_profile=metadata.icc_profile, dpi=metadata.dpi)
    return _replace_pixels(file.getvalue(), pixels) if is_colour else file.getvalue()


def _replace_pixels(template: bytes, pixels: np.ndarray) -> bytes:
    """Return a PNG of `pixels` with the ancillary chunks of the one-pixel PNG `template`.

    imagecodecs writes no such chunks, but with one fixed filter it encodes a photo three times as fast as Pillow.
    """
    from imagecodecs import PNG, png_encode

    encoded = png_encode(np.ascontiguousarray(pixels), level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB)
    chunks = template[_HEADER_LENGTH : template.rindex(b"IDAT") - 4]  # a chunk starts with its length
    return b"".join([encoded[:_HEADER_LENGTH], chunks, encoded[_HEADER_LENGTH:]])


def write_png(path: Path | str, image: np.ndarray | bytes) -> None:
    """Write a uint8 array, or the output of `encode_png`, atomically. Raises InputError unless `is_replaceable`."""
    if not is_replaceable(Path(path)):
        raise InputError(f"{path} exists and unsal did not write it as it is: choose another output directory")
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(image if isinstance(image, bytes) else encode_png(image))


def read_png_text(path: Path | str) -> dict[str, str]:
    """Return the text chunks of a PNG that unsal wrote, or an empty dict for any other path."""
    with suppress(UnreadableImage), open_image(path) as image:
        if has_software_tag(image):
            return {str(key): value for key, value in image.info.items() if isinstance(value, str)}
    return {}


def read_source_digest(path: Path) -> str | None:
    """Return the digest of the photo from which unsal made the mask at `path`, if it is recorded."""
    return read_png_text(path).get("Source")


def has_software_tag(image: Image.Image) -> bool:
    return image.info.get("Software") == "unsal"


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is absent or an unmodified PNG of unsal's. Some editors keep the mark when they save."""
    with suppress(UnreadableImage), open_image(path) as image:
        return has_software_tag(image) and image.info.get("Checksum") == _compute_checksum(np.asarray(image))
    return not path.exists()


def _compute_checksum(pixels: np.ndarray) -> str:
    return str(zlib.crc32(np.ascontiguousarray(pixels).data))
