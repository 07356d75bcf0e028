"""Removal of runs. Renaming a run's record commits it, and any later writer finishes an interrupted one."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from unsal.flows.report.pages import is_generated_page
from unsal.flows.report.strips import FILE_PATTERN
from unsal.storage.default_run import update_latest_link
from unsal.storage.errors import InputError
from unsal.storage.outputs.workspace_corrections import collect_corrections
from unsal.storage.run_records import RECORD_FILENAME, REMOVED_FILENAME, RunRecord, load_run_records
from unsal.storage.store.run_files import list_run_files
from unsal.storage.workspace import MANIFEST_FILENAME, ROUND_FILENAME, Workspace

INTERNAL_FILENAMES = (REMOVED_FILENAME, MANIFEST_FILENAME)


def remove_runs(workspace: Workspace, run_names: Sequence[str]) -> None:
    """Remove what unsal wrote for these runs, after saving the corrections in their masks.

    Raises InputError, before it removes anything, for an unknown name, a busy workspace or an invalid correction.
    """
    with workspace.open_for_writing():
        known_names = load_run_records(workspace).keys() | load_run_records(workspace, REMOVED_FILENAME).keys()
        for name in run_names:
            if name not in known_names:
                raise InputError(f"{workspace.root} has no run called {name!r}: 'unsal runs' lists the names")
        collect_corrections(workspace)
        for name in run_names:
            with suppress(FileNotFoundError):  # already renamed
                (workspace.runs / name / RECORD_FILENAME).replace(workspace.runs / name / REMOVED_FILENAME)
        finish_removals(workspace)


def finish_removals(workspace: Workspace) -> None:
    """Delete the files and MLflow runs of each run whose removal is committed. Requires the workspace lock."""
    if not (records := load_run_records(workspace, REMOVED_FILENAME)):
        return
    update_latest_link(workspace)
    for name in records.keys() - load_run_records(workspace).keys():  # a run of that name may have been trained again
        _delete_run_files(workspace, records[name])

    from unsal.flows.tracking.removal import remove_tracked_run

    for name, record in records.items():
        if remove_tracked_run(workspace, record):  # otherwise the next removal or training job tries again
            (workspace.runs / name / REMOVED_FILENAME).unlink()
            _remove_empty_directories([workspace.runs / name])


def list_remaining_files(workspace: Workspace, run_name: str) -> list[Path]:
    """Return the user's files in the directories of a removed run."""
    paths = (path for directory in _list_run_directories(workspace, run_name) for path in directory.rglob("*"))
    return sorted(path for path in paths if path.is_file() and path.name not in INTERNAL_FILENAMES)


def _list_run_directories(workspace: Workspace, run_name: str) -> list[Path]:
    """Return the run's local directories, whether they exist or not."""
    parents = [workspace.runs, workspace.masks, workspace.report]
    parents += [] if workspace.store_url else [workspace.store / "runs", workspace.store / "evaluation"]
    return [parent / run_name for parent in parents]


def _delete_run_files(workspace: Workspace, record: RunRecord) -> None:
    name, page_path = record.name, workspace.get_page_path(record.name)
    if mask_directory := collect_corrections(workspace)[1].get(name):
        mask_directory.remove_outputs()
    for path in (
        *list_run_files(workspace.store, record),
        *([page_path] if is_generated_page(page_path) else []),
        *_list_matching_files(workspace.report / name, FILE_PATTERN),
        *_list_matching_files(workspace.runs / name, ROUND_FILENAME),
        workspace.get_model_path(name),
    ):
        path.unlink(missing_ok=True)
    _remove_empty_directories(_list_run_directories(workspace, name))


def _list_matching_files(directory: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in directory.glob("*") if pattern.fullmatch(path.name)]


def _remove_empty_directories(roots: Iterable[Path]) -> None:
    for root in roots:
        for directory, _, _ in root.walk(top_down=False):
            with suppress(OSError):  # not empty
                directory.rmdir()
