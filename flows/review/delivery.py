"""Writes the corrections to the default run's masks: python -m unsal.flows.review.delivery WORKSPACE.

It is a process of its own, since with many photos its Python code would delay the page's requests for seconds.
"""

import sys

from unsal.flows.runtime.errors import describe_error
from unsal.storage.datasets.collection import Photo
from unsal.storage.digests import load_digest_cache
from unsal.storage.errors import WorkspaceBusyError
from unsal.storage.locations import parse_location
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.manifest import read_manifest
from unsal.storage.outputs.workspace_corrections import deliver_corrections
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

BUSY_STATUS = 75  # EX_TEMPFAIL


def update_default_masks(workspace: Workspace) -> None:
    """Apply the corrections, and predict the masks of undone ones. Raises WorkspaceBusyError while a job runs."""
    with workspace.lock():
        record = find_finished_run(workspace)
        if not (missing_names := deliver_corrections(workspace, record.name)) or not record.photo_directory:
            return
        entries, corrections = read_manifest(workspace.masks / record.name), CorrectionStore(workspace.corrections)
        if any(corrections.get_revision(entries[name].source).number for name in missing_names):
            from unsal.flows.inference.run_masks import update_run_masks  # lazily, since it imports torch

            load_digest_cache(workspace.digest_cache)
            root = parse_location(record.photo_directory)
            photos = [Photo(entry.image, root / entry.image, None, "train") for entry in entries.values()]
            update_run_masks(workspace, record.name, photos)


if __name__ == "__main__":
    try:
        update_default_masks(Workspace.from_path(sys.argv[1]))
    except WorkspaceBusyError:
        sys.exit(BUSY_STATUS)
    except Exception as error:
        if not (description := describe_error(error)):
            raise
        sys.exit(f"The corrections are saved, but the files in masks/ do not show them yet: {description}")
