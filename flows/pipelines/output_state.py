"""Fingerprints of the workspace files that a command produces. Other commands' files do not affect them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from unsal.flows.tracking.run_state import read_run_state
from unsal.storage.digests import compute_fingerprint, try_compute_file_digest
from unsal.storage.locations import is_url, read_file_signatures
from unsal.storage.run_records import REMOVED_FILENAME, RunRecord
from unsal.storage.workspace import MANIFEST_FILENAME, Workspace

# Small files that other commands write again with the same content: documents, and the chunks of 1-D zarr arrays.
REWRITTEN_FILE = re.compile(r"(\.json|\.csv|\.html|[/\\]c[/\\]\d+)$")


def fingerprint_labels(workspace: Workspace) -> tuple[str, str]:
    """Return the fingerprints of the store's labels without the column `split`, and of that column."""
    labels = workspace.store / "labels"
    return _fingerprint_files(labels, excluded=[labels.resolve() / "split"]), _fingerprint_files(labels / "split")


def read_splits(workspace: Workspace) -> list[str]:
    """Return the split of each row of the store's labels. The list is empty if there are none."""
    from unsal.storage.store.labels import LabelStore  # lazily, since it imports zarr

    return labels.read_column("split") if (labels := LabelStore.open_if_exists(workspace.store)) else []


def write_splits(workspace: Workspace, splits: Sequence[str]) -> None:
    """Replace the split of each row of the store's labels. Requires the workspace lock."""
    from unsal.storage.store import layout
    from unsal.storage.store.labels import LabelStore

    layout.write_column(layout.get_array(LabelStore(workspace.store, writable=True).group, "split"), splits)


def fingerprint_run(workspace: Workspace, record: RunRecord, *, with_report: bool) -> str:
    """Cover the record, model, store groups and MLflow runs, and `with_report` what else `unsal run` needs."""
    name = record.name
    paths = [workspace.get_model_path(name), workspace.store / "runs" / name, workspace.store / "evaluation" / name]
    if with_report:
        paths += [workspace.get_page_path(name), workspace.report / name, workspace.corrections, workspace.sample]
    return compute_fingerprint(
        record.model_dump(mode="json", exclude={"requested", "selected"}),
        read_run_state(workspace, record.id),
        _fingerprint_files(*paths),
        any(workspace.runs.glob(f"*/{REMOVED_FILENAME}")),  # an interrupted removal, which the pipeline finishes
    )


def fingerprint_mask_directories(workspace: Workspace) -> dict[str, str]:
    """Return the fingerprint of each directory in `masks/`, by name."""
    directories = (path for path in workspace.masks.glob("*/") if not _is_alias(path))
    return {path.name: _fingerprint_files(path, path / MANIFEST_FILENAME) for path in directories}


def has_mask_edits(workspace: Workspace, fingerprints: Mapping[str, str], unedited: Mapping[str, str]) -> bool:
    """Return whether a mask directory has edits that no command has collected. They apply to every run's masks.

    A directory is read only if its value in `fingerprints` differs from that in `unedited`.
    """
    paths = [workspace.masks / name for name in fingerprints if fingerprints[name] != unedited.get(name)]
    if not paths:
        return False
    from unsal.storage.outputs.edit_detection import detect_edits  # lazily, since these import NumPy and Pillow
    from unsal.storage.outputs.manifest import read_manifest
    from unsal.storage.outputs.workspace_corrections import is_run_mask_directory

    return any(detect_edits(path, read_manifest(path)) for path in paths if is_run_mask_directory(workspace, path))


def _is_alias(path: Path) -> bool:
    """Return whether `path` is a symbolic link to a directory beside it."""
    return path.is_symlink() and path.resolve().parent == path.parent.resolve()


def _fingerprint_files(*paths: Path, excluded: Sequence[Path] = ()) -> str:
    states: dict[str, str | None] = {}
    for path in paths:
        states |= (signatures := read_file_signatures(path, excluded))
        if not is_url(path):  # where a signature is already a hash of the content
            states |= {name: try_compute_file_digest(Path(name)) for name in filter(REWRITTEN_FILE.search, signatures)}
    return compute_fingerprint(states)
