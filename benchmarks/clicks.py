"""The mean IoU of a model's masks after each simulated click, from the worst masks to good ones.

python benchmarks/clicks.py PHOTOS MASKS MODEL CACHE [--fit] [--jitter] [--colour]

PHOTOS has true masks, MASKS is the output of `unsal predict PHOTOS --model MODEL`, and the directory CACHE keeps the
tokens. A click is at the point that lies deepest inside an error, or with --jitter at a random point of at least 60%
of that depth. --colour omits the tokens. --fit first fits the coefficients on photos that are never scored.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from unsal.learner import selection
from unsal.learner.model import Model
from unsal.learner.selection import SIZE, Click, RegionSelector, classify_click, encode_tokens, find_editable_pixels
from unsal.storage.datasets.collection import Photo, scan_collection
from unsal.storage.images.decoding import read_photo
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask

CLICK_COUNT = 3
WORST_COUNT = 50
POOR_IOU = 0.65
GOOD_STRIDE = 8  # of the good masks, which are the majority, only those of every eighth photo are used
FIT_ITERATIONS = 2
FIT_PIXELS = 500  # of each click
RIDGE = 1e-4
DAMAGE_WEIGHT = 2  # of changing a correct pixel, against leaving an error, which another click can fix


@dataclass
class Case:
    selector: RegionSelector
    mask: np.ndarray  # float32 in [0, 1]
    true_mask: np.ndarray


def compute_iou(mask: np.ndarray, true_mask: np.ndarray) -> float:
    return float(((mask > 0.5) & true_mask).sum() / max(((mask > 0.5) | true_mask).sum(), 1))


def simulate_click(mask: np.ndarray, true_mask: np.ndarray, rng: np.random.Generator | None) -> Click:
    errors = (true_mask & (mask <= 0.5), ~true_mask & (mask > 0.5))
    missed, extra = (cv2.distanceTransform(np.pad(e, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1] for e in errors)
    depth = missed if missed.max() >= extra.max() else extra
    index = rng.choice(np.flatnonzero(depth >= 0.6 * depth.max())) if rng else depth.argmax()
    row, column = np.unravel_index(index, depth.shape)
    return Click((column + 0.5) / depth.shape[1], (row + 0.5) / depth.shape[0], adds=depth is missed)


def score_clicks(case: Case, rng: np.random.Generator | None) -> Iterator[float]:
    """Yield the IoU before the first click and after each."""
    mask = case.mask
    yield compute_iou(mask, case.true_mask)
    for _ in range(CLICK_COUNT):
        click = simulate_click(mask, case.true_mask, rng)
        mask = mask + case.selector.select_region(mask, click) * (click.adds - mask)
        yield compute_iou(mask, case.true_mask)


def sample_pixels(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each click's kind, and for a sample of pixels the features, the targets and the effects on the IoU."""
    mask, true_mask = (
        cv2.resize(image.astype(np.float32), (SIZE, SIZE), interpolation=cv2.INTER_AREA) > 0.5
        for image in (case.mask, case.true_mask)
    )
    for _ in range(CLICK_COUNT):
        click = simulate_click(mask, true_mask, rng)
        is_editable = find_editable_pixels(mask, click)
        is_error = is_editable & (true_mask == click.adds)
        density = (is_editable + 5 * is_error).ravel() / (is_editable.sum() + 5 * is_error.sum())
        indices = rng.choice(density.size, FIT_PIXELS, p=density)
        features = case.selector.compute_features(is_editable, click).reshape(density.size, -1)[indices]
        weights = 1 / density[indices] / ((mask | true_mask).sum() + 30)
        yield classify_click(is_editable, click), features, is_error.ravel()[indices], weights
        mask = mask ^ case.selector.find_region(is_editable, click)[0]


def fit_regression(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    weights = weights * np.where(targets, 1, DAMAGE_WEIGHT)
    weights, ridge = weights / weights.sum(), RIDGE * features.var(axis=0)

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - targets * logits) + ridge @ coefficients**2 / 2
        return loss, (weights * (expit(logits) - targets)) @ features + ridge * coefficients

    return tuple(minimize(compute_loss_and_gradient, np.zeros(features.shape[1]), jac=True).x.round(2).tolist())


def fit_coefficients(cases: list[Case]) -> None:
    """Replace `selection.COEFFICIENTS`. Each iteration adds the clicks that follow from the previous coefficients."""
    rng, samples = np.random.default_rng(0), []
    for _ in range(FIT_ITERATIONS):
        samples += [sample for case in cases for sample in sample_pixels(case, rng)]
        for kind in selection.COEFFICIENTS:
            arrays = zip(*(sample[1:] for sample in samples if sample[0] == kind), strict=True)
            selection.COEFFICIENTS[kind] = fit_regression(*(np.concatenate(array, dtype=float) for array in arrays))
    print(selection.COEFFICIENTS, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("photos", "masks", "model", "cache"):
        parser.add_argument(name, type=Path)
    for name in ("--fit", "--jitter", "--colour"):
        parser.add_argument(name, action="store_true")
    arguments = parser.parse_args()
    arguments.cache.mkdir(exist_ok=True)
    load_model = cache(lambda: Model.load(arguments.model).cast_for_inference())
    mask_paths = {path.stem: path for path in arguments.masks.rglob("*.png")}

    def read_masks(photo: Photo) -> tuple[np.ndarray, np.ndarray]:
        return read_saliency_map(mask_paths[photo.path.stem]) / np.float32(255), read_true_mask(photo.mask_path)

    def load_case(photo: Photo) -> Case:
        pixels, path = read_photo(photo.path), arguments.cache / f"{photo.path.stem}.npy"
        if not (arguments.colour or path.exists()):
            np.save(path, encode_tokens(load_model(), pixels))
        return Case(RegionSelector(pixels, None if arguments.colour else np.load(path)), *read_masks(photo))

    def load_empty_case(photo: Photo) -> Case:
        return replace(case := load_case(photo), mask=np.zeros_like(case.mask))

    photos = [photo for photo in scan_collection(arguments.photos).photos if photo.path.stem in mask_paths]
    ious = {photo: compute_iou(*read_masks(photo)) for photo in photos}
    ranked = sorted(ious, key=ious.__getitem__)
    poor = [photo for photo in ranked[WORST_COUNT:] if ious[photo] < POOR_IOU]
    good = [photo for photo in photos[GOOD_STRIDE - 1 :: GOOD_STRIDE] if photo in ranked[WORST_COUNT + len(poor) :]]
    if arguments.fit:
        fit_coefficients([*map(load_case, poor + good[1::2]), *map(load_empty_case, good[1::2])])
    rng = np.random.default_rng(0) if arguments.jitter else None
    groups = {
        "worst": map(load_case, ranked[:WORST_COUNT]),
        f"with an IoU over {POOR_IOU}": map(load_case, good[::2]),
        "of those, from an empty mask": map(load_empty_case, good[::2]),
    }
    for title, cases in groups.items():
        if scores := [list(score_clicks(case, rng)) for case in cases]:
            damaged_count = (np.diff(scores) < -0.05).sum()
            print(f"{len(scores)} {title}: {np.mean(scores, axis=0).round(3)}; {damaged_count} clicks lose over 0.05")


if __name__ == "__main__":
    main()
