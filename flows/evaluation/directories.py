"""Scoring of map directories against a directory of true masks, for `unsal evaluate`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from unsal.flows.evaluation.scoring import MethodTotals, PairResult, accumulate_results, score_maps
from unsal.learner.metrics.saliency import Scores
from unsal.storage.datasets.collection import find_true_masks
from unsal.storage.datasets.map_directories import MethodMaps, find_method_maps
from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.masks.true_masks import load_mask_set

MAX_THREADS = 8


@dataclass(frozen=True)
class Evaluation:
    """One method's scores, and warnings for standard error. There are none if maps and masks pair up exactly."""

    method: str
    scores: Scores
    warnings: Sequence[str] = ()

    def to_row(self) -> dict[str, str | float]:
        return {"method": self.method, **self.scores.to_dict()}


def evaluate_directories(map_directories: Sequence[Path], truth_directory: Path) -> list[Evaluation]:
    """Return an evaluation for each directory, or for each file name suffix if it holds several methods' maps.

    Raises InputError if a name or the mask encoding is ambiguous, or if no map of a method can be scored.
    """
    mask_paths = find_true_masks(truth_directory)
    methods = [method for directory in map_directories for method in find_method_maps(directory, mask_paths)]
    mask_set = load_mask_set(mask_paths.values())

    def score_mask(name: str) -> dict[MethodMaps, PairResult]:
        maps = {method: method.map_paths[name] for method in methods if name in method.map_paths}
        return score_maps(mask_set[mask_paths[name]], maps)

    mask_names = sorted({name for method in methods for name in method.map_paths})
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS)) as pool:
        totals = accumulate_results(pool.map(score_mask, mask_names))
    titles = build_distinct_titles([method.path_parts for method in methods])
    return [
        _build_evaluation(title, method, totals[method], mask_paths)
        for title, method in zip(titles, methods, strict=True)
    ]


def build_distinct_titles(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """Return the shortest distinct suffix of each path, given as its parts. A repeated path is numbered."""
    titles = []
    for index, parts in enumerate(paths):
        length = 1
        while any(other != parts and other[-length:] == parts[-length:] for other in paths):
            length += 1
        repeat_count = paths[:index].count(parts)
        titles.append(Path(*parts[-length:]).as_posix() + (f" ({repeat_count + 1})" if repeat_count else ""))
    return titles


def _build_evaluation(
    title: str, method: MethodMaps, totals: MethodTotals, mask_paths: Mapping[str, Path]
) -> Evaluation:
    if not (image_count := totals.accumulator.image_count):
        raise InputError(f"no map of {title} could be scored: {totals.errors[0]}")
    warnings = list(totals.errors)
    if missing_names := [name for name in mask_paths if name not in method.map_paths]:
        warnings.append(f"no map for {format_examples(missing_names)}")
    if method.unmatched_names:
        warnings.append(f"paired with no mask: {format_examples(method.unmatched_names)}")
    if stretched_names := sorted(name for name, path in mask_paths.items() if path in totals.stretched_mask_paths):
        warnings.append(f"square maps stretched to their masks' aspect ratio: {format_examples(stretched_names)}")
    if warnings:
        warnings.append(f"scored {image_count} of {len(mask_paths)} masks")
    return Evaluation(title, totals.accumulator.compute_scores(), [f"{title}: {warning}" for warning in warnings])
