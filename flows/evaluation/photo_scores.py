"""Writes a run's true masks and per-photo scores to the store's `evaluation` group."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from unsal.flows.jobs.job import Job
from unsal.flows.runtime.console import show_progress
from unsal.learner.metrics.saliency import MEASURES, MapScore, MapScorer
from unsal.storage.digests import compute_fingerprint
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.memory import guard_memory
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.masks.true_masks import TrueMask
from unsal.storage.store.evaluation import TRAINING_GROUP, ScoreStore, get_set_group, remove_stale_groups
from unsal.storage.store.layout import list_shards
from unsal.storage.store.rounds import RoundStore


class ScoredPhoto(NamedTuple):
    digest: str
    truth_digest: str
    image: str
    split: str
    truth: Any


class PhotoScoreWriter:
    """The groups of `evaluation/<run_name>`. Each write may be interrupted and repeated."""

    def __init__(self, job: Job, run_name: str, grid_size: int) -> None:
        self.job, self.run_name, self.grid_size = job, run_name, grid_size

    def write_set_scores(
        self,
        set_name: str,
        photos: Collection[ScoredPhoto],
        scores: Mapping[str, Mapping[str, float]],
        round_number: int,
    ) -> None:
        """Store the `scores`, by photo name, of round `round_number` on a set of the score table."""
        ordered = sorted(photos, key=lambda photo: photo[:3])  # by content, so that a renamed photo keeps its row
        store = self._open_group(get_set_group(set_name), ordered)
        store.write_scores(round_number, [scores.get(photo.image, {}) for photo in ordered])

    def score_stored_predictions(self, photos_by_row: Mapping[int, ScoredPhoto], round_count: int) -> None:
        """Score every round's `prediction` on the grid, for the rows of `runs/<run_name>` that have a true mask."""
        store, run_rows = self._open_group(TRAINING_GROUP, list(photos_by_row.values())), list(photos_by_row)
        scores: dict[int, list[dict[str, float]]] = {number: [] for number in range(1, round_count + 1)}
        if store.scored_rounds == list(scores):
            return
        round_store = RoundStore(self.job.workspace.store, self.run_name)
        with show_progress("Scoring each photo's rounds", len(run_rows)) as advance:
            for shard in list_shards(len(run_rows)):
                truths = store.read_truths(shard)
                scorers = [None if np.isnan(truth).any() else MapScorer(truth > 0.5) for truth in truths]
                for number, rows in scores.items():
                    predictions = round_store.read_rows("prediction", number, run_rows[shard.start : shard.stop])
                    for scorer, prediction in zip(scorers, convert_to_uint8(predictions), strict=True):
                        rows.append(reduce_map_score(scorer.score_map(prediction)) if scorer else {})
                advance(len(shard))
        for number, rows in scores.items():
            store.write_scores(number, rows)

    def remove_stale_groups(self, set_names: Collection[str], *, keep_training: bool) -> None:
        groups = [*map(get_set_group, set_names), *([TRAINING_GROUP] if keep_training else [])]
        remove_stale_groups(self.job.workspace.store, self.run_name, groups)

    def _open_group(self, group: str, photos: Sequence[ScoredPhoto]) -> ScoreStore:
        def read_truth(row: int) -> np.ndarray | None:
            with suppress(UnreadableImage), guard_memory(photos[row].truth.path, "scores"):
                return self.job.task.compute_target(photos[row].truth, self.grid_size)
            return None

        return ScoreStore.open_or_create(
            self.job.workspace.store,
            f"{self.run_name}/{group}",
            compute_fingerprint([(photo.digest, photo.truth_digest) for photo in photos]),
            {column: [getattr(photo, column) for photo in photos] for column in ("image", "digest", "split")},
            read_truth if isinstance(photos[0].truth, TrueMask) else None,
            self.grid_size,
        )


def reduce_map_score(score: MapScore) -> dict[str, float]:
    """Return one number for each metric of a single map."""
    return {name: float(metric.reduce(score[name])) for name, metric in MEASURES.items()}
