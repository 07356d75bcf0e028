"""Decoding of saliency maps, from unsal or from any other program."""

from pathlib import Path

import numpy as np
from PIL import Image

from unsal.storage.images.colours import has_colour, reduce_channels
from unsal.storage.images.files import UnsuitableImage, open_image
from unsal.storage.images.png import has_software_tag
from unsal.storage.masks.aspect_ratio import check_aspect_ratio
from unsal.storage.masks.pixels import NOISE_AMPLITUDE, extract_object_layer


def read_saliency_map(path: Path | str) -> np.ndarray:
    """Return uint8 of shape (H, W). Another program's map of 0 and 1 reads as 0 and 255. Raises `UnreadableImage`."""
    with open_image(path) as image:
        return _decode_map(image, path)


def read_map_for_scoring(path: Path, mask_path: Path) -> np.ndarray:
    """Read a saliency map. Raises `UnsuitableImage` unless it has one hue and is square or shaped like its mask."""
    with open_image(path) as image:
        levels = _decode_map(image, path)
        if _has_several_hues(extract_object_layer(image)):
            raise UnsuitableImage(f"{path} is a colour image, such as an overlay or a heat map: save the map in grey")
    if levels.shape[0] != levels.shape[1]:  # many networks write a square map for a photo of any shape
        check_aspect_ratio(path, mask_path)
    return levels


def _decode_map(image: Image.Image, path: Path | str) -> np.ndarray:
    kind = image.info.get("Kind") or {"RGB": "overlay", "P": "classes"}.get(image.mode)  # the chunk is optional
    if has_software_tag(image) and kind in ("overlay", "classes"):
        raise UnsuitableImage(f"{path} is of kind {kind}, not a map: use the output of 'unsal predict --kind map'")
    levels = np.array(extract_object_layer(image).convert("L"))
    return levels * np.uint8(255) if not has_software_tag(image) and levels.max() == 1 else levels


def _has_several_hues(image: Image.Image) -> bool:
    """Return whether over 1% of the pixels are no shade of the brightest colour, so luminance misrepresents them."""
    if not has_colour(image):
        return False
    colours = np.asarray(image, np.float32).reshape(-1, 3)
    brightest = colours[colours.sum(axis=1).argmax()]
    shades = np.outer(colours @ brightest / (brightest @ brightest), brightest)
    return bool((reduce_channels(np.maximum, np.abs(colours - shades)) > NOISE_AMPLITUDE / 2).mean() > 0.01)
