"""Scores of saliency maps on one set of photos, in the form that run records store."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

from unsal import handcrafted
from unsal.flows.evaluation.scoring import MapSource, PairResult, accumulate_results, score_maps
from unsal.flows.jobs.cluster.batches import map_batches
from unsal.flows.jobs.custom_labellers import CustomLabellers
from unsal.flows.labelling.workers import compute_labeller_maps, use_single_thread
from unsal.flows.runtime.console import log_skipped, show_progress
from unsal.learner.metrics.saliency import MetricAccumulator
from unsal.storage.datasets.collection import Photo
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.memory import guard_memory
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.masks.true_masks import TrueMask
from unsal.storage.run_records import SetScores
from unsal.storage.store.layout import SHARD_SIZE

type MaskedPhoto = tuple[Photo, TrueMask]


def score_pairs(pairs: Iterable[tuple[MapSource, TrueMask]]) -> SetScores | None:
    """Score one method's maps against their true masks, and log the skipped pairs. Return None if all are skipped."""
    return summarise_results(score_maps(true_mask, {None: source})[None] for source, true_mask in pairs)


def summarise_results(results: Iterable[PairResult]) -> SetScores | None:
    """Average one method's `results`, and log the skipped pairs. Return None if all are skipped."""
    totals = accumulate_results({None: result} for result in results)[None]
    for error in totals.errors:
        log_skipped(error, "Not scored")
    return _build_set_scores(totals.accumulator)


def compute_labeller_scores(
    set_name: str, true_masks: Mapping[Photo, TrueMask], custom_labellers: CustomLabellers, worker_count: int | None
) -> dict[str, SetScores]:
    """Run the built-in labellers and the custom functions in worker processes, and return the scores by labeller.

    Skipped photos are not logged, because scoring the model has logged them.
    """
    photos = true_masks.items()
    score_batch, batches = partial(_score_batch, custom_labellers), list(batched(photos, SHARD_SIZE, strict=False))
    results: dict[MaskedPhoto, dict[str, PairResult]] = {}
    with show_progress(f"Labellers: scoring {set_name}", len(photos)) as advance:
        for batch_results in map_batches(score_batch, batches, worker_count=worker_count):
            results |= {photo: result for photo, result in batch_results if isinstance(result, dict)}
            advance(len(batch_results))
    totals = accumulate_results(results.get(photo, {}) for photo in photos)  # in input order, for reproducible sums
    return {labeller: scores for labeller in totals if (scores := _build_set_scores(totals[labeller].accumulator))}


def _score_batch(custom_labellers: CustomLabellers, photos: Sequence[MaskedPhoto]) -> list[dict[str, PairResult]]:
    def score_photo(photo: Photo, true_mask: TrueMask) -> dict[str, PairResult]:
        with suppress(UnreadableImage), guard_memory(true_mask.path, "scores"):
            maps = compute_labeller_maps(read_photo(photo.path, min_size=handcrafted.WORKING_SIZE), custom_labellers)
            return score_maps(true_mask, {labeller: convert_to_uint8(maps[labeller]) for labeller in maps})
        return {}

    with use_single_thread():
        return [score_photo(photo, true_mask) for photo, true_mask in photos]


def _build_set_scores(accumulator: MetricAccumulator) -> SetScores | None:
    if not accumulator.image_count:
        return None
    scores = accumulator.compute_scores()
    return SetScores(
        metrics=scores.to_dict(), precision=scores.precision.round(5).tolist(), recall=scores.recall.round(5).tolist()
    )
