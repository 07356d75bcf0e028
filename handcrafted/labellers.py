"""The registry of labellers, and the function that runs them on a photo."""

from collections.abc import Callable, Iterable

import numpy as np

from unsal.handcrafted import dsr, hs, mc, rbd
from unsal.handcrafted.scene import Scene, compute_working_shape, resize_image

# Stored with noisy maps, and part of every label-free run's name. Change it only when the maps change: every workspace
# is then labelled again. tests/handcrafted/test_maps_version.py pins the maps to it.
MAPS_VERSION = "10df0ddf575c206f"

# A labeller returns a float32 map in [0, 1] that covers the scene, at any resolution.
LABELLERS: dict[str, Callable[[Scene], np.ndarray]] = {
    "rbd": rbd.compute_saliency,
    "dsr": dsr.compute_saliency,
    "mc": mc.compute_saliency,
    "hs": hs.compute_saliency,
}


def compute_saliency_maps(pixels: np.ndarray, methods: Iterable[str] = tuple(LABELLERS)) -> dict[str, np.ndarray]:
    """Return the saliency map of each labeller named in `methods`, sharing intermediate results between them.

    `pixels` is uint8, either RGB (H, W, 3) or grey (H, W). Each map is float32 (H, W) in [0, 1], and does not depend on
    the other `methods`. Raise ValueError for any other `pixels` and for an unknown method.

    >>> pixels = np.zeros((90, 120, 3), np.uint8)
    >>> pixels[30:60, 40:80] = (200, 40, 40)
    >>> saliency_map = compute_saliency_maps(pixels, ["rbd"])["rbd"]
    >>> bool(saliency_map[45, 60] > 0.9 > 0.1 > saliency_map[5, 5])
    True
    """
    names = [methods] if isinstance(methods, str) else list(methods)
    if unknown_names := [name for name in names if name not in LABELLERS]:
        raise ValueError(f"unknown method {unknown_names[0]!r}: choose from {', '.join(LABELLERS)}")
    rgb = _convert_to_rgb(pixels)
    shape = rgb.shape[:2]
    scene = Scene(resize_image(rgb, compute_working_shape(shape)))
    if scene.is_uniform:
        return {name: np.zeros(shape, np.float32) for name in names}
    # Interpolation can overshoot by a rounding error.
    return {name: resize_image(LABELLERS[name](scene), shape).clip(0, 1) for name in names}


def _convert_to_rgb(pixels: np.ndarray) -> np.ndarray:
    requirement = "a photo must be a non-empty uint8 array, RGB (H, W, 3) or grey (H, W)"
    if not isinstance(pixels, np.ndarray):
        raise ValueError(f"{requirement}; got {type(pixels).__name__}")
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or pixels.size == 0:
        raise ValueError(f"{requirement}; got {pixels.dtype} of shape {pixels.shape}")
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
