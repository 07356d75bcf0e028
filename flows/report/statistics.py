"""Statistics of the maps of a sample of photos, so that their cost does not grow with the run."""

from collections.abc import Sequence

import cv2
import numpy as np

from unsal.flows.report.gallery import Gallery

AGREEMENT_SAMPLE_SIZE = 200
VARIANCE_SAMPLE_SIZE = 48
VARIANCE_PERCENTILE = 99.5
TILE_SIZE = 112


def compute_agreement_matrix(gallery: Gallery) -> tuple[np.ndarray, int] | None:
    """Return the mean pairwise soft IoU of the labellers and the model (last), and the sample size.

    Returns None if no photo is both in the labels and in the rounds.
    """
    rows = [(p.label_row, p.run_row) for p in gallery.photos if p.label_row is not None and p.run_row is not None]
    matrices = []
    for label_row, run_row in sample_evenly(rows, AGREEMENT_SAMPLE_SIZE):
        assert gallery.labels
        noisy_maps = gallery.labels.read_noisy_maps([label_row])[0]
        prediction = gallery.rounds.read_rows("prediction", gallery.final_round_number, [run_row])[0]
        maps = np.stack([resize_to_tile(saliency_map).ravel() for saliency_map in (*noisy_maps, prediction)])
        intersection = np.minimum(maps[:, None], maps).mean(axis=2)
        union = maps.mean(axis=1)[:, None] + maps.mean(axis=1) - intersection
        matrices.append((intersection + 1e-4) / (union + 1e-4))  # two empty maps have an IoU of 1
    return (np.mean(matrices, axis=0), len(matrices)) if matrices else None


def estimate_variance_limit(gallery: Gallery) -> float | None:
    """Return the colour scale's upper limit for all photos and rounds. Variances differ 100-fold between methods."""
    if "variance" not in gallery.rounds.arrays:
        return None
    rows = sample_evenly(range(gallery.rounds.arrays["variance"].shape[1]), VARIANCE_SAMPLE_SIZE)
    variances = (gallery.rounds.read_rows("variance", entry.number, rows) for entry in gallery.record.rounds)
    limits = [np.percentile(variance[:, ::4, ::4], VARIANCE_PERCENTILE) for variance in variances]
    return float(f"{max(*limits, 1e-9):.2g}")


def resize_to_tile(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (TILE_SIZE, TILE_SIZE), interpolation=cv2.INTER_AREA)


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` items at evenly spaced indices, starting with the first."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
