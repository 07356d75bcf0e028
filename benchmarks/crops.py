"""Generation of any number of distinct photos, as seeded crops and flips of a few source photos."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images.decoding import read_photo

SMALL_SIZE, LARGE_SIZE = (400, 300), (4000, 3000)
MAX_SOURCE_COUNT = 200


def write_crops(source_directory: Path, output_directory: Path, count: int, size: tuple[int, int] = SMALL_SIZE) -> Path:
    """Create `output_directory`, write `count` JPEG files of `size` (width, height) to it, and return it."""
    photos = scan_collection(source_directory, with_splits=False).photos[: min(count, MAX_SOURCE_COUNT)]
    sources = [read_photo(photo.path)[..., ::-1] for photo in photos]
    # Without noise, upscaled photos would compress better and decode faster than a camera's.
    noise = np.random.default_rng(0).integers(12, size=(*size[::-1], 3), dtype=np.uint8) if size == LARGE_SIZE else None
    output_directory.mkdir(parents=True)

    def write_crop(index: int) -> None:
        rng, source = np.random.default_rng(index), sources[index % len(sources)]
        top, bottom, left, right = (rng.random(4) * 0.15 * np.repeat(source.shape[:2], 2)).astype(int) + 1
        crop = cv2.resize(source[top:-bottom, left:-right][:, :: rng.choice((1, -1))], size)
        cv2.imwrite(output_directory / f"{index:05}.jpg", crop if noise is None else cv2.add(crop, noise))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_crop, range(count)))
    return output_directory
