"""Accuracy and CPU time of each prediction quality. The baseline is `fast`, which predicts as release 0.1.0 does.

python benchmarks/detail.py DATA MODEL_FILE [--only composites leaves DUTS-TE] [--count N] [--qualities NAME ...]

DATA holds DUTS-TE and domains/leaves. A composite is a DUTS-TE object that spans a fifth of a 4000 x 3000 photo.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
from quality import compute_iou, sample_objects

from unsal.learner.metrics.saliency import MapScorer
from unsal.learner.model import Model
from unsal.learner.quality import Quality
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.masks.true_masks import read_true_mask

WIDTH, HEIGHT = 4000, 3000
BACKGROUND_WIDTH, BACKGROUND_HEIGHT = 200, 150
OUTLINE_TOLERANCE = 2  # in pixels
MAX_SPECK_AREA = 0.01  # as a fraction of the photo

type Pairs = Iterator[tuple[np.ndarray, np.ndarray]]  # photos and their true masks


def read_pairs(directory: Path) -> Pairs:
    """Yield the photos of `directory` with their true masks, in seeded random order."""
    photos = scan_collection(directory).photos
    for index in np.random.default_rng(1).permutation(len(photos)):
        yield read_photo(photos[index].path), read_true_mask(photos[index].mask_path)


def render_composites(directory: Path) -> Pairs:
    """Paste each object at a random position on an enlarged corner of another photo, which holds no object."""
    corner, rng = np.s_[-BACKGROUND_HEIGHT:, :BACKGROUND_WIDTH], np.random.default_rng(0)
    backgrounds = (photo[corner] for photo, true_mask in read_pairs(directory) if not true_mask[corner].any())
    for rgba, background in zip(sample_objects(directory), backgrounds, strict=False):
        scale = WIDTH / 5 / max(rgba.shape[:2])
        rgba = cv2.resize(rgba, None, fx=scale, fy=scale)
        top, left = rng.integers(np.subtract((HEIGHT, WIDTH), rgba.shape[:2]))
        box = np.s_[top : top + rgba.shape[0], left : left + rgba.shape[1]]
        photo = cv2.resize(background, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        photo[box] = (rgba[..., :3] * rgba[..., 3:] + photo[box] * (1 - rgba[..., 3:])).round()
        true_mask = np.zeros((HEIGHT, WIDTH), bool)
        true_mask[box] = rgba[..., 3] > 0.5
        yield photo, true_mask


def compute_outline_f(mask: np.ndarray, true_mask: np.ndarray) -> float:
    """Return the F1 score of the outline pixels, which match if they are at most OUTLINE_TOLERANCE apart."""
    offsets = np.arange(-OUTLINE_TOLERANCE, OUTLINE_TOLERANCE + 1)
    disc = (np.hypot(offsets, offsets[:, None]) <= OUTLINE_TOLERANCE).view(np.uint8)
    outlines = [region > cv2.erode(region.view(np.uint8), np.ones((3, 3))) for region in (mask, true_mask)]
    precision, recall = (
        int(cv2.dilate(other.view(np.uint8), disc)[outline].sum()) / max(int(outline.sum()), 1)
        for outline, other in (outlines, outlines[::-1])
    )
    return 2 * precision * recall / max(precision + recall, 1e-9)


def has_false_speck(mask: np.ndarray, true_mask: np.ndarray) -> bool:
    """Return whether `mask` has a region under MAX_SPECK_AREA that does not overlap `true_mask`."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    is_speck = statistics[:, cv2.CC_STAT_AREA] < MAX_SPECK_AREA * mask.size
    is_speck[labels[true_mask]] = False
    return bool(is_speck[1:].any())


def score_map(saliency_map: np.ndarray, true_mask: np.ndarray) -> dict[str, float]:
    mask = saliency_map > 0.5
    scores = {
        "IoU": compute_iou(saliency_map, true_mask),
        "outline F": compute_outline_f(mask, true_mask),
        "with specks": has_false_speck(mask, true_mask),
    }
    if mask.size < WIDTH * HEIGHT:  # the other metrics would take longer than the prediction
        metrics = MapScorer(true_mask).score_map(convert_to_uint8(saliency_map))
        scores |= {"F": metrics["adaptive_f"], "MAE": metrics["mae"]}
    return scores


def compare_qualities(model: Model, title: str, pairs: Pairs, qualities: list[Quality]) -> None:
    rows = defaultdict(list)
    for photo, true_mask in pairs:
        for quality in qualities:
            start_time = time.process_time()
            saliency_map = model.predict(photo, quality).map
            cpu_seconds = time.process_time() - start_time
            rows[quality].append(score_map(saliency_map, true_mask) | {"CPU seconds": cpu_seconds})
    for name, scores in rows.items():
        means = ", ".join(f"{metric} {np.mean([score[metric] for score in scores]):.4f}" for metric in scores[0])
        print(f"{title} ({len(scores)}), {name}: {means}", flush=True)


def main() -> None:
    sources = {
        "composites": lambda data: render_composites(data / "DUTS-TE"),
        "leaves": lambda data: read_pairs(data / "domains/leaves"),
        "DUTS-TE": lambda data: read_pairs(data / "DUTS-TE"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", nargs="+", choices=sources, default=list(sources))
    parser.add_argument("--count", type=int, help="the maximum number of photos in each set")
    parser.add_argument("--qualities", nargs="+", choices=get_args(Quality), default=get_args(Quality))
    arguments = parser.parse_args()
    model = Model.load(arguments.model, "cpu").cast_for_inference()
    model.predict(np.zeros((1, 1, 3), np.uint8))  # builds the 8-bit encoder before anything is timed
    for title in arguments.only:
        pairs = islice(sources[title](arguments.data), arguments.count)
        compare_qualities(model, title, pairs, arguments.qualities)


if __name__ == "__main__":
    main()
