"""Flicker, IoU and time of video prediction, against independent prediction of each frame, on synthetic clips.

In each clip, an object of a data set moves, turns and bends over a panning background, with sensor noise. Flicker is
the absolute change of the map between consecutive frames that neither true motion explains, over the object's area.

    python benchmarks/video.py MODEL DUTS-TE
"""

import argparse
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np

from unsal.flows.inference.loading import InferenceModel, load_model
from unsal.learner.temporal import KEYFRAME_INTERVALS, predict_sequence
from unsal.storage.datasets.listing import list_images
from unsal.storage.images.decoding import read_photo

WIDTH, HEIGHT = 640, 360
NOISE_SIGMA = 4
MAX_SPEED = 8  # of the object and of the background, in pixels per frame along each axis


@dataclass(frozen=True)
class SyntheticFrame:
    pixels: np.ndarray
    true_mask: np.ndarray
    previous_positions: list[np.ndarray]  # (y, x, 2): of each pixel in the previous frame, for each of the two layers


def generate_clip(data_directory: Path, seed: int, frame_count: int) -> list[SyntheticFrame]:
    rng = np.random.default_rng(seed)
    paths = list_images(data_directory)
    pairs = list(zip(*([path for path in paths if path.suffix == suffix] for suffix in (".jpg", ".png")), strict=True))

    def choose_photo(min_area: float, max_area: float) -> tuple[np.ndarray, np.ndarray]:
        while True:
            photo_path, mask_path = pairs[rng.integers(len(pairs))]
            if min_area < (mask := read_photo(mask_path)[..., 0]).mean() / 255 < max_area:
                return read_photo(photo_path), mask

    photo, mask = choose_photo(0.1, 0.4)
    background, background_mask = choose_photo(0, 0.03)
    background = cv2.inpaint(background, cv2.dilate(background_mask, np.ones((7, 7))), 3, cv2.INPAINT_TELEA)
    background = cv2.resize(background, (WIDTH + 160, HEIGHT + 160))
    sprite = np.dstack([photo, mask]).astype(np.float32)
    velocity, pan = rng.uniform(-MAX_SPEED, MAX_SPEED, (2, 2))
    degrees_per_frame, scale = rng.uniform(-1, 1), 0.9 * HEIGHT / mask.shape[0]
    grid = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
    centre = np.float32([WIDTH, HEIGHT]) / 2

    def compute_bend(points: np.ndarray, step: int) -> np.ndarray:
        return 8 * np.sin(points[..., 1:] / 40 + step / 3) * [1, 0]

    def compute_rotation(step: int) -> np.ndarray:
        return cv2.getRotationMatrix2D((0, 0), degrees_per_frame * step, 1)[:, :2]

    def generate_frame(step: int) -> SyntheticFrame:
        points = (grid - centre - velocity * step) @ compute_rotation(step)
        points += compute_bend(points, step)
        layer = sample_image(sprite, points / scale + np.divide(mask.shape[::-1], 2), cv2.BORDER_CONSTANT)
        alpha = layer[..., 3:] / 255
        pixels = alpha * layer[..., :3] + (1 - alpha) * sample_image(background, grid + 80 + pan * step)
        pixels = (pixels + rng.normal(0, NOISE_SIGMA, pixels.shape)).clip(0, 255).astype(np.uint8)
        previous = (points - compute_bend(points, step - 1)) @ compute_rotation(step - 1).T + velocity * (step - 1)
        return SyntheticFrame(pixels, alpha[..., 0], [previous + centre, grid + pan])

    return [generate_frame(index - frame_count // 2) for index in range(frame_count)]


def score_maps(clip: list[SyntheticFrame], maps: list[np.ndarray]) -> tuple[float, float]:
    """Return the mean IoU and the flicker."""
    true_masks, masks = np.stack([frame.true_mask for frame in clip]) > 0.5, np.stack(maps) > 0.5
    iou = (true_masks & masks).sum((1, 2)) / (true_masks | masks).sum((1, 2))
    changes = [
        np.min([np.abs(current - sample_image(previous, positions)) for positions in frame.previous_positions], axis=0)
        for frame, (previous, current) in zip(clip[1:], pairwise(maps), strict=True)
    ]
    return iou.mean(), np.mean(changes) / true_masks.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data_directory", type=Path, help="with JPEG photos and PNG masks")
    parser.add_argument("--clips", type=int, default=5)
    parser.add_argument("--frames", type=int, default=17)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    model = load_model(arguments.model, "cpu")
    model.predict(np.zeros((HEIGHT, WIDTH, 3), np.uint8), "fast")  # builds the 8-bit encoder
    clips = (generate_clip(arguments.data_directory, seed, arguments.frames) for seed in range(arguments.clips))
    results = np.array([measure_clip(model, clip) for clip in clips])
    print(f"{'':<12}{'IoU':>8}{'flicker':>9}{'passes':>8}{'CPU s':>8}  (per frame)  flicker and CPU time as ratios")
    baseline, *_ = means = results.mean(axis=0)
    for name, row in zip(["each frame", *KEYFRAME_INTERVALS], means, strict=True):
        ratios = row / baseline
        print(f"{name:<12}{row[0]:8.3f}{row[1]:9.4f}{row[2]:8.2f}{row[3]:8.2f}{ratios[1]:20.2f}{ratios[3]:8.2f}")


def measure_clip(model: InferenceModel, clip: list[SyntheticFrame]) -> list[tuple[float, ...]]:
    """Return IoU, flicker, and passes and CPU seconds per frame: for each frame alone, then for each keyframe interval.

    The network runs once for each frame, at quality fast, and each use of that result is charged its mean time.
    """
    start_time = time.process_time()
    predictions = {id(frame.pixels): model.predict(frame.pixels, "fast") for frame in clip}
    pass_seconds = (time.process_time() - start_time) / len(clip)
    rows = [(*score_maps(clip, [prediction.map for prediction in predictions.values()]), 1, pass_seconds)]
    for interval in KEYFRAME_INTERVALS.values():
        predict, start_time = Mock(side_effect=lambda pixels: predictions[id(pixels)]), time.process_time()
        maps = [prediction.map for _, prediction in predict_sequence(predict, clip, interval)]
        seconds = time.process_time() - start_time + predict.call_count * pass_seconds
        rows.append((*score_maps(clip, maps), predict.call_count / len(clip), seconds / len(clip)))
    return rows


def sample_image(image: np.ndarray, positions: np.ndarray, border: int = cv2.BORDER_REFLECT) -> np.ndarray:
    return cv2.remap(image, positions.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=border)


if __name__ == "__main__":
    main()
