"""A user's request, validated before any work starts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from unsal.flows.config.methods import DEFAULT_METHOD, METHODS
from unsal.flows.config.settings import FILE_SETTINGS, resolve_settings
from unsal.flows.jobs.custom_labellers import CustomLabellers
from unsal.flows.jobs.inventory import Inventory
from unsal.flows.jobs.tasks import TASKS
from unsal.flows.runtime.console import show_progress
from unsal.flows.runtime.observer import get_observer
from unsal.learner.data.grid import GRID_SIZE
from unsal.storage.datasets.collection import Collection, Photo, scan_collection
from unsal.storage.datasets.sample import SAMPLE_PHOTOS, write_sample
from unsal.storage.default_run import reject_latest_link
from unsal.storage.digests import compute_file_digests, load_digest_cache, save_digest_cache
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url, parse_location
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace


class Job:
    """The settings, method, workspace and photos of one command. Building it imports neither torch nor MLflow."""

    # Not a dataclass: Prefect would traverse all of its photos at each task.

    def __init__(
        self,
        photo_directory: str | None,
        workspace: str,
        test: Sequence[str] | None = None,
        preset: str = "default",
        settings: Mapping[str, Any] | None = None,
        method: str = DEFAULT_METHOD,
        *,
        writes_masks: bool = False,
    ) -> None:
        """Validate a flow's parameters, and raise InputError for the first invalid one.

        Without `photo_directory`, the job uses the stored photos, or the built-in sample if it `writes_masks`.
        In a flow run, this waits until earlier flow runs have finished with the workspace.
        """
        self.settings = resolve_settings(preset, settings)
        self.method, self.writes_masks = METHODS[method], writes_masks
        self._check_settings()
        self.task = TASKS[self.settings.task](self.settings)
        self.grid_size = max(GRID_SIZE, self.method.get_input_size(self.settings))
        self.custom_labellers = CustomLabellers(self.settings.own_labellers)
        self.workspace = Workspace.from_path(require_absolute_path(workspace, "workspace"), self.settings.store)
        for map_directory in self.custom_labellers.directories.values():
            reject_latest_link(self.workspace, map_directory, "Setting own_labellers")
        load_digest_cache(self.workspace.digest_cache)
        # It may also name a single photo, so it can differ from `collection.root`.
        self.photo_directory = require_absolute_path(photo_directory, "photos") if photo_directory else None
        test_directories = (require_absolute_path(directory, "test") for directory in test or ())
        self.test_collections = {path: scan_collection(path, with_splits=False) for path in test_directories}
        self.truths: dict[Photo, Any] = {}  # of the photos that have one, in all of the job's collections
        for path, collection in self.test_collections.items():
            self._require_truths(collection, f"--test {path}")
        self.collection = self.scan_directory(self.photo_directory) if self.photo_directory else None
        # After the checks of the input, so that a typo does not wait. The rest depends on what earlier jobs write.
        get_observer().wait_for_workspace(self.workspace)
        self.workspace = Workspace.from_path(self.workspace.root, self.settings.store)
        if writes_masks and not self.photo_directory:
            self.photo_directory = self._write_sample()
            self.collection = self.scan_directory(self.photo_directory)
        if not self.collection:
            self._check_stored_photos()
        elif self.method.is_supervised:
            self._require_truths(self.collection, f"Method {method}")
        else:
            self.truths |= self.task.find_truths(self.collection)

    def scan_directory(self, directory: Path | str) -> Collection:
        """Return the photos in `directory`, split by the job's split seed."""
        seed = self.settings.get_split_seed()
        return scan_collection(directory, seed=seed, compute_digests=_compute_digests_with_progress)

    @cached_property
    def inventory(self) -> Inventory:
        assert self.collection
        map_directories = () if self.method.is_supervised else self.custom_labellers.directories.values()
        return Inventory(self.collection, map_directories)

    @contextmanager
    def lock_workspace(self) -> Iterator[None]:
        """Hold the workspace's write lock, and save the digests of the job's files on success."""
        with get_observer().open_workspace(self.workspace):
            yield
            if self.collection:
                collections = self.collection, *self.test_collections.values()
                photos = [photo for collection in collections for photo in collection.photos]
                paths = [path for photo in photos for path in (photo.path, photo.mask_path) if path]
                save_digest_cache(self.workspace.digest_cache, paths)

    def _check_settings(self) -> None:
        for name in FILE_SETTINGS:
            if (path := getattr(self.settings, name)) and not path.is_file():
                raise InputError(f"Setting {name} names no file: {path}")
        if (task := self.settings.task) not in self.method.tasks:
            choices = " or ".join(name for name, method in METHODS.items() if task in method.tasks)
            supported = " and ".join(self.method.tasks)
            raise InputError(f"Task {task} needs method {choices}: method {self.method.name} learns {supported} only")

    def _check_stored_photos(self) -> None:
        """Raise InputError unless the job can run on the store alone."""
        if self.method.is_supervised:
            raise InputError(
                f"Method {self.method.name} learns from {self.task.truth_name}: name a directory of photos with them"
            )
        if self.custom_labellers.names:
            raise InputError("Setting own_labellers needs a directory of photos. Without one, the stored maps are used")
        if self.settings.store:
            LabelStore(self.workspace.store)  # raises before the workspace records a mistyped URL
        elif not self.workspace.exists:
            raise InputError(f"{self.workspace.root} has no photos yet: name a directory of photos")

    def _write_sample(self) -> Path:
        """Write the built-in sample, unless labelling it would replace the stored maps of other photos."""
        labels = LabelStore.open_if_exists(self.workspace.store)
        if labels and not set(labels.read_column("image")) <= set(SAMPLE_PHOTOS):
            raise InputError(
                f"{self.workspace.root} holds the photos of {labels.photo_directory}: name that directory, "
                "or choose a new workspace for the built-in sample"
            )
        with get_observer().open_workspace(self.workspace):
            return write_sample(self.workspace.sample)

    def _require_truths(self, collection: Collection, subject: str) -> None:
        if not (truths := self.task.find_truths(collection)):
            raise InputError(
                f"{subject} needs {self.task.truth_name}, and {collection.root} has none beside its photos"
                f"{self.task.search_hint}"
            )
        self.truths |= truths


def require_absolute_path(path: str, parameter: str) -> Path:
    """Parse the value of a flow's `parameter`, and raise InputError if it is a relative path.

    A deployment's worker runs in a directory that the user does not know, and that may be deleted afterwards.
    """
    location = parse_location(path)
    if not (is_url(path) or location.is_absolute()):
        raise InputError(f"Parameter {parameter} must be an absolute path, and not {path!r}")
    return location


def _compute_digests_with_progress(paths: Sequence[Path]) -> Iterator[str | None]:
    with show_progress("Reading photos", len(paths), only_if_slow=True) as advance:
        for digest in compute_file_digests(paths):
            advance(1)
            yield digest
