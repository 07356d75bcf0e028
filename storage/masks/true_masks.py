"""Reading of true masks: binary foregrounds, decoded by the encoding of their set, and class indices."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from unsal.storage.digests import READ_THREADS, compute_file_digest, compute_fingerprint, try_compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.colours import VOID
from unsal.storage.images.files import UnreadableImage, open_image
from unsal.storage.images.metadata import apply_orientation
from unsal.storage.locations import parse_location
from unsal.storage.masks.encoding_detection import infer_encodings
from unsal.storage.masks.encodings import DefaultEncoding, Encoding
from unsal.storage.masks.pixels import read_mask_pixels
from unsal.storage.masks.summaries import ColourSummary, GreySummary, summarise_colours, summarise_grey


@dataclass(frozen=True)
class TrueMask:
    """A mask file with the encoding of its set, as `load_mask_set` returns it."""

    path: Path
    encoding: Encoding

    def read(self) -> np.ndarray:
        """Return the foreground as bool of shape (H, W). Raises `UnreadableImage`."""
        return self.encoding.decode(read_mask_pixels(self.path))

    def compute_digest(self) -> str:
        """Return the file digest, combined with the foreground only if that differs from the default encoding's."""
        if self.encoding != DefaultEncoding():
            foreground = self.encoding.decode(pixels := read_mask_pixels(self.path))
            if not np.array_equal(foreground, DefaultEncoding().decode(pixels)):
                return compute_fingerprint(compute_file_digest(self.path), zlib.crc32(np.packbits(foreground).data))
        return compute_file_digest(self.path)


def load_mask_set(paths: Iterable[Path]) -> dict[Path, TrueMask]:
    """Infer one encoding for the grey masks among `paths`, and one for the colour masks.

    Raises InputError if either is ambiguous. A file that cannot be decoded raises `UnreadableImage` when it is read.
    """
    paths = list(paths)
    with ThreadPoolExecutor(READ_THREADS) as pool:
        summaries = pool.map(lambda path: _summarise_file(path, try_compute_file_digest(path)), paths)
        encodings = infer_encodings(dict(zip(paths, summaries, strict=True)))
    return {path: TrueMask(path, encodings.get(path, DefaultEncoding())) for path in paths}


def read_true_mask(path: Path | str) -> np.ndarray:
    """Return the foreground as bool of shape (H, W), with the encoding inferred from this file alone."""
    (true_mask,) = load_mask_set([parse_location(path)]).values()
    return true_mask.read()


def read_class_indices(path: Path | str) -> np.ndarray:
    """Return the values of a palette or grey file as uint8 of shape (H, W). Raises InputError for any other file."""
    with open_image(path) as image:
        is_jpeg, indices = image.format in ("JPEG", "MPO"), np.asarray(apply_orientation(image))
    advice = "save it as a palette or grey PNG whose index is the class"
    if is_jpeg:
        raise InputError(f"{path} is a JPEG, which blurs class numbers: {advice}")
    if indices.ndim > 2:
        raise InputError(f"{path} is stored as {image.mode} colours, not as class numbers: {advice}")
    if (indices != indices.astype(np.uint8)).any():
        raise InputError(f"{path} has values from {indices.min()} to {indices.max()}: a class is one of 0 to {VOID}")
    return indices.astype(np.uint8)


@lru_cache(maxsize=2**16)  # a study loads each set once for each method
def _summarise_file(path: Path, digest: str | None) -> GreySummary | ColourSummary | None:
    """Return None if the file cannot be decoded. `digest` serves only as a part of the cache key."""
    with suppress(UnreadableImage):
        pixels = read_mask_pixels(path)
        return summarise_colours(pixels) if pixels.is_colour else summarise_grey(pixels)
    return None
