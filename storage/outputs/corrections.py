"""The user's corrections, keyed by the photo's content digest. Files are only ever added.

`<photo digest>/<number>.json` is one `Revision` of a photo's `Correction`, and `<photo digest>/<mask digest>.png` a
corrected mask as the user saved it. Any number of processes may write, without the workspace lock.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from unsal.storage.digests import compute_digest
from unsal.storage.errors import InputError

type Origin = Literal["accepted", "edited", "empty", "rejected", "imported", "file"]

_REVISION_PATTERN = "[0-9]*.json"


class RevisionConflictError(InputError):
    """A photo's latest revision is not the one that the writer expected."""


@dataclass(frozen=True)
class Correction:
    """All of the user's changes for one photo. The defaults mean no change."""

    mask_digest: str | None = None
    mask_deleted: bool = False
    row_deleted: bool = False
    confidence: float | None = None
    columns: dict[str, str] = field(default_factory=dict)  # non-empty cells of columns added to confidence.csv


@dataclass(frozen=True)
class Revision:
    """One state of a photo's correction. The defaults are the state before the first."""

    number: int = 0  # of the latest file, also if `correction` includes unsaved edits
    correction: Correction = field(default_factory=Correction)
    origin: Origin | None = None  # of the last change to the mask
    timestamp: float = 0


@dataclass(frozen=True)
class Edit:
    """One change to a photo's correction."""

    photo_digest: str
    photo_name: str
    timestamp: float
    changes: dict[str, Any]  # fields of `Correction`. `columns` is merged, and an empty cell removes its key
    mask_path: Path | None = None  # the file of `changes["mask_digest"]`
    origin: Origin | None = "file"


