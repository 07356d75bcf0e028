"""The sets of photos on which a job is scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unsal.flows.evaluation.directories import build_distinct_titles
from unsal.flows.jobs.job import Job
from unsal.storage.datasets.collection import Collection, Photo


@dataclass(frozen=True)
class EvaluationSet:
    title: str
    directory: Path
    truths: dict[Photo, Any]
    legacy_title: str | None = None  # under which a record of unsal 0.1.0 may store the set's scores


def list_test_sets(job: Job) -> list[EvaluationSet]:
    """Return a set for each --test directory, titled with the shortest distinct suffix of its path."""
    sets, titles = [], build_distinct_titles([directory.parts for directory in job.test_collections])
    for title, (directory, collection) in zip(titles, job.test_collections.items(), strict=True):
        truths = {photo: job.truths[photo] for photo in collection.photos if photo in job.truths}
        sets.append(EvaluationSet(title, directory, truths, legacy_title=Path(*directory.parts[1:]).as_posix()))
    return sets


def list_split_sets(job: Job, collection: Collection) -> list[EvaluationSet]:
    """Return the sets of the test, valid and train splits, in that order. They hold only photos with truth."""
    truths = job.truths if collection is job.collection else job.task.find_truths(collection)
    sets = {split: EvaluationSet(f"{split} split", collection.root, {}) for split in ("test", "valid", "train")}
    for photo in collection.photos:
        if photo in truths and photo.split in sets:
            sets[photo.split].truths[photo] = truths[photo]
    return list(sets.values())


def select_split_set(job: Job, collection: Collection) -> EvaluationSet | None:
    """Return the first non-empty split set. If the job has --test directories, only the test split qualifies."""
    candidates = list_split_sets(job, collection)[: 1 if job.test_collections else None]
    return next((candidate for candidate in candidates if candidate.truths), None)
