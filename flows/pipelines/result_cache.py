"""The results of the commands that finished in a workspace, so that repeating one imports no pipeline."""

import os
import sqlite3
import sysconfig
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from unsal.flows.config.settings import FILE_SETTINGS, FUNCTION_SOURCE
from unsal.flows.pipelines import output_state
from unsal.storage.atomic import write_atomically
from unsal.storage.default_run import mark_requested
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.locations import parse_location, read_file_signature, read_file_signatures
from unsal.storage.run_records import RunRecord, find_finished_run
from unsal.storage.workspace import RESERVED_NAMES, Workspace

PACKAGE_DIRECTORY = Path(__file__).parents[2]  # not resolved: in a checkout, `unsal/flows` is a symbolic link
SOURCE_SUFFIXES = (".py", ".html", ".css", ".js")
MLFLOW_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")


class StaleMasksError(Exception):
    """A run's masks are missing, or a mask directory has edits that no command has collected."""


# Each is a cache miss. The pipeline then repairs the workspace, or reports the error. ValueError: a non-UTF-8 name.
STATE_ERRORS = (StaleMasksError, InputError, OSError, ValueError, sqlite3.Error)


class Entry(BaseModel):
    """A finished command. Each `str` field is a fingerprint."""

    result: Any
    inputs: str  # the command and its input files, without the test sets
    test_inputs: str
    skip_reasons: list[str]
    environment: str  # the libraries and permissions that failed to read the skipped files
    labels: tuple[str, ...]  # empty if the flow does not label
    splits: list[str]  # of the rows of the labels
    outputs: str = ""
    scored_sets: set[tuple[str, str]] = set()  # the name and fingerprint of each set in the run's record


class CacheFile(BaseModel):
    entries: dict[str, Entry] = {}  # by the fingerprint of the command
    unedited_masks: dict[str, str] = {}  # the fingerprint of each mask directory when it was last found without edits


