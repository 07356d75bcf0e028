"""Opening of image files: formats, the size limit, errors, and queries that read only the header."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, ClassVar

import numpy as np
import pi_heif
from PIL import Image, UnidentifiedImageError

from unsal.storage.errors import InputError
from unsal.storage.images.bit_depth import HighBitDepthTiffFile
from unsal.storage.images.metadata import AXIS_SWAPPING_ORIENTATIONS, read_orientation
from unsal.storage.locations import is_url, parse_location

JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic", ".heif"}
MAX_PIXELS = 250_000_000

_pixel_limit_lock = threading.Lock()
_saved_pixel_limits: list[int | None] = []  # one for each open image; the first is the caller's


class UnreadableImage(InputError):
    """A file that is missing, empty, corrupt, truncated or too large."""

    @classmethod
    def from_memory_error(cls, path: Path | str, error: MemoryError) -> UnreadableImage:
        return cls(f"{path} is too large for the available memory: {str(error) or 'an allocation failed'}")


class InvalidImage(UnreadableImage):
    """A file that fails in the same way until it is changed, unlike after an I/O error or a lack of memory.

    `messages` has the message of every instance in this process, since callers pass on only the message.
    """

    messages: ClassVar[set[str]] = set()

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.messages.add(str(self))


class UnsuitableImage(InvalidImage):
    """A file that can be decoded, but is not the map or mask that its name suggests."""


@contextmanager
def open_image(path: Path | str) -> Iterator[Image.Image]:
    """Yield the image without decoding it. I/O and decoder errors within the block raise `UnreadableImage`."""
    with (
        translate_errors(path),
        _increase_pixel_limit(),
        parse_location(path).open("rb") as file,
        _read_header(file) as image,
    ):
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


def read_image_size(path: Path | str) -> tuple[int, int]:
    """Return (height, width) after EXIF orientation, from the header."""
    with open_image(path) as image:
        return image.size if read_orientation(image) in AXIS_SWAPPING_ORIENTATIONS else image.size[::-1]


def is_grey(path: Path | str) -> bool:
    """Return whether the file stores no colour (1-bit, 8-bit or 16-bit grey, or a grey palette), from the header."""
    with open_image(path) as image:
        if image.mode == "P" and image.palette:
            return not np.ptp(np.reshape(list(image.palette.palette), (-1, 3)), axis=1).any()
        return Image.getmodebase(image.mode) == "L"


@contextmanager
def translate_errors(path: Path | str) -> Iterator[None]:
    """Convert the I/O, decoder and memory errors of the block to an `UnreadableImage` that names `path`."""
    try:
        yield
    except MemoryError as error:
        raise UnreadableImage.from_memory_error(path, error) from error
    except Image.DecompressionBombError as error:
        raise InvalidImage(f"cannot read {path}: it has more than {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise InvalidImage(f"cannot read {path}: it is empty, broken or not an image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # the type depends on the decoder
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        is_transient = is_url(path) or getattr(error, "errno", None) not in (None, errno.EACCES)
        raise (UnreadableImage if is_transient else InvalidImage)(f"cannot read {path}: {cause}") from error


def _read_header(file: IO[bytes]) -> Image.Image:
    """Open `file` with Pillow's plugins, or else as HEIF or high-bit-depth TIFF.

    Those two plugins are not registered, because Pillow's registry is process-wide.
    """
    try:
        return Image.open(file, formats=("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"))
    except UnidentifiedImageError:
        file.seek(0)
        with suppress(SyntaxError):
            return pi_heif.HeifImageFile(file) if pi_heif.is_supported(file) else HighBitDepthTiffFile(file)
        raise


@contextmanager
def _increase_pixel_limit() -> Iterator[None]:
    """Increase Pillow's global pixel limit, which phone photos exceed, until the last thread leaves the block."""
    with _pixel_limit_lock:
        _saved_pixel_limits.append(limit := Image.MAX_IMAGE_PIXELS)
        if limit is not None:
            Image.MAX_IMAGE_PIXELS = max(limit, 4 * MAX_PIXELS)  # so that `open_image` rejects a file with no warning
    try:
        yield
    finally:
        with _pixel_limit_lock:
            Image.MAX_IMAGE_PIXELS = _saved_pixel_limits.pop()
