"""The photos of a run that can be reviewed."""

from dataclasses import dataclass

from unsal.storage.errors import InputError
from unsal.storage.outputs.confidence import CONFIDENCE_FILENAME
from unsal.storage.outputs.corrections import CorrectionStore, Origin, Revision
from unsal.storage.outputs.manifest import read_manifest
from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace


@dataclass(frozen=True)
class ReviewPhoto:
    digest: str
    name: str
    mask_name: str
    confidence: float | None  # the model's; None if it has not predicted the photo
    area: float | None


def list_photos(workspace: Workspace, record: RunRecord, corrections: CorrectionStore) -> list[ReviewPhoto]:
    """Return the photos of the run's masks. Exact copies share their corrections, so only one of them is listed."""
    if not (has_masks(workspace, record) and record.photo_directory):
        raise InputError(f"{record.name} has no masks in the workspace: 'unsal run' writes them, and 'train' does not")
    photos = {
        entry.source: ReviewPhoto(entry.source, entry.image, mask_name, entry.confidence, entry.area)
        for mask_name, entry in read_manifest(workspace.masks / record.name).items()
        if entry.source and (entry.confidence is not None or corrections.get_revision(entry.source).number)
    }
    return list(photos.values())


def has_masks(workspace: Workspace, record: RunRecord) -> bool:
    return (workspace.masks / record.name / CONFIDENCE_FILENAME).exists()


def get_decision(revision: Revision) -> Origin | None:
    """Return how the user decided on a photo's mask, or None if the model's mask stands."""
    if revision.correction.mask_deleted:
        return "rejected"
    return revision.origin if revision.correction.mask_digest else None
