"""The scoring loop for saliency maps, whether a model, a labeller or a file supplies them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unsal.learner.metrics.saliency import MapScore, MapScorer, MetricAccumulator
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.memory import guard_memory
from unsal.storage.masks.aspect_ratio import have_same_aspect_ratio
from unsal.storage.masks.saliency_maps import read_map_for_scoring
from unsal.storage.masks.true_masks import TrueMask

type MapSource = np.ndarray | Path  # a uint8 (H, W) saliency map, or its file
type PairResult = PairScore | str  # or the error message


@dataclass(frozen=True)
class PairScore:
    score: MapScore
    mask_path: Path
    is_stretched: bool  # the map was resized to another aspect ratio


@dataclass(frozen=True)
class MethodTotals:
    """The accumulated results of one method's maps."""

    accumulator: MetricAccumulator = field(default_factory=MetricAccumulator)
    errors: list[str] = field(default_factory=list)
    stretched_mask_paths: set[Path] = field(default_factory=set)


def score_maps[Key](true_mask: TrueMask, maps: Mapping[Key, MapSource]) -> dict[Key, PairResult]:
    """Score each method's map against `true_mask`, which is read once.

    The result is an error message if a file is unreadable, the shapes disagree or memory runs out.
    """
    try:
        with guard_memory(true_mask.path, "scores"):
            scorer = MapScorer(true_mask.read())
            return {method: _score_pair(source, scorer, true_mask.path) for method, source in maps.items()}
    except UnreadableImage as error:
        return dict.fromkeys(maps, str(error))


def accumulate_results[Key](results_by_mask: Iterable[Mapping[Key, PairResult]]) -> dict[Key, MethodTotals]:
    """Sum the results of `score_maps` for each method. The last bits of the sums depend on the order of the masks."""
    totals: dict[Key, MethodTotals] = defaultdict(MethodTotals)
    for results in results_by_mask:
        for method, result in results.items():
            if isinstance(result, str):
                totals[method].errors.append(result)
                continue
            totals[method].accumulator.add_score(result.score)
            if result.is_stretched:
                totals[method].stretched_mask_paths.add(result.mask_path)
    return totals


def _score_pair(source: MapSource, scorer: MapScorer, mask_path: Path) -> PairResult:
    try:
        saliency_map = source if isinstance(source, np.ndarray) else read_map_for_scoring(source, mask_path)
    except UnreadableImage as error:
        return str(error)
    is_stretched = not have_same_aspect_ratio(saliency_map.shape, scorer.true_mask.shape)
    return PairScore(scorer.score_map(saliency_map), mask_path, is_stretched)
