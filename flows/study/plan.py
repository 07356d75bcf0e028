"""A study's jobs, evaluation sets and third-party maps, validated before any work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from unsal.flows.config.methods import DEFAULT_METHOD, METHODS
from unsal.flows.config.settings import Overrides
from unsal.flows.evaluation.scored_sets import list_test_sets, select_split_set
from unsal.flows.jobs.job import Job, require_absolute_path
from unsal.flows.jobs.seeds import check_seed_count, replicate_job
from unsal.flows.study.maps import MapPaths, find_maps
from unsal.handcrafted import LABELLERS
from unsal.storage.datasets.collection import Collection
from unsal.storage.default_run import reject_latest_link
from unsal.storage.errors import InputError

TRAINING_ORDER = sorted(METHODS, key=lambda name: (METHODS[name].is_supervised, not METHODS[name].is_baseline))
UCF_METHOD = "ucf"  # the method that `ucf_train` applies to
RESERVED_ROW_NAMES = re.compile("|".join([*METHODS, *LABELLERS, r"round \d+"]), re.IGNORECASE)
MAX_NAME_LENGTH = 60


class StudyPlan:
    """The validated parameters of `run_study`. Raises InputError for an invalid one.

    `jobs` has the first seed's job by method name, and `seed_jobs` those of all seeds. `maps` is keyed by row name and
    then by set title.
    """

    # Not a dataclass, for the same reason as `Job`.

    def __init__(
        self,
        photo_directory: str,
        workspace: str,
        test: Sequence[str] | None = None,
        preset: str = "default",
        settings: Overrides = None,
        ucf_train: str | None = None,
        maps: Mapping[str, str] | None = None,
        seed_count: int = 1,
    ) -> None:
        check_seed_count(seed_count)
        self.photo_directory = require_absolute_path(photo_directory, "photos")
        create_job = partial(Job, workspace=workspace, test=test, preset=preset, settings=settings)
        self.main_job = main_job = create_job(photo_directory, method=DEFAULT_METHOD)
        self.workspace, self.settings = main_job.workspace, main_job.settings
        assert main_job.collection
        self.sets = list_test_sets(main_job)
        if split_set := select_split_set(main_job, main_job.collection):
            split_set = replace(split_set, title=f"{self.photo_directory.name} {split_set.title}")
            self.sets.insert(0, split_set)

        self.jobs: dict[str, Job] = {}
        for name in TRAINING_ORDER:
            if name == UCF_METHOD and ucf_train:
                uses_other_photos = require_absolute_path(ucf_train, "ucf_train") != self.photo_directory
                self.jobs[name] = job = create_job(ucf_train, method=name)
                if not _has_training_masks(job):
                    raise InputError(f"--ucf-train needs true masks, and the train split of {ucf_train} has none")
                if split_set and uses_other_photos:  # score the run on the study's split as well
                    collection = Collection(split_set.directory, tuple(split_set.truths), ())
                    job.test_collections[split_set.directory / split_set.title] = collection
                    job.truths |= main_job.truths
            elif not METHODS[name].is_supervised or _has_training_masks(main_job):
                self.jobs[name] = main_job if name == DEFAULT_METHOD else create_job(photo_directory, method=name)

        self.seed_count = seed_count
        self.seed_jobs = {name: replicate_job(job, seed_count) for name, job in self.jobs.items()}
        for directory in (maps or {}).values():
            reject_latest_link(self.workspace, require_absolute_path(directory, "maps"), "--maps")
        self.maps = {name: self._find_row_maps(name, directory) for name, directory in (maps or {}).items()}

    @property
    def notes(self) -> list[str]:
        """Messages about the methods and scores that the study omits."""
        notes = []
        if omitted := " and ".join(METHODS[name].title for name in TRAINING_ORDER if name not in self.jobs):
            notes.append(f"Left out: {omitted}, as {self.photo_directory} has no true masks to train on.")
        if not self.sets:
            notes.append("Nothing is scored without true masks: name photos that have them with --test DIR.")
        for name, maps_by_set in self.maps.items():
            for photo_set in self.sets:
                title, photo_count = photo_set.title, len(photo_set.truths)
                if not (map_count := len(maps_by_set.get(title, ()))):
                    notes.append(f"{name} has no maps for {title}.")
                elif map_count < photo_count:
                    coverage = f"{map_count:,} of the {photo_count:,} photos of {title}"
                    notes.append(f"{name} has maps for {coverage}, and is scored on those alone.")
        return notes

    def _find_row_maps(self, name: str, directory: str) -> dict[str, MapPaths]:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise InputError(f"--maps needs a name of 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}")
        if RESERVED_ROW_NAMES.fullmatch(name.strip()) or name.strip().lower() in self.main_job.custom_labellers.names:
            raise InputError(f"--maps {name}: the study already has a row with that name. Choose another name")
        if not self.sets:
            raise InputError(f"--maps {name} needs true masks to be scored on: add --test DIR")
        try:
            return find_maps(require_absolute_path(directory, "maps"), self.sets)
        except InputError as error:
            raise InputError(f"--maps {name}: {error}") from None


def _has_training_masks(job: Job) -> bool:
    assert job.collection
    return any(photo.mask_path and photo.split == "train" for photo in job.collection.photos)
