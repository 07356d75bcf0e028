"""The photos of one run, and the source of their arrays."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from unsal.flows.config.settings import Settings
from unsal.flows.jobs.job import Job
from unsal.flows.runtime.console import log_skipped, logger, track_progress
from unsal.learner.data.grid import resize_to_grid
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.store.labels import LabelStore, PhotoEntry

VALID_PER_TRAIN = 0.2  # in a sample of `max_photos`, as in the paper's 500 and 2,500


class TrainingDataset(ABC):
    """A run's train and valid photos, indexed by their position in `entries`, which is initially sorted by name."""

    fields: tuple[str, ...]  # that `read_field` accepts
    entries: list[PhotoEntry]
    truths: dict[PhotoEntry, Any]  # empty unless the method is supervised
    labellers: list[str]  # empty if the method is supervised
    grid_size: int
    photo_directory: str | None
    fingerprint: str  # of the photos' content, so renaming them makes no new run

    @property
    def train_indices(self) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if entry.split == "train"]

    @property
    def valid_indices(self) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if entry.split == "valid"]

    def reorder_entries(self, digests: Sequence[str], splits: Sequence[str]) -> None:
        """Put `entries` in the order of a stored run's columns `digests` and `splits`."""
        duplicates = defaultdict(list)
        for entry in self.entries:
            duplicates[entry.digest, entry.split].append(entry)
        self.entries = [duplicates[key].pop(0) for key in zip(digests, splits, strict=True)]

    @abstractmethod
    def read_field(self, field: str, indices: Sequence[int]) -> np.ndarray:
        """Return "photo" as uint8 (N, y, x, 3), or "noisy" (N, labeller, y, x) or "truth" (N, y, x) as floats."""


class NoisyMapDataset(TrainingDataset):
    """Photos and noisy maps from the store. It has no access to true masks."""

    fields: tuple[str, ...] = ("photo", "noisy")

    def __init__(self, job: Job) -> None:
        self._labels = labels = LabelStore(job.workspace.store)
        self._rows = {entry: row for row, entry in labels.read_finished_entries().items()}
        if not job.collection and (unfinished_count := len(labels.read_entries()) - len(self._rows)):
            logger.info(f"Left out: {unfinished_count:,} photos without noisy maps. Name their directory to label them")
        if (grid_size := labels.grid_size) < job.settings.size:
            logger.info(f"The stored photos are enlarged from {grid_size} pixels. Name their directory to relabel them")
        self.entries, self.truths = sample_entries(list(self._rows), job.settings), {}
        self.grid_size, self.labellers, self.photo_directory = grid_size, labels.labellers, labels.photo_directory
        keys = sorted((*entry.content_key, entry.split) for entry in self.entries)
        self.fingerprint = compute_fingerprint(keys, self.grid_size, labels.labeller_version)

    def read_field(self, field: str, indices: Sequence[int]) -> np.ndarray:
        rows = [self._rows[self.entries[index]] for index in indices]
        return self._labels.read_photos(rows) if field == "photo" else self._labels.read_noisy_maps(rows)


class SupervisedDataset(TrainingDataset):
    """Photos and their truths, decoded from the user's files."""

    fields = ("photo", "truth")

    def __init__(self, job: Job) -> None:
        assert job.collection
        logger.info(job.collection.format_summary())
        if missing_count := sum(photo not in job.truths for photo in job.collection.photos):
            logger.info(f"Left out: {missing_count:,} photos without {job.task.truth_name}")
        self._task = job.task
        self._photos = {entry: photo for entry, photo in job.inventory.photos.items() if photo in job.truths}
        self.grid_size, self.labellers, self.photo_directory = job.grid_size, [], str(job.photo_directory)
        self.truths, failures = {}, list(job.inventory.failures)
        for entry in track_progress("Reading examples", sample_entries(list(self._photos), job.settings)):
            photo = self._photos[entry]
            try:  # decode everything now, so that an unreadable file cannot end the training halfway
                read_photo(photo.path, min_size=1)
                job.task.check_pair(photo)
                job.task.compute_target(job.truths[photo], self.grid_size)
                self.truths[entry] = job.truths[photo]
            except UnreadableImage as error:
                failures.append(str(error))
        for failure in failures:
            log_skipped(failure)
        self.entries = list(self.truths)
        truth_digests = {entry: job.task.compute_digest(truth) for entry, truth in self.truths.items()}
        keys = sorted((entry.digest + entry.own_maps, entry.split, digest) for entry, digest in truth_digests.items())
        self.fingerprint = compute_fingerprint(keys)

    def read_field(self, field: str, indices: Sequence[int]) -> np.ndarray:
        entries, size = [self.entries[index] for index in indices], self.grid_size
        if field == "truth":
            return np.stack([self._task.compute_target(self.truths[entry], size) for entry in entries])
        paths = (self._photos[entry].path for entry in entries)
        return np.stack([resize_to_grid(read_photo(path, min_size=size), size) for path in paths])


def load_dataset(job: Job) -> TrainingDataset:
    """Return the data set for the job's method. Raise InputError if it has no training photo."""
    dataset = SupervisedDataset(job) if job.method.is_supervised else NoisyMapDataset(job)
    if not dataset.train_indices:
        raise InputError("No photo is left to train on: all were skipped, or are listed as valid or test")
    return dataset


def sample_entries(entries: Sequence[PhotoEntry], settings: Settings) -> list[PhotoEntry]:
    """Return the train and valid entries, or a seeded sample of `max_photos` of them, sorted by name."""
    limit = settings.max_photos or len(entries)
    shuffled = sorted(entries, key=lambda entry: compute_fingerprint(settings.get_split_seed(), entry.digest))
    train = [entry for entry in shuffled if entry.split == "train"]
    valid = [entry for entry in shuffled if entry.split == "valid"]
    if len(train) + len(valid) > limit:
        valid = valid[: int(limit * VALID_PER_TRAIN / (1 + VALID_PER_TRAIN))]
        train = train[: limit - len(valid)]
    return sorted(train + valid, key=lambda entry: entry.image)
