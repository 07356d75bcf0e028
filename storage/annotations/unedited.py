"""The rules by which an import recognises the model's own masks, also after another tool has converted them."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from unsal.storage.annotations.checksums import compute_mask_checksum
from unsal.storage.annotations.imported_mask import ImportedMask
from unsal.storage.outputs.mask_directory import read_foreground

_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def is_unedited(mask: ImportedMask, foreground: np.ndarray, model_paths: Iterable[Path]) -> bool:
    """Return whether `foreground`, decoded from `mask`, is as it was exported, or is one of the masks `model_paths`."""
    if mask.is_model_output or mask.checksum == compute_mask_checksum(foreground):
        return True
    is_traced = mask.has_polygons and not mask.checksum
    return any(_is_conversion(foreground, read_foreground(path), is_traced) for path in model_paths)


def _is_conversion(converted: np.ndarray, original: np.ndarray, is_traced: bool) -> bool:
    """Allow the outline to move by one pixel and, with `is_traced`, holes and thin parts to be lost."""
    if converted.shape != original.shape:
        return False
    required, allowed = original, original
    if is_traced:
        # The default border would keep a thin part that lies along the image's edge.
        pixels = original.astype(np.uint8)
        required = cv2.morphologyEx(pixels, cv2.MORPH_OPEN, _NEIGHBOURHOOD, borderValue=(0,)).view(bool)
        allowed = binary_fill_holes(original)
    return _is_within_one_pixel(required, converted) and _is_within_one_pixel(converted, allowed)


def _is_within_one_pixel(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool(cv2.dilate(outer.astype(np.uint8), _NEIGHBOURHOOD)[inner].all())