class ResultCache:
    """The entry of one command, which is valid while unsal's source, its inputs and its own outputs are unchanged.

    The inputs are scanned on construction, so a file that changes during the command invalidates the entry.
    """

    def __init__(self, flow_name: str, parameters: dict[str, Any]) -> None:
        self.flow_name, self.parameters, settings = flow_name, parameters, parameters["settings"]
        self.workspace = Workspace.from_path(parameters["workspace"], settings.get("store"))
        variables = list(map(os.environ.get, MLFLOW_VARIABLES))
        paths = [parameters["photos"], *map(settings.get, FILE_SETTINGS), *list_source_files()]
        paths += [FUNCTION_SOURCE.sub(r"\1", source) for source in settings.get("own_labellers", ())]
        self.key = compute_fingerprint(flow_name, parameters, variables)
        self.inputs = compute_fingerprint(flow_name, parameters | {"test": None}, variables, self._scan_inputs(paths))
        self.test_inputs = compute_fingerprint(self._scan_inputs(parameters.get("test") or ()))

    def load_entry(self) -> Entry | None:
        """Return the command's valid entry, and make its run the last requested one. Return None if there is none.

        The entry of a `run` of a photo directory is returned even if `has_labels` is false for it.
        """
        with suppress(*STATE_ERRORS):
            entry = self._read_file().entries.get(self.key)
            if entry and self._has_inputs(entry):
                with self.workspace.lock():
                    return entry if self._reuse_outputs(entry) else None
        return None

    def has_labels(self, entry: Entry) -> bool:
        """Return whether the store has the labels that it had when `entry` was saved."""
        return entry.labels == self._fingerprint_labels()

    def save_labels(self) -> None:
        """Record in the command's entry that the store has its labels again."""
        with suppress(KeyError, *STATE_ERRORS), self.workspace.lock():
            cache_file = self._read_file()
            entry = cache_file.entries[self.key]
            entry.labels, entry.splits = self._fingerprint_labels(), output_state.read_splits(self.workspace)
            self._write_file(cache_file)

    def save_result(self, result: Any, skip_reasons: Collection[str] = ()) -> None:
        """Save the entry of the command that has just finished, unless repeating it could have another outcome."""
        # Without `photos`, a job may be scored on the directory that the store names, which `inputs` does not cover.
        if not (self.parameters["photos"] or self.flow_name == "run") or not self._are_permanent(skip_reasons):
            return
        with suppress(*STATE_ERRORS), self.workspace.lock():
            cache_file = self._read_file()
            entry = Entry(
                result=result,
                inputs=self.inputs,
                test_inputs=self.test_inputs,
                skip_reasons=list(dict.fromkeys(skip_reasons)),
                environment=_fingerprint_environment(),
                labels=(labels := self._fingerprint_labels()),
                splits=output_state.read_splits(self.workspace) if labels else [],
            )
            if self.flow_name != "label":
                record = find_finished_run(self.workspace, result)
                entry.outputs = self._fingerprint_outputs(record, cache_file)
                entry.scored_sets = {(name, scored_set.fingerprint) for name, scored_set in record.sets.items()}
                for other in cache_file.entries.values():  # with other test sets, whose scores the run still has
                    if other.inputs == entry.inputs and other.scored_sets <= entry.scored_sets:
                        other.outputs = entry.outputs
            cache_file.entries[self.key] = entry
            self._write_file(cache_file)

    def _are_permanent(self, skip_reasons: Collection[str]) -> bool:
        """Return whether each skip recurs until an input changes. A cluster's workers may read files differently."""
        from unsal.storage.images.files import InvalidImage  # lazily, since it imports NumPy and Pillow

        return set(skip_reasons) <= (set() if self.parameters["settings"].get("scheduler") else InvalidImage.messages)

    def _has_inputs(self, entry: Entry) -> bool:
        has_environment = not entry.skip_reasons or entry.environment == _fingerprint_environment()
        return has_environment and (entry.inputs, entry.test_inputs) == (self.inputs, self.test_inputs)

    def _reuse_outputs(self, entry: Entry) -> bool:
        """Return whether the outputs are current, and if so, mark the run as requested. Requires the workspace lock."""
        self._restore_splits(entry)
        can_relabel = self.flow_name == "run" and self.parameters["photos"]
        if not (can_relabel or self.has_labels(entry)):
            return False
        if self.flow_name != "label":
            record, cache_file = find_finished_run(self.workspace, entry.result), self._read_file()
            if entry.outputs != self._fingerprint_outputs(record, cache_file):
                return False
            self._write_file(cache_file)
            mark_requested(self.workspace, record)
            if self.workspace.cache.exists() and not self.parameters["settings"].get("keep_cache"):
                from unsal.learner.data.token_cache import clear_token_cache  # lazily, since it imports NumPy

                clear_token_cache(self.workspace.cache)  # of an interrupted job
        return True

    def _restore_splits(self, entry: Entry) -> None:
        """Undo what a command with another seed has changed in the labels. A store on S3 would need its lease."""
        labels = self._fingerprint_labels()
        if labels != entry.labels and labels[0] == entry.labels[0] and not self.workspace.store_url:
            output_state.write_splits(self.workspace, entry.splits)

    def _fingerprint_labels(self) -> tuple[str, ...]:
        return () if self.flow_name == "supervised" else output_state.fingerprint_labels(self.workspace)

    def _fingerprint_outputs(self, record: RunRecord, cache_file: CacheFile) -> str:
        """Update `cache_file.unedited_masks` too. Raises StaleMasksError if a `run` has masks to write or collect."""
        run_fingerprint = output_state.fingerprint_run(self.workspace, record, with_report=self.flow_name == "run")
        if self.flow_name != "run":
            return run_fingerprint
        masks = output_state.fingerprint_mask_directories(self.workspace)
        if record.name not in masks or output_state.has_mask_edits(self.workspace, masks, cache_file.unedited_masks):
            raise StaleMasksError
        cache_file.unedited_masks = masks
        return compute_fingerprint(run_fingerprint, masks[record.name])

    def _scan_inputs(self, locations: Iterable[str | Path | None]) -> list[dict[str, str]]:
        excluded = {self.workspace.root / name for name in RESERVED_NAMES}
        return [read_file_signatures(parse_location(location), excluded) for location in locations if location]

    def _read_file(self) -> CacheFile:
        with suppress(OSError, ValueError):
            return CacheFile.model_validate_json(self.workspace.result_cache.read_bytes())
        return CacheFile()

    def _write_file(self, cache_file: CacheFile) -> None:
        with write_atomically(self.workspace.result_cache) as temporary_path:
            temporary_path.write_text(cache_file.model_dump_json(), encoding="utf-8")


def _fingerprint_environment() -> str:
    """Cover the installed packages, whose directory changes with each of them, and the process's credentials."""
    credentials = (os.geteuid(), os.getegid(), os.getgroups()) if os.name == "posix" else ()
    return compute_fingerprint(read_file_signature(Path(sysconfig.get_path("purelib"))), credentials)


def list_source_files() -> list[Path]:
    """Return the source files of the installed package, including those of linked sub-packages."""
    paths = []
    for directory, directory_names, file_names in PACKAGE_DIRECTORY.walk(follow_symlinks=True):
        directory_names[:] = set(directory_names) - {"__pycache__"}
        paths += [directory / name for name in file_names if name.endswith(SOURCE_SUFFIXES)]
    return sorted(paths)
