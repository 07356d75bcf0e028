"""The reader of masks that are image files."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from unsal.storage.annotations.imported_mask import ImportedMask, Shape
from unsal.storage.datasets.appearance import measure_appearance
from unsal.storage.datasets.names import strip_image_suffix
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.encoding import is_replaceable, read_tags
from unsal.storage.images.files import open_image, read_image_size
from unsal.storage.images.metadata import read_orientation
from unsal.storage.masks.encodings import GREY_THRESHOLD, DefaultEncoding
from unsal.storage.masks.true_masks import TrueMask, load_mask_set
from unsal.storage.outputs.mask_directory import read_foreground

_LABEL_STUDIO_PNG = re.compile(r"task-\d+-annotation-\d+-by-")


def read_mask_files(root: Path, names: Sequence[str], photo_digests: Container[str]) -> Iterator[ImportedMask]:
    """Yield a mask for each image file. One that unsal wrote is read as in `masks/<run>/`, any other as a true mask.

    Raises InputError if the encoding of the true masks is ambiguous, or for Label Studio's PNG export.
    """
    paths = [root / name for name in names]
    if path := next((path for path in paths if _LABEL_STUDIO_PNG.match(path.name)), None):
        raise InputError(f"{path} is from Label Studio's PNG export, which names no photos: export JSON instead")
    photo_paths = {path for path in paths if compute_file_digest(path) in photo_digests or _resembles_photo(path)}
    true_masks = load_mask_set(path for path in paths if path not in photo_paths and not read_tags(path))
    for name, path in zip(names, paths, strict=True):
        true_mask = true_masks.get(path)
        is_soft = (not true_mask or true_mask.encoding == DefaultEncoding()) and _is_plain_grey_png(path)
        yield ImportedMask(
            str(path),
            strip_image_suffix(name),
            partial(_decode_file, path, None if is_soft else true_mask),
            frozenset([read_image_size(path)]),
            "a photo, not a mask" if path in photo_paths else None,
            is_model_output="Source" in read_tags(path) and is_replaceable(path),
            soft_png=path if is_soft else None,
        )


def _resembles_photo(path: Path) -> bool:
    appearance = measure_appearance(path)
    return appearance.is_photo and appearance.has_colour and not appearance.has_transparency


def _is_plain_grey_png(path: Path) -> bool:
    """Return whether `path` is an upright, opaque 8-bit grey PNG that is light in the foreground."""
    with open_image(path) as image:
        is_plain = (image.format, image.mode, read_orientation(image)) == ("PNG", "L", 1)
        return is_plain and not image.has_transparency_data and bool(np.asarray(image).max() > GREY_THRESHOLD)


def _decode_file(path: Path, true_mask: TrueMask | None, shape: Shape) -> np.ndarray:
    return true_mask.read() if true_mask else read_foreground(path)
