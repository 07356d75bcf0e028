"""The last known state of a `masks/<run>/` directory. Any difference from it is an edit by the user."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from unsal.storage.atomic import write_atomically
from unsal.storage.digests import TIMESTAMP_RESOLUTION_SECONDS, compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.png import is_replaceable, read_png_text
from unsal.storage.outputs.confidence import CONFIDENCE_FILENAME, read_confidence_table
from unsal.storage.workspace import MANIFEST_FILENAME

LEGACY_INDEX_FILENAME = ".sources.json"  # written by unsal 0.1: mask name to photo digest, oldest name first
UNKNOWN_DIGEST = "unknown"


class EditableCells(TypedDict):
    """The editable part of a row of confidence.csv."""

    confidence: float | None
    columns: dict[str, str]


@dataclass
class ManifestEntry:
    """The state of one mask. The field names are the keys of the stored JSON."""

    image: str  # the photo's name
    source: str  # the photo's digest, or empty if unknown
    maker: str = ""  # the `Maker` text chunk, which identifies the model
    kind: str | None = None
    generated_digest: str | None = None  # of the model's PNG, to which `confidence` and `area` also belong
    confidence: float | None = None
    area: float | None = None
    file_digest: str | None = None  # None if there is no file
    cells: EditableCells | None = None  # None if there is no row
    pending: bool = False  # unsal is changing this mask, so a missing file or a different row is not an edit

    def apply_png_text(self, png_text: dict[str, str]) -> None:
        """Set the fields that are stored in the text chunks of the model's PNG."""
        self.maker, self.kind = png_text["Maker"], png_text.get("Kind")
        self.confidence, self.area = float(png_text["Confidence"]), float(png_text["Area"])


def read_manifest(directory: Path) -> dict[str, ManifestEntry]:
    """Return the entries by mask name, inferred if the file is missing. Raises InputError if it is invalid."""
    path = directory / MANIFEST_FILENAME
    if not path.exists():
        return _infer_manifest(directory)
    try:
        return {name: ManifestEntry(**values) for name, values in json.loads(path.read_bytes()).items()}
    except ValueError, TypeError:
        raise InputError(f"{path} is not a valid manifest: restore it, or delete it") from None


def write_manifest(directory: Path, entries: dict[str, ManifestEntry]) -> None:
    """Write `entries` atomically, unless the file already has that content."""
    path, text = directory / MANIFEST_FILENAME, json.dumps(entries, default=vars)
    if not path.exists() or path.read_text() != text:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text)


def _infer_manifest(directory: Path) -> dict[str, ManifestEntry]:
    """Reconstruct what was written from the PNGs' text chunks, the table and `LEGACY_INDEX_FILENAME`."""
    table, index_path = read_confidence_table(directory), directory / LEGACY_INDEX_FILENAME
    photo_digests = json.loads(index_path.read_bytes()) if index_path.exists() else {}
    latest_names = {digest: name for name, digest in photo_digests.items()}
    # An update writes the index first and the table last.
    is_interrupted = not table.header
    if table.header and photo_digests:
        table_time = (directory / CONFIDENCE_FILENAME).stat().st_mtime
        is_interrupted = index_path.stat().st_mtime > table_time + TIMESTAMP_RESOLUTION_SECONDS
    entries = {}
    for name in sorted({*photo_digests, *table.rows}):
        path, row = directory / name, table.rows.get(name)
        if not (row or path.is_file()) or ".." in path.parts[len(directory.parts) :] or Path(name).is_absolute():
            continue
        png_text = read_png_text(path)
        digest = photo_digests.get(name) or png_text.get("Source", "")
        entry = entries[name] = ManifestEntry(row.image if row else name, digest, pending=is_interrupted)
        if path.is_file() and (not digest or is_replaceable(path)):
            entry.file_digest = compute_file_digest(path)
            if not digest or png_text.get("Source") == digest:
                entry.generated_digest = entry.file_digest
        is_superseded = latest_names.get(digest, name) != name  # the photo was renamed, so this is not a deletion
        if not (entry.file_digest or is_superseded):
            entry.file_digest = UNKNOWN_DIGEST
        if png_text.get("Source") == digest and "Confidence" in png_text:
            entry.apply_png_text(png_text)
        elif row and not (digest and path.is_file()):
            entry.confidence, entry.area = row.confidence, row.area
        if row or not is_superseded:
            entry.cells = EditableCells(confidence=entry.confidence, columns={})
    return entries
