"""Synthetic photos with known soft alpha: a data set's objects, with defocus or hair, over new backgrounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice, product
from pathlib import Path

import cv2
import numpy as np

from unsal.storage.datasets.collection import Photo, scan_collection
from unsal.storage.images.decoding import read_photo
from unsal.storage.masks.true_masks import read_true_mask

EDGES = ("sharp", "defocus", "hair")
WIDTHS = (512, 1280, 2560)
NOISE_SIGMA = 2.0


@dataclass(frozen=True)
class Composite:
    name: str  # number, edge and width
    pixels: np.ndarray  # uint8 (H, W, 3)
    foreground: np.ndarray  # uint8 (H, W, 3)
    alpha: np.ndarray  # uint8 (H, W)


def generate_composites(
    dataset: Path, count: int, seed: int, widths: tuple[int, ...] = WIDTHS, *, is_plain: bool = False
) -> Iterator[Composite]:
    """Yield `count` composites, which cycle through EDGES and `widths`. A plain background is a colour gradient."""
    random = np.random.default_rng(seed)
    photos = scan_collection(dataset, with_splits=False).photos
    samples = (_read_sample(photos[index]) for index in cycle(random.permutation(len(photos))))
    for number, (width, edge) in enumerate(islice(cycle(product(widths, EDGES)), count)):
        pixels, mask = next(sample for sample in samples if 0.1 < sample[1].mean() < 0.5)
        size = width, round(width * mask.shape[0] / mask.shape[1])
        foreground = cv2.resize(_extend_foreground(pixels, mask), size, interpolation=cv2.INTER_CUBIC)
        alpha = _draw_alpha(mask, size, edge, random)
        backdrop = next(crop for sample in samples if (crop := _crop_background(*sample)) is not None)
        if is_plain:
            backdrop = np.uint8(random.uniform(20, 235, 3) + random.uniform(-20, 20, (2, 2, 3)))
        background = cv2.resize(backdrop, size, interpolation=cv2.INTER_CUBIC)
        blend = cv2.blendLinear(foreground, background, alpha, 1 - alpha)
        noisy = blend + NOISE_SIGMA * random.standard_normal(blend.shape, np.float32)
        name = f"{number:03}-{edge}-{width}"
        yield Composite(name, noisy.round().clip(0, 255).astype(np.uint8), foreground, np.uint8(alpha * 255 + 0.5))


def _read_sample(photo: Photo) -> tuple[np.ndarray, np.ndarray]:
    assert photo.mask_path
    pixels = read_photo(photo.path)
    return pixels, cv2.resize(read_true_mask(photo.mask_path).astype(np.uint8), pixels.shape[1::-1])


def _extend_foreground(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Give each pixel outside the eroded mask the nearest colour inside it, so that none has the old background."""
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(cv2.erode(mask, None) == 0, return_distances=False, return_indices=True)
    return pixels[rows, columns]


def _crop_background(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Return the largest strip beside the object, or None if it is under 40% of the photo."""
    left, top, width, height = cv2.boundingRect(mask)
    strips = pixels[:top], pixels[top + height :], pixels[:, :left], pixels[:, left + width :]
    largest = max(strips, key=np.size)
    return largest if largest.size > 0.4 * pixels.size else None


def _draw_alpha(mask: np.ndarray, size: tuple[int, int], edge: str, random: np.random.Generator) -> np.ndarray:
    """Return float32 alpha of `size`. It is drawn at twice that size, for antialiasing."""
    scale = 2 * max(size) / 400  # pixels of the drawing for each of a 400-pixel photo
    smooth = cv2.GaussianBlur(mask * np.uint8(255), (0, 0), 0.7)
    drawing = (cv2.resize(smooth, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_CUBIC) > 127) * np.uint8(255)
    if edge == "hair":
        slope = np.dstack(np.gradient(cv2.GaussianBlur(np.float32(mask), (0, 0), 3)))
        outline = np.argwhere(mask > cv2.erode(mask, None))
        for root in outline[random.integers(len(outline), size=2 * len(outline))]:
            angles = np.arctan2(*-slope[*root]) + np.cumsum(random.normal(0, (0.4, 0.2, 0.2, 0.2)))
            steps = np.c_[np.cos(angles), np.sin(angles)] * random.uniform(0.4, 2) * scale
            start = (root[::-1] + random.uniform(0, 1, 2)) * drawing.shape[1] / mask.shape[1] - steps[0]
            strand = np.int32(np.cumsum([start, *steps], axis=0))
            cv2.polylines(drawing, [strand], False, 255, max(1, round(scale / 5)), cv2.LINE_AA)
    alpha = cv2.resize(drawing, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    sigma = random.uniform(0.4, 1.2) * scale if edge == "defocus" else 0.5
    return cv2.GaussianBlur(alpha, (0, 0), sigma).clip(0, 1)
