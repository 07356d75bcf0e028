"""Speed, parity and accuracy of the four labellers.

    python benchmarks/labellers.py DATA [--only speed correlation accuracy]

DATA holds ECSSD/images, ECSSD/ground_truth_mask and reference-maps/<data set>/<RBD|DSR|MC>/<photo>.png, with the photos
of those maps anywhere under DATA/<data set>.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage.segmentation import slic

from unsal.handcrafted import LABELLERS, compute_saliency_maps
from unsal.learner.metrics.confusion import BETA_SQUARED
from unsal.learner.metrics.saliency import MapScorer, MetricAccumulator

TIMED_PHOTO_COUNT = 50
# (MAE, max F) on ECSSD
PUBLISHED_SCORES = {"rbd": (0.171, 0.716), "dsr": (0.171, 0.735), "mc": (0.202, 0.739), "hs": (0.228, 0.727)}


def read_rgb(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))


def list_ecssd_photos(data_directory: Path) -> list[Path]:
    return sorted(data_directory.glob("ECSSD/images/*.jpg"))


def compute_correlations(data_directory: Path) -> dict[str, float]:
    """Return each labeller's mean correlation with the maps of its authors' code. HS has no reference maps."""
    correlations = defaultdict(list)
    for path in sorted(data_directory.glob("reference-maps/*/RBD/*.png")):
        reference_directory = path.parents[1]
        pixels = read_rgb(next((data_directory / reference_directory.name).rglob(f"{path.stem}.jpg")))
        for name, saliency_map in compute_saliency_maps(pixels, ("rbd", "dsr", "mc")).items():
            reference_map = read_rgb(reference_directory / name.upper() / path.name)[..., 0].astype(np.float32)
            correlations[name].append(cv2.compareHist(saliency_map.ravel(), reference_map.ravel(), cv2.HISTCMP_CORREL))
    return {name: float(np.mean(values)) for name, values in correlations.items()}


def print_speed(data_directory: Path) -> None:
    baseline = "skimage slic"
    functions: dict[str, Callable] = {baseline: partial(slic, n_segments=250, compactness=20)}
    functions["all four"] = compute_saliency_maps
    functions |= {name: partial(compute_saliency_maps, methods=[name]) for name in LABELLERS}
    paths = list_ecssd_photos(data_directory)
    images = [read_rgb(path) for path in paths[:: max(1, len(paths) // TIMED_PHOTO_COUNT)]]
    for function in functions.values():  # warm-up
        function(images[0])
    seconds = dict.fromkeys(functions, 0.0)
    for pixels in images:  # Interleaving exposes all functions to the same system load.
        for name, function in functions.items():
            start_time = time.process_time()
            function(pixels)
            seconds[name] += time.process_time() - start_time
    print(f"CPU time for one photo, mean of {len(images)} from ECSSD")
    for name, total in seconds.items():
        print(f"  {name:13}{1000 * total / len(images):6.1f} ms  {total / seconds[baseline]:.3f} of slic")


def print_correlation(data_directory: Path) -> None:
    print("Mean correlation with the authors' maps")
    for name, correlation in compute_correlations(data_directory).items():
        print(f"  {name:4}{correlation:.3f}")


def print_accuracy(data_directory: Path) -> None:
    accumulators = {name: MetricAccumulator() for name in LABELLERS}
    paths = list_ecssd_photos(data_directory)
    for path in paths:
        scorer = MapScorer(read_rgb(data_directory / f"ECSSD/ground_truth_mask/{path.stem}.png")[..., 0] > 128)
        for name, saliency_map in compute_saliency_maps(read_rgb(path)).items():
            accumulators[name].add_score(scorer.score_map(np.rint(255 * saliency_map).astype(np.uint8)))
    print(f"ECSSD, {len(paths)} photos (published figures in brackets)")
    for name, accumulator in accumulators.items():
        scores, (mae, max_f) = accumulator.compute_scores(), PUBLISHED_SCORES.get(name, (np.nan, np.nan))
        precision, recall = scores.precision, scores.recall
        f_of_means = (1 + BETA_SQUARED) * precision * recall / np.maximum(BETA_SQUARED * precision + recall, 1e-12)
        print(
            f"  {name:4}MAE {scores.metrics['mae']:.3f} ({mae:.3f})"
            f"  max F of mean precision and recall {f_of_means.max():.3f} ({max_f:.3f})"
            f"  max of mean F {scores.metrics['max_f']:.3f}"
        )


def main() -> None:
    benchmarks = {"speed": print_speed, "correlation": print_correlation, "accuracy": print_accuracy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    arguments = parser.parse_args()
    if not list_ecssd_photos(arguments.data):
        parser.error(f"no photos in {arguments.data / 'ECSSD' / 'images'}")
    cv2.setNumThreads(1)
    for name in arguments.only:
        benchmarks[name](arguments.data)


if __name__ == "__main__":
    main()
