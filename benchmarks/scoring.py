"""Time the scorer against PySODMetrics on one core, and compare their results.

python benchmarks/scoring.py DATA
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import py_sod_metrics as oracle

from unsal.learner.metrics.saliency import METRIC_TITLES, MapScorer, MetricAccumulator
from unsal.storage.datasets.collection import find_true_masks
from unsal.storage.datasets.listing import list_images
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask

type MapMaskPairs = Sequence[tuple[np.ndarray, np.ndarray]]


def compute_unsal_scores(pairs: MapMaskPairs) -> dict[str, Any]:
    accumulator = MetricAccumulator()
    for saliency_map, true_mask in pairs:
        accumulator.add_score(MapScorer(true_mask).score_map(saliency_map))
    return vars(scores := accumulator.compute_scores()) | scores.metrics


def compute_oracle_scores(pairs: MapMaskPairs) -> dict[str, Any]:
    """Return the same metrics and curves from PySODMetrics. Each map is normalised once, not once per metric."""
    with warnings.catch_warnings(action="ignore"):  # Fmeasure, which computes the curves faster, is deprecated.
        meters = [oracle.MAE(), oracle.Fmeasure(), oracle.WeightedFmeasure(), oracle.Smeasure(), oracle.Emeasure()]
    iou_handler = oracle.IOUHandler(with_dynamic=False, with_adaptive=False, with_binary=True)
    meters.append(oracle.FmeasureV2({"iou": iou_handler}))
    for saliency_map, true_mask in pairs:
        normalised_pair = oracle.utils.prepare_data(saliency_map, true_mask * np.uint8(255))
        for meter in meters:
            meter.step(*normalised_pair, normalize=False)
    results = {name: result for meter in meters for name, result in meter.get_results().items()}
    return {
        "mae": results["mae"],
        "adaptive_f": results["fm"]["adp"],
        "mean_f": results["fm"]["curve"].mean(),
        "max_f": results["fm"]["curve"].max(),
        "weighted_f": results["wfm"],
        "s_measure": results["sm"],
        "adaptive_e": results["em"]["adp"],
        "mean_e": results["em"]["curve"].mean(),
        "max_e": results["em"]["curve"].max(),
        "iou": results["iou"]["binary"],
        "precision": results["pr"]["p"][::-1],
        "recall": results["pr"]["r"][::-1],
        "f_curve": results["fm"]["curve"][::-1],
    }


def read_reference_pairs(data_directory: Path) -> MapMaskPairs:
    pairs = []
    for name in ("ECSSD", "MSRA10K"):
        mask_paths = {path.stem: path for path in find_true_masks(data_directory / name).values()}
        for path in list_images(data_directory / "reference-maps" / name):
            pairs.append((read_saliency_map(path), read_true_mask(mask_paths[path.stem])))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ECSSD, MSRA10K and reference-maps/<set>/<method>/<stem>.png")
    pairs = read_reference_pairs(parser.parse_args().data)
    cv2.setNumThreads(1)
    seconds: dict[Callable, float] = {compute_oracle_scores: 0.0, compute_unsal_scores: 0.0}
    differences = []
    for pair in pairs:  # Interleaving exposes both to the same system load.
        results = []
        for compute_scores in seconds:
            start_time = time.process_time()
            results.append(compute_scores([pair]))
            seconds[compute_scores] += time.process_time() - start_time
        differences.append([abs(results[0][name] - results[1][name]) for name in METRIC_TITLES])

    oracle_ms, our_ms = (1000 * total / len(pairs) for total in seconds.values())
    print(f"{len(pairs)} maps of {np.mean([true_mask.size for _, true_mask in pairs]):,.0f} pixels on average")
    print(f"CPU time for a map: PySODMetrics {oracle_ms:.2f} ms, unsal {our_ms:.2f} ms, ratio {oracle_ms / our_ms:.1f}")
    print("Largest difference on any map:")
    for title, difference in zip(METRIC_TITLES.values(), np.max(differences, axis=0), strict=True):
        print(f"  {title:<11}{difference:.0e}")


if __name__ == "__main__":
    main()
