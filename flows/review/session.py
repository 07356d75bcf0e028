"""One workspace under review: its default run, and the user's decisions on that run's masks."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from unsal.flows.review.images import apply_edit_layer
from unsal.flows.review.order import order_photos
from unsal.flows.review.photos import ReviewPhoto, has_masks, list_photos
from unsal.flows.review.run import ReviewedRun
from unsal.storage.digests import load_digest_cache, try_compute_file_digest
from unsal.storage.images.png import encode_png, is_replaceable, read_source_digest
from unsal.storage.outputs.corrections import CorrectionStore, Origin, Revision, RevisionConflictError
from unsal.storage.outputs.edit_detection import read_change_time
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

type Action = Literal["accept", "empty", "reject"]


@dataclass(frozen=True)
class ShownMask:
    """The mask that the page shows for a photo."""

    revision: Revision
    key: str  # a user's mask digest, or the name of the run whose model made it
    path: Path | None  # None if the model must predict it


class ReviewSession:
    """Thread-safe. Raises InputError if the workspace's default run has no masks to review."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.corrections = CorrectionStore(workspace.corrections)
        self.run = ReviewedRun(workspace, find_finished_run(workspace))
        self.photos: dict[str, ReviewPhoto] = {}  # by digest, in the page's order
        self._lock = threading.Lock()  # of `corrections`
        load_digest_cache(workspace.digest_cache)
        self.reload()

    def reload(self) -> None:
        """Follow the default run, once it has its masks, and read its photos and other writers' corrections."""
        record = find_finished_run(self.workspace)
        with self._lock:
            if record.id != self.run.record.id and has_masks(self.workspace, record):
                self.run = ReviewedRun(self.workspace, record)
            self.corrections.refresh()
            photos = list_photos(self.workspace, self.run.record, self.corrections)
            self.photos = {photo.digest: photo for photo in order_photos(photos, self.corrections)}

    def find_mask(self, photo: ReviewPhoto) -> ShownMask:
        """Return the photo's corrected mask, or else the model's, also if it is rejected."""
        with self._lock:
            self.corrections.refresh(photo.digest)
            revision, corrected_path = (
                self.corrections.get_revision(photo.digest),
                self.corrections.get_mask_path(photo.digest),
            )
        run_name = self.run.record.name
        path = self.workspace.masks / run_name / photo.mask_name
        is_generated = read_source_digest(path) == photo.digest and is_replaceable(path)
        if not is_generated and (digest := try_compute_file_digest(path)):
            is_latest = read_change_time(path) > revision.timestamp
            if is_latest and not self.corrections.has_mask(photo.digest, digest):  # an edit that no job has collected
                return ShownMask(revision, digest, path)
        if corrected_path:
            return ShownMask(revision, corrected_path.stem, corrected_path)
        return ShownMask(revision, run_name, path if is_generated else None)

    def save_decision(
        self, photo: ReviewPhoto, action: Action, expected_revision: int, mask_key: str, edit_layer: bytes
    ) -> Revision:
        """Store `action` on the mask `mask_key`. A non-empty `edit_layer` is a PNG that `accept` composites over it.

        Raises RevisionConflictError if the photo's revision or mask is no longer the expected one.
        """
        shown = self.find_mask(photo)
        if shown.key != mask_key:
            raise RevisionConflictError(f"The mask of {photo.name} was changed elsewhere")
        if action == "reject":
            with self._lock:
                return self.corrections.reject_mask(photo.digest, photo.name, expected_revision)
        origin: Origin = "empty" if action == "empty" else "edited" if edit_layer else "accepted"
        if action == "empty":
            png = encode_png(np.zeros(self.run.read_shape(photo), np.uint8))
        elif edit_layer:
            png = encode_png(apply_edit_layer(self.run.read_mask(photo, shown.path), edit_layer))
        elif shown.path and shown.key != self.run.record.name:
            png = shown.path.read_bytes()
        else:  # encoded again, without the text chunks that mark a model's mask
            png = encode_png(self.run.read_mask(photo, shown.path))
        with self._lock:
            return self.corrections.save_mask(photo.digest, photo.name, png, origin, expected_revision)

    def restore_revision(self, photo: ReviewPhoto, number: int, expected_revision: int) -> Revision:
        with self._lock:
            return self.corrections.restore_revision(photo.digest, photo.name, number, expected_revision)
