"""The pictures that the page receives, and the edit layer that it sends."""

import io
from base64 import b64encode

import cv2
import numpy as np
from PIL import Image

from unsal.storage.errors import InputError
from unsal.storage.images.files import translate_errors

VIEW_SIZE = 2048  # the longer side, at most, of the mask that the page edits
JPEG_QUALITY = 92


def fit_shape(shape: tuple[int, ...], max_size: int) -> tuple[int, int]:
    """Return (height, width) of `shape`, reduced so that neither exceeds `max_size`."""
    scale = min(1, max_size / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize to (height, width): by area if that is smaller, and else bilinearly."""
    interpolation = cv2.INTER_AREA if shape[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def encode_data_url(pixels: np.ndarray, *, as_alpha: bool = False) -> str:
    """Return uint8 `pixels` as the data URL of a PNG. With `as_alpha`, grey levels become the opacity of white."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    if as_alpha:
        image.putpalette(b"\xff" * 768)
    image.save(file, "PNG", compress_level=1, transparency=bytes(range(256)) if as_alpha else None)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def decode_layer(png: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey levels and the opacity of a canvas's PNG, each as uint8 (H, W). Raises InputError."""
    with translate_errors("the uploaded layer"), Image.open(io.BytesIO(png), formats=["PNG"]) as image:
        if max(image.size) > VIEW_SIZE:
            raise InputError(f"The uploaded layer is larger than {VIEW_SIZE} x {VIEW_SIZE} pixels")
        levels, opacity = image.convert("LA").split()
        return np.array(levels), np.array(opacity)


def apply_edit_layer(mask: np.ndarray, png: bytes) -> np.ndarray:
    """Composite the layer `png`, of any size, over the uint8 `mask`. Where it is transparent, `mask` is unchanged."""
    levels, opacity = decode_layer(png)
    added = resize_image(cv2.multiply(levels, opacity, scale=1 / 255), mask.shape)
    return cv2.add(cv2.multiply(mask, ~resize_image(opacity, mask.shape), scale=1 / 255), added)