class CorrectionStore:
    """A view of the stored revisions. `apply_edits` changes only the view, until `save`.

    Every write is on disk when it returns, and builds on the photo's latest stored revision, not on the view. With
    `expected_revision`, it raises RevisionConflictError unless that is the number of the latest revision.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._revisions: dict[str, Revision] = {}
        self._unsaved_edits: list[Edit] = []
        self._unsaved_masks: dict[Path, Path] = {}
        self.refresh()

    def refresh(self, photo_digest: str = "*") -> None:
        """Read the revisions that other writers have added, for one photo or for all."""
        paths = sorted(self.directory.glob(f"{photo_digest}/{_REVISION_PATTERN}"), key=str)
        for digest, path in {path.parent.name: path for path in paths}.items():
            if path.name != _format_file_name(self.get_revision(digest).number):
                self._revisions[digest] = _read_revision(path)

    def get_revision(self, photo_digest: str) -> Revision:
        return self._revisions.get(photo_digest) or Revision()

    def get_correction(self, photo_digest: str) -> Correction:
        return self.get_revision(photo_digest).correction

    def get_mask_path(self, photo_digest: str) -> Path | None:
        """Return the path of the photo's corrected mask, or None if it has none."""
        if not (mask_digest := self.get_correction(photo_digest).mask_digest):
            return None
        path = self._locate_mask(photo_digest, mask_digest)
        return self._unsaved_masks.get(path, path)

    def has_mask(self, photo_digest: str, mask_digest: str) -> bool:
        """Return whether this mask of the photo is stored."""
        return self._locate_mask(photo_digest, mask_digest).is_file()

    def read_history(self, photo_digest: str) -> list[Revision]:
        """Return the photo's stored revisions, oldest first."""
        return list(map(_read_revision, sorted((self.directory / photo_digest).glob(_REVISION_PATTERN))))

    def summarise_corrections(self, photo_digests: Iterable[str]) -> str:
        """Return the counts of these photos' corrections by type, as text. It is empty if they have none."""
        corrections = [self.get_correction(digest) for digest in photo_digests]
        counts = {
            "masks corrected": sum(bool(item.mask_digest) and not item.mask_deleted for item in corrections),
            "masks deleted": sum(item.mask_deleted for item in corrections),
            "rows deleted": sum(item.row_deleted for item in corrections),
            "confidences edited": sum(item.confidence is not None for item in corrections),
        }
        return ", ".join(f"{title} {count:,}" for title, count in counts.items() if count)

    def save_mask(
        self, photo_digest: str, photo_name: str, png: bytes, origin: Origin, expected_revision: int | None = None
    ) -> Revision:
        """Make `png` the photo's mask, and restore its row. The current mask, given again, adds no revision."""
        mask_digest = compute_digest(png)
        changes = {"mask_digest": mask_digest, "mask_deleted": False, "row_deleted": False}
        with self._lock():
            self._write_mask(self._locate_mask(photo_digest, mask_digest), png)
            return self._commit_changes(photo_digest, photo_name, changes, origin, expected_revision)

    def reject_mask(self, photo_digest: str, photo_name: str, expected_revision: int | None = None) -> Revision:
        """Mark the photo's mask as deleted."""
        with self._lock():
            return self._commit_changes(photo_digest, photo_name, {"mask_deleted": True}, "rejected", expected_revision)

    def restore_revision(
        self, photo_digest: str, photo_name: str, number: int, expected_revision: int | None = None
    ) -> Revision:
        """Add a copy of revision `number`, where 0 is no correction. Raises InputError if there is none."""
        revisions = {revision.number: revision for revision in (Revision(), *self.read_history(photo_digest))}
        if not (revision := revisions.get(number)):
            raise InputError(f"{photo_name} has no revision {number}")
        with self._lock():
            self.refresh(photo_digest)
            columns = dict.fromkeys(self.get_correction(photo_digest).columns, "") | revision.correction.columns
            changes = asdict(revision.correction) | {"columns": columns}
            return self._commit_changes(photo_digest, photo_name, changes, revision.origin, expected_revision)

    def apply_edits(self, edits: Iterable[Edit]) -> None:
        """Apply `edits` to the view. Of conflicting changes, the latest wins, whether it is an edit or a revision."""
        for edit in sorted(edits, key=lambda edit: edit.timestamp):
            if edit.mask_path and (mask_digest := edit.changes["mask_digest"]):  # kept even if it does not win
                self._unsaved_masks[self._locate_mask(edit.photo_digest, mask_digest)] = edit.mask_path
            if revision := _merge_edit(self.get_revision(edit.photo_digest), edit):
                self._revisions[edit.photo_digest] = revision
                self._unsaved_edits.append(edit)

    def save(self) -> None:
        """Write the unsaved masks and then the edits, so that no revision refers to a missing file."""
        for edit in self._unsaved_edits:
            self._revisions.pop(edit.photo_digest, None)
        for path, edited_path in self._unsaved_masks.items():
            with self._lock():
                self._write_mask(path, edited_path.read_bytes())
        for edit in self._unsaved_edits:
            with self._lock():
                self.refresh(edit.photo_digest)
                self._write_edit(edit)
        self._unsaved_masks, self._unsaved_edits = {}, []

    def _lock(self) -> FileLock:
        """Return the lock under which a revision's number is chosen and its file is created."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self.directory / ".lock")

    def _commit_changes(
        self, digest: str, name: str, changes: dict[str, Any], origin: Origin | None, expected_revision: int | None
    ) -> Revision:
        self._revisions.pop(digest, None)  # with any unsaved edit, which is older
        self.refresh(digest)
        latest = self.get_revision(digest)
        if expected_revision not in (None, latest.number):
            raise RevisionConflictError(f"{name} was changed elsewhere: it has revision {latest.number}")
        self._write_edit(Edit(digest, name, max(time.time(), latest.timestamp), changes, origin=origin))
        return self.get_revision(digest)

    def _write_edit(self, edit: Edit) -> None:
        if not (revision := _merge_edit(self.get_revision(edit.photo_digest), edit)):
            return
        revision = replace(revision, number=revision.number + 1)
        fields = {
            "image": edit.photo_name,
            "time": datetime.fromtimestamp(revision.timestamp, UTC).isoformat(),
            "origin": revision.origin,
            "correction": asdict(revision.correction),
        }
        path = self.directory / edit.photo_digest / _format_file_name(revision.number)
        self._write_durably(path, json.dumps(fields, indent=2).encode())
        self._revisions[edit.photo_digest] = revision

    def _write_mask(self, path: Path, png: bytes) -> None:
        if not path.exists():
            self._write_durably(path, png)

    def _write_durably(self, path: Path, content: bytes) -> None:
        """Write atomically, with fsync. `write_atomically` is unsafe here: a starting job deletes its files."""
        path.parent.mkdir(exist_ok=True)
        with (temporary_path := self.directory / ".unsaved.tmp").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        for directory in (path.parent, self.directory):
            with suppress(OSError):  # Windows and some network file systems cannot synchronise a directory
                descriptor = os.open(directory, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _locate_mask(self, photo_digest: str, mask_digest: str) -> Path:
        return self.directory / photo_digest / f"{mask_digest}.png"


def _merge_edit(previous: Revision, edit: Edit) -> Revision | None:
    """Return `previous` with `edit`, or None if that changes nothing or would replace a later change to the mask."""
    changes_mask = "mask_deleted" in edit.changes
    columns = previous.correction.columns | edit.changes.get("columns", {})
    changes: dict[str, Any] = edit.changes | {"columns": {title: cell for title, cell in columns.items() if cell}}
    correction = replace(previous.correction, **changes)
    if correction == previous.correction or (changes_mask and edit.timestamp < previous.timestamp):
        return None
    timestamp = min(max(edit.timestamp, previous.timestamp), time.time())  # a file's time may be in the future
    return Revision(previous.number, correction, edit.origin if changes_mask else previous.origin, timestamp)


def _format_file_name(revision_number: int) -> str:
    return f"{revision_number:06}.json"


def _read_revision(path: Path) -> Revision:
    try:
        fields = json.loads(path.read_bytes())
        timestamp = datetime.fromisoformat(fields["time"]).timestamp()
        return Revision(int(path.stem), Correction(**fields["correction"]), fields.get("origin", "file"), timestamp)
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is not a valid correction record: restore it, or move it elsewhere") from None
