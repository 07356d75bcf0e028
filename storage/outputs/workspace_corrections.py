"""The corrections of a whole workspace: those that are stored, plus the edits in every run's mask directory."""

from collections.abc import Sequence
from pathlib import Path

from unsal.storage.datasets.collection import Photo
from unsal.storage.digests import compute_file_digests
from unsal.storage.errors import InputError
from unsal.storage.outputs.corrections import Correction, CorrectionStore
from unsal.storage.outputs.edit_detection import detect_edits
from unsal.storage.outputs.manifest import LEGACY_INDEX_FILENAME
from unsal.storage.outputs.mask_directory import MaskDirectory
from unsal.storage.workspace import MANIFEST_FILENAME, Workspace


def is_run_mask_directory(workspace: Workspace, path: Path) -> bool:
    """Return whether `path` is the `masks/<run>/` of a run in `workspace`."""
    markers = [workspace.runs / path.name]
    if not path.is_symlink():  # `masks/latest` has the manifest of its target
        markers += [path / MANIFEST_FILENAME, path / LEGACY_INDEX_FILENAME]
    return path.parent == workspace.masks and any(marker.exists() for marker in markers)


def load_corrections(workspace: Workspace) -> tuple[CorrectionStore, dict[str, MaskDirectory]]:
    """Return the corrections including unsaved edits, and the mask directories by run name. Writes nothing."""
    corrections = CorrectionStore(workspace.corrections)
    paths = [path for path in sorted(workspace.masks.glob("*/")) if is_run_mask_directory(workspace, path)]
    directories = {path.name: MaskDirectory(path, corrections) for path in paths}
    corrections.apply_edits(edit for masks in directories.values() for edit in detect_edits(masks.path, masks.entries))
    return corrections, directories


def collect_corrections(workspace: Workspace) -> tuple[CorrectionStore, dict[str, MaskDirectory]]:
    """Return `load_corrections(workspace)` after saving the edits. Requires the workspace lock."""
    corrections, directories = load_corrections(workspace)
    corrections.save()
    for directory in directories.values():
        directory.save_manifest()
    return corrections, directories


def deliver_corrections(workspace: Workspace, run_name: str) -> list[str]:
    """Bring `masks/<run_name>/`, if it exists, up to date with the corrections. Requires the workspace lock.

    Returns the names of the masks that are missing until the model predicts them, as after an undone correction.
    """
    directory = collect_corrections(workspace)[1].get(run_name)
    return directory.deliver_corrections() if directory else []


def revert_corrections(workspace: Workspace, photos: Sequence[Photo]) -> int:
    """Add an empty revision for each of `photos` that has a correction, and return their number."""
    if not workspace.exists:
        raise InputError(f"{workspace.root} is not a workspace: name one with --workspace")
    with workspace.lock():
        corrections, _ = collect_corrections(workspace)
        reverted_count = 0
        for photo, digest in zip(photos, compute_file_digests(photo.path for photo in photos), strict=True):
            if digest and corrections.get_correction(digest) != Correction():
                corrections.restore_revision(digest, photo.name, 0)
                reverted_count += 1
    return reverted_count
