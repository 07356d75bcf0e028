"""Scoring of a model's predictions, for each task of `jobs.tasks`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from unsal.flows.config.settings import Settings
from unsal.flows.evaluation.photo_scores import reduce_map_score
from unsal.flows.evaluation.scoring import PairResult, PairScore, score_maps
from unsal.flows.evaluation.set_scores import summarise_results
from unsal.flows.jobs.tasks import resize_class_indices
from unsal.learner.metrics.classes import compute_class_scores, compute_confusion_matrix
from unsal.learner.metrics.fixations import CentrePrior, Fixations, compute_fixation_scores
from unsal.learner.model import Prediction
from unsal.storage.datasets.collection import Photo
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.masks.true_masks import TrueMask, read_class_indices
from unsal.storage.run_records import SetScores

type Predictions = Iterable[tuple[Photo, Prediction]]
type Scores = tuple[SetScores | None, dict[str, dict[str, float]]]  # of the set, and of each photo by its name


@dataclass(frozen=True)
class TaskScorer[Truth]:
    settings: Settings
    training_truths: Sequence[Truth]

    def score_predictions(self, predictions: Predictions, truths: Mapping[Photo, Truth]) -> Scores:
        """Return the scores of `predictions`. The set's are None if no photo can be scored."""
        raise NotImplementedError

    def score_baselines(self, truths: Mapping[Photo, Truth]) -> dict[str, SetScores]:
        """Return the scores, by name, of predictors that ignore the photo."""
        return {}


class SaliencyScorer(TaskScorer[TrueMask]):
    def score_predictions(self, predictions: Predictions, truths: Mapping[Photo, TrueMask]) -> Scores:
        photo_scores = {}

        def score_photo(photo: Photo, prediction: Prediction) -> PairResult:
            result = score_maps(truths[photo], {None: convert_to_uint8(prediction.map)})[None]
            if isinstance(result, PairScore):
                photo_scores[photo.name] = reduce_map_score(result.score)
            return result

        return summarise_results(starmap(score_photo, predictions)), photo_scores


class SegmentationScorer(TaskScorer[Path]):
    def score_predictions(self, predictions: Predictions, truths: Mapping[Photo, Path]) -> Scores:
        photo_scores = {}
        image_count, matrix = 0, np.zeros((self.settings.classes,) * 2, np.int64)
        for photo, prediction in predictions:
            assert prediction.classes is not None
            truth = read_class_indices(truths[photo])
            classes = resize_class_indices(prediction.classes, truth.shape)
            if (photo_matrix := compute_confusion_matrix(classes, truth, len(matrix))).any():
                photo_scores[photo.name] = compute_class_scores(photo_matrix)
            matrix += photo_matrix
            image_count += 1
        scores = SetScores(metrics={"images": image_count} | compute_class_scores(matrix)) if matrix.any() else None
        return scores, photo_scores


class FixationScorer(TaskScorer[Fixations]):
    def score_predictions(self, predictions: Predictions, truths: Mapping[Photo, Fixations]) -> Scores:
        maps = ((photo, prediction.map) for photo, prediction in predictions)
        return _score_fixation_maps(maps, truths, CentrePrior.from_fixations(self.training_truths))

    def score_baselines(self, truths: Mapping[Photo, Fixations]) -> dict[str, SetScores]:
        centre_prior = CentrePrior.from_fixations(self.training_truths)
        maps = ((photo, centre_prior.compute_density(fixations.shape)) for photo, fixations in truths.items())
        scores, _ = _score_fixation_maps(maps, truths, centre_prior)
        return {"centre": scores} if scores else {}


TASK_SCORERS: dict[str, type[TaskScorer[Any]]] = {
    "saliency": SaliencyScorer,
    "segmentation": SegmentationScorer,
    "fixation": FixationScorer,
}


def _score_fixation_maps(
    maps: Iterable[tuple[Photo, np.ndarray]], truths: Mapping[Photo, Fixations], centre_prior: CentrePrior
) -> Scores:
    """Return the scores of `maps`. The negatives of shuffled AUC are the fixations on the other photos."""
    photo_indices = {photo: index for index, photo in enumerate(truths)}
    positions = np.concatenate([fixations.relative_positions for fixations in truths.values()])
    source_indices = np.repeat(np.arange(len(truths)), [len(fixations.coordinates) for fixations in truths.values()])
    photo_scores = {
        photo.name: compute_fixation_scores(
            saliency_map, truths[photo], positions[source_indices != photo_indices[photo]], centre_prior
        )
        for photo, saliency_map in maps
    }
    if not (rows := list(photo_scores.values())):
        return None, {}
    means = {metric: float(np.mean([row[metric] for row in rows])) for metric in rows[0]}
    return SetScores(metrics={"images": len(rows)} | means), photo_scores
