"""The scores in a run's record: of its rounds, its labellers and its task's baselines. Training never reads them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any

from unsal.flows.evaluation.photo_scores import PhotoScoreWriter, ScoredPhoto
from unsal.flows.evaluation.scored_sets import EvaluationSet, list_split_sets, list_test_sets, select_split_set
from unsal.flows.evaluation.set_scores import compute_labeller_scores, score_pairs
from unsal.flows.evaluation.task_scoring import TASK_SCORERS
from unsal.flows.inference.prediction import predict_photos
from unsal.flows.jobs.job import Job
from unsal.flows.runtime.console import log_skipped, logger, track_progress
from unsal.flows.training.dataset import TrainingDataset
from unsal.handcrafted import LABELLERS
from unsal.learner.model import Model
from unsal.storage.datasets.collection import Collection, Photo
from unsal.storage.digests import compute_file_digest, compute_file_digests, compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.images.files import UnreadableImage, read_image_size
from unsal.storage.masks.true_masks import TrueMask
from unsal.storage.run_records import RunRecord, ScoredSet, SetScores, load_run_records
from unsal.storage.store.labels import LabelStore


class RunScorer:
    """Keeps `record.sets` up to date with the job's evaluation sets. The caller saves the record.

    `sets` maps each set's name in the record to its usable photos and their truths.
    """

    def __init__(self, job: Job, dataset: TrainingDataset, record: RunRecord) -> None:
        self.job, self.dataset, self.record = job, dataset, record
        self.sets: dict[str, dict[Photo, Any]] = {}
        self._scored_photos: dict[str, list[ScoredPhoto]] = {}
        self._writer = PhotoScoreWriter(job, record.name, dataset.grid_size)
        training_truths = [truth for entry, truth in dataset.truths.items() if entry.split == "train"]
        self.task_scorer = TASK_SCORERS[job.settings.task](job.settings, training_truths)
        collection = job.collection or _scan_stored_directory(job, dataset.photo_directory)
        evaluation_sets = {photo_set.title: photo_set for photo_set in _list_evaluation_sets(job, collection)}
        digests = {title: self._compute_truth_digests(photo_set) for title, photo_set in evaluation_sets.items()}
        self._splits = list_split_sets(job, collection) if collection else []
        for split in self._splits:
            self._drop_outdated_split(split, digests.get(split.title))
        training_digests = {dataset.entries[index].digest for index in dataset.train_indices}
        for title, photo_set in evaluation_sets.items():
            fingerprint = _compute_set_fingerprint(digests[title])
            self._drop_invalid_scores(photo_set, fingerprint)
            if photos := digests[title].keys():
                trained_on = sum(compute_file_digest(photo.path) in training_digests for photo in photos)
                name = self._register_set(photo_set, ScoredSet(fingerprint=fingerprint, trained_on=trained_on))
                self.sets[name] = {photo: photo_set.truths[photo] for photo in photos}
                self._scored_photos[name] = [
                    ScoredPhoto(compute_file_digest(photo.path), digests[title][photo], photo.name, photo.split, truth)
                    for photo, truth in self.sets[name].items()
                ]

    def has_scores(self, round_number: int) -> bool:
        return all(round_number in self.record.sets[name].rounds for name in self.sets)

    def score_model(self, model: Model, round_number: int) -> None:
        """Score `model` on each set that has no scores for `round_number`."""
        for name, truths in self.sets.items():
            if round_number not in self.record.sets[name].rounds:
                predictions = predict_photos(model, list(truths), f"Round {round_number}: scoring {name}")
                scores, photo_scores = self.task_scorer.score_predictions(predictions, truths)
                if scores:
                    self._writer.write_set_scores(name, self._scored_photos[name], photo_scores, round_number)
                    self.record.sets[name].rounds[round_number] = scores

    def score_training_photos(self) -> None:
        """Store the true masks of the run's own photos with each round's scores, and delete outdated groups."""
        truths = {photo: truth for split in self._splits for photo, truth in split.truths.items()}
        pairs = list(zip(compute_file_digests(photo.path for photo in truths), truths, strict=True))
        by_digest, by_name = dict(pairs), {(digest, photo.name): photo for digest, photo in pairs}
        photos_by_row = {}
        for row, entry in enumerate(self.dataset.entries):
            photo = by_name.get((entry.digest, entry.image)) or by_digest.get(entry.digest)
            if photo and isinstance(truth := truths[photo], TrueMask):
                with suppress(UnreadableImage, OSError):
                    self.job.task.check_pair(photo)
                    truth_digest = truth.compute_digest()
                    photos_by_row[row] = ScoredPhoto(entry.digest, truth_digest, entry.image, entry.split, truth)
        if photos_by_row:
            self._writer.score_stored_predictions(photos_by_row, len(self.record.rounds))
        # Without splits the photo directory is unavailable, so its masks may still exist.
        self._writer.remove_stale_groups(self.record.sets, keep_training=bool(photos_by_row) or not self._splits)

    def score_labellers(self) -> None:
        """Score the labellers whose maps the run trains on or, for a supervised run, the task's baselines."""
        job = self.job
        labellers = [*LABELLERS, *job.custom_labellers.functions]
        for name, truths in self.sets.items():
            scored_set = self.record.sets[name]
            if not self.dataset.labellers:
                scored_set.labellers = scored_set.labellers or self.task_scorer.score_baselines(truths)
                continue
            if not scored_set.labellers.keys() >= set(labellers):
                scored_set.labellers = self._find_labeller_scores(scored_set, labellers) or compute_labeller_scores(
                    name, truths, job.custom_labellers, job.settings.workers
                )
            if job.custom_labellers.directories:
                scored_set.labellers |= self._score_precomputed_maps(name)

    def _find_labeller_scores(self, scored_set: ScoredSet, labellers: Sequence[str]) -> dict[str, SetScores]:
        """Return another run's scores on the same set. A run's fingerprint covers the version of the labellers."""
        for other_record in load_run_records(self.job.workspace).values():
            if other_record.fingerprint == self.record.fingerprint:
                for other_set in other_record.sets.values():
                    if other_set.fingerprint == scored_set.fingerprint and other_set.labellers.keys() >= set(labellers):
                        return {labeller: other_set.labellers[labeller] for labeller in labellers}
        return {}

    def _score_precomputed_maps(self, set_name: str) -> dict[str, SetScores]:
        """Score the maps on every call, as no fingerprint covers a test photo's. Only the job's photos have them."""
        inventory, labellers, truths = self.job.inventory, self.job.custom_labellers.directories, self.sets[set_name]
        map_paths = {photo.path: inventory.precomputed_maps[entry] for entry, photo in inventory.photos.items()}
        if not all(photo.path in map_paths for photo in truths):
            logger.info(f"Not scored on {set_name}, for lack of its maps: {', '.join(labellers)}")
            return {}
        labeller_scores = {}
        for index, labeller in enumerate(labellers):
            photos = track_progress(f"{labeller}: scoring {set_name}", truths)
            if scores := score_pairs((map_paths[photo.path][index], truths[photo]) for photo in photos):
                labeller_scores[labeller] = scores
        return labeller_scores

    def _compute_truth_digests(self, photo_set: EvaluationSet) -> dict[Photo, str]:
        """Return the truth's digest for each photo that passes `Task.check_pair`, and log the other photos."""
        digests = {}
        for photo, truth in track_progress(f"Checking {photo_set.title}", photo_set.truths.items()):
            try:
                self.job.task.check_pair(photo)
                digests[photo] = self.job.task.compute_digest(truth)
            except UnreadableImage as error:
                log_skipped(error, "Not scored")
        return digests

    def _find_stored_sets(self, photo_set: EvaluationSet) -> dict[str, str]:
        """Return the fingerprints, by name, of the record's sets named `title`, `title 2` and so on."""
        titles = "|".join(re.escape(title) for title in (photo_set.title, photo_set.legacy_title) if title)
        pattern = re.compile(rf"({titles})( \d+)?")
        return {name: stored.fingerprint for name, stored in self.record.sets.items() if pattern.fullmatch(name)}

    def _drop_outdated_split(self, split: EvaluationSet, truth_digests: Mapping[Photo, str] | None) -> None:
        """Drop the scores of `split` if its photos or truths have changed. Pass `truth_digests` if they are known."""
        if stored_sets := self._find_stored_sets(split):
            digests = self._compute_truth_digests(split) if truth_digests is None else truth_digests
            for name, stored_fingerprint in stored_sets.items():
                if stored_fingerprint != _compute_set_fingerprint(digests):
                    del self.record.sets[name]

    def _drop_invalid_scores(self, photo_set: EvaluationSet, fingerprint: str) -> None:
        """Drop scores of the same files that ignore the set's encoding, or include pairs whose shapes disagree."""
        for name, stored_fingerprint in self._find_stored_sets(photo_set).items():
            if stored_fingerprint != fingerprint and stored_fingerprint == _compute_file_fingerprint(photo_set.truths):
                del self.record.sets[name]

    def _register_set(self, photo_set: EvaluationSet, new_set: ScoredSet) -> str:
        """Return the set's name in the record. Another --test directory with that title keeps its name and scores."""
        sets, fingerprint = self.record.sets, new_set.fingerprint
        names = chain([photo_set.title], (f"{photo_set.title} {number}" for number in count(2)))
        name = next(name for name in names if sets.get(name, new_set).fingerprint == fingerprint)
        if name not in sets:
            stored_sets = self._find_stored_sets(photo_set)
            old_names = [old for old in stored_sets if stored_sets[old] == fingerprint and old not in self.sets]
            sets[name] = sets.pop(old_names[0]) if old_names else new_set
        return name


