"""Detection of the user's edits in a mask directory, by comparison with its manifest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unsal.storage.digests import compute_file_digests
from unsal.storage.errors import InputError
from unsal.storage.images.png import is_replaceable, read_png_text
from unsal.storage.outputs.confidence import CONFIDENCE_FILENAME, ConfidenceTable, read_confidence_table
from unsal.storage.outputs.corrections import Edit
from unsal.storage.outputs.manifest import EditableCells, ManifestEntry


def detect_edits(directory: Path, entries: dict[str, ManifestEntry]) -> list[Edit]:
    """Return the edits to the masks and the table in `directory`, and update `entries` in place to the current state.

    Raises InputError for an unreadable mask, an invalid table or a corrupted mask name in the table.
    """
    table = read_confidence_table(directory)
    edits = [*_detect_file_edits(directory, entries, table), *_detect_row_edits(directory, entries, table)]
    return [edit for edit in edits if edit.photo_digest]


def _detect_file_edits(directory: Path, entries: dict[str, ManifestEntry], table: ConfidenceTable) -> Iterator[Edit]:
    digests = dict(zip(entries, compute_file_digests(directory / name for name in entries), strict=True))
    changed = {name: entry for name, entry in entries.items() if digests[name] != entry.file_digest}
    # Files that exchanged names, as when masks are renamed with their photos.
    moved_digests = {entry.file_digest for entry in changed.values()} & {digests[name] for name in changed} - {None}
    is_cleared = not table.header or (len(changed) > 1 and not any(digests.values()))
    for name, entry in changed.items():
        path, digest = directory / name, digests[name]
        if digest is None and path.exists():
            raise InputError(f"{path} cannot be read: check its permissions, or move it elsewhere")
        previous_digest, entry.file_digest = entry.file_digest, digest
        if digest is None:
            if not (entry.pending or is_cleared or previous_digest in moved_digests):
                yield Edit(entry.source, entry.image, read_change_time(path), {"mask_deleted": True})
        elif digest not in moved_digests:
            png_text = read_png_text(path)
            if (png_text.get("Source"), png_text.get("Maker")) == (entry.source, entry.maker) and is_replaceable(path):
                entry.apply_png_text(png_text)
                entry.generated_digest = digest
                if entry.pending:  # written by an interrupted update
                    continue
                changes: dict[str, Any] = {"mask_deleted": False, "mask_digest": None}
            elif entry.pending and is_replaceable(path):  # an outdated result
                continue
            else:
                changes = {"mask_deleted": False, "mask_digest": digest}
            yield Edit(entry.source, entry.image, read_change_time(path), changes, path)


def _detect_row_edits(directory: Path, entries: dict[str, ManifestEntry], table: ConfidenceTable) -> Iterator[Edit]:
    table_path = directory / CONFIDENCE_FILENAME
    unknown_names = [name for name in table.rows if name not in entries and not (directory / name).exists()]
    for name, entry in entries.items():
        row, previous = table.rows.get(name), entry.cells
        entry.cells = EditableCells(confidence=row.confidence, columns=table.added_columns[name]) if row else None
        if entry.pending or not table.header or entry.cells == previous:
            continue
        changes: dict[str, Any] = {} if row and previous else {"row_deleted": not row}
        if row:
            if not previous or row.confidence != previous["confidence"]:
                changes["confidence"] = None if row.confidence == entry.confidence else row.confidence
            old_cells = previous["columns"] if previous else {}
            columns = dict.fromkeys(old_cells, "") | table.added_columns[name]
            changes["columns"] = {title: cell for title, cell in columns.items() if cell != old_cells.get(title)}
        elif unknown_names:
            raise InputError(
                f"{table_path} lacks mask {name!r} and lists {unknown_names[0]!r}, which does not exist: "
                "correct the name, and save the table as CSV UTF-8"
            )
        yield Edit(entry.source, entry.image, table_path.stat().st_mtime, changes)


def read_change_time(path: Path) -> float:
    """Return when `path` was last written, moved or deleted, at the latest. A copied file may keep an old mtime."""
    status = next(filter(Path.exists, (path, *path.parents))).stat()
    return max(status.st_mtime, status.st_ctime)
