"""Checks beyond the standard metrics: product photos, blank frames, and how variance and confidence detect errors.

python benchmarks/quality.py DATA WORKSPACE [--run NAME] [--only products variance confidence]

DATA holds DUTS-TR and DUTS-TE, and the run was trained on DUTS-TR.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path

import cv2
import numpy as np
import xarray
from scipy.stats import mannwhitneyu

from unsal.flows.inference.prediction import predict_photos
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.model import Model
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images.decoding import read_photo
from unsal.storage.masks.true_masks import read_true_mask
from unsal.storage.run_records import find_finished_run, find_model_file
from unsal.storage.workspace import Workspace

CANVAS_SIZE = 400
BACKGROUNDS = {"white": 255, "grey": 128, "black": 0}
# The object's longer side as a fraction of the canvas, and its vertical alignment (0.5: centre, 1: bottom).
PLACEMENTS = {"centred": (0.6, 0.5), "filling the frame": (1.0, 0.5), "touching the edge": (0.75, 1)}
PRODUCT_COUNT = 126
PIXELS_PER_PHOTO = 1000


def compute_iou(saliency_map: np.ndarray, true_mask: np.ndarray) -> float:
    predicted_mask = saliency_map > 0.5
    return float((predicted_mask & true_mask).sum() / max((predicted_mask | true_mask).sum(), 1))


def sample_objects(photo_directory: Path) -> Iterator[np.ndarray]:
    """Yield float32 RGBA crops of the objects that cover at least 5% of their photo, in seeded random order."""
    photos = scan_collection(photo_directory).photos
    for index in np.random.default_rng(0).permutation(len(photos)):
        if (true_mask := read_true_mask(photos[index].mask_path)).mean() >= 0.05:
            x, y, width, height = cv2.boundingRect(true_mask.view(np.uint8))
            yield np.dstack([read_photo(photos[index].path), true_mask])[y : y + height, x : x + width].astype("f4")


def render_product_photo(rgba: np.ndarray, placement: str, background: str) -> tuple[np.ndarray, np.ndarray]:
    """Composite an object on a uniform background. Return the uint8 pixels and the true mask."""
    scale, alignment = PLACEMENTS[placement]
    height, width = (max(1, int(side * scale * CANVAS_SIZE / max(rgba.shape[:2]))) for side in rgba.shape[:2])
    left, top = (CANVAS_SIZE - width) // 2, int(alignment * (CANVAS_SIZE - height))
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE, 4), np.float32)
    canvas[top : top + height, left : left + width] = cv2.resize(rgba, (width, height))
    pixels = canvas[..., :3] * canvas[..., 3:] + BACKGROUNDS[background] * (1 - canvas[..., 3:])
    return pixels.round().astype(np.uint8), canvas[..., 3] > 0.5


def score_product_photos(data_directory: Path, workspace: Workspace, run_name: str) -> None:
    model, ious_by_group = Model.load(find_model_file(workspace, run_name)), defaultdict(list)
    layouts = islice(cycle(product(PLACEMENTS, BACKGROUNDS)), PRODUCT_COUNT)
    for (placement, background), rgba in zip(layouts, sample_objects(data_directory / "DUTS-TE"), strict=False):
        pixels, true_mask = render_product_photo(rgba, placement, background)
        iou = compute_iou(model.predict(pixels).map, true_mask)
        for group in ("all", background, placement):
            ious_by_group[group].append(iou)
    for group, ious in ious_by_group.items():
        print(f"Product photos, {group} ({len(ious)}): IoU {np.mean(ious):.3f}")
    rng, colours = np.random.default_rng(0), [*BACKGROUNDS.values(), (30, 90, 200)]
    blanks = [np.add(colour, rng.normal(0, sigma, (300, 400, 3))) for colour in colours for sigma in (0, 3)]
    empty_count = sum(not model.predict(blank.clip(0, 255).astype(np.uint8)).map.any() for blank in blanks)
    print(f"Blank frames, flat or grainy: {empty_count} of {len(blanks)} masks are empty")


def check_variance(data_directory: Path, workspace: Workspace, run_name: str) -> None:
    group = xarray.open_datatree(workspace.store, engine="zarr", consolidated=False)[f"runs/{run_name}"]
    final_round = group.to_dataset().sel(round=group.attrs["final_round"])
    mask_paths = {photo.name: photo.mask_path for photo in scan_collection(data_directory / "DUTS-TR").photos}
    rng, variances, errors = np.random.default_rng(0), [], []
    for row, name in enumerate(final_round.image.values):
        true_mask = resize_to_grid(read_true_mask(mask_paths[name]).astype(np.float32), final_round.sizes["y"]) > 0.5
        indices = rng.integers(true_mask.size, size=PIXELS_PER_PHOTO)
        variances.append(final_round.variance[row].values.flat[indices])
        errors.append(((final_round.prediction[row].values > 0.5) != true_mask).flat[indices])
    variance, is_error = np.concatenate(variances).astype(float), np.concatenate(errors)
    auroc = mannwhitneyu(variance[is_error], variance[~is_error]).statistic / is_error.sum() / (~is_error).sum()
    print(f"Variance, {len(errors)} photos of DUTS-TR: AUROC {auroc:.3f} for the {is_error.mean():.1%} of wrong pixels")


def check_confidence(data_directory: Path, workspace: Workspace, run_name: str) -> None:
    model, photos = Model.load(find_model_file(workspace, run_name)), scan_collection(data_directory / "DUTS-TE").photos
    ranking = sorted(
        (prediction.confidence, compute_iou(prediction.map, read_true_mask(photo.mask_path)))
        for photo, prediction in predict_photos(model, photos, "DUTS-TE")
    )
    is_failure = [iou < 0.5 for _, iou in ranking]
    detected_count = sum(is_failure[: len(ranking) // 10])
    print(f"Confidence: the lowest tenth holds {detected_count} of the {sum(is_failure)} masks with IoU under 0.5")


def main() -> None:
    checks = {"products": score_product_photos, "variance": check_variance, "confidence": check_confidence}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Workspace.from_path)
    parser.add_argument("--run")
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    arguments = parser.parse_args()
    for name in arguments.only:
        checks[name](arguments.data, arguments.workspace, find_finished_run(arguments.workspace, arguments.run).name)


if __name__ == "__main__":
    main()