def _scan_stored_directory(job: Job, photo_directory: str | None) -> Collection | None:
    """Scan the directory that the store names, and apply the store's splits: another seed holds out other photos."""
    if photo_directory:
        with suppress(InputError):  # training needs only the store
            return _apply_stored_splits(job.scan_directory(photo_directory), LabelStore(job.workspace.store))
    return None


def _apply_stored_splits(collection: Collection, label_store: LabelStore) -> Collection:
    entries = label_store.read_entries()
    by_digest: dict[str | None, Any] = {entry.digest: entry.split for entry in entries}
    # Split lists may assign two copies of a photo to different splits.
    by_name: dict[tuple[str | None, str], Any] = {(entry.digest, entry.image): entry.split for entry in entries}
    digests = compute_file_digests(photo.path for photo in collection.photos)
    photos = tuple(
        replace(photo, split=by_name.get((digest, photo.name)) or by_digest.get(digest, photo.split))
        for photo, digest in zip(collection.photos, digests, strict=True)
    )
    return replace(collection, photos=photos)


def _list_evaluation_sets(job: Job, collection: Collection | None) -> list[EvaluationSet]:
    test_sets = list_test_sets(job)
    for test_set in test_sets:
        if unscored_count := len(job.test_collections[test_set.directory].photos) - len(test_set.truths):
            logger.info(f"Not scored: {unscored_count:,} test photos without {job.task.truth_name}")
    split_set = select_split_set(job, collection) if collection else None
    return [*test_sets, split_set] if split_set else test_sets


def _compute_set_fingerprint(truth_digests: Mapping[Photo, str]) -> str:
    pairs = ((compute_file_digest(photo.path), digest) for photo, digest in truth_digests.items())
    return compute_fingerprint(sorted(pairs))


def _compute_file_fingerprint(photos: Iterable[Photo]) -> str:
    """Return the fingerprint of the photo and mask files alone, for the pairs whose headers can be read."""
    mask_digests = {}
    for photo in photos:
        with suppress(UnreadableImage):
            if photo.mask_path and read_image_size(photo.path) and read_image_size(photo.mask_path):
                mask_digests[photo] = compute_file_digest(photo.mask_path)
    return _compute_set_fingerprint(mask_digests)
