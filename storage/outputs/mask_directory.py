"""Updates of one `masks/<run>/` directory, which apply the user's corrections to the model's masks."""

import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from unsal.storage.atomic import write_atomically
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.colours import has_colour
from unsal.storage.images.files import is_grey, open_image
from unsal.storage.images.png import is_replaceable, write_png
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask
from unsal.storage.outputs.confidence import (
    CONFIDENCE_FILENAME,
    ConfidenceRow,
    read_confidence_table,
    write_confidence_table,
)
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.edit_detection import detect_edits
from unsal.storage.outputs.manifest import (
    LEGACY_INDEX_FILENAME,
    EditableCells,
    ManifestEntry,
    read_manifest,
    write_manifest,
)
from unsal.storage.workspace import MANIFEST_FILENAME


class MaskDirectory:
    """An update is `start_update`, `add_mask` for each name that it returns, and `finish_update`.

    An entry is saved as `pending` before its file or row changes, so an interrupted update never reads as an edit.
    """

    def __init__(self, path: Path, corrections: CorrectionStore) -> None:
        self.path, self.corrections = path, corrections
        self.entries = read_manifest(path)
        self._kept_names: set[str] = set()  # of the masks that the current update keeps
        self._readable_names: list[str] = []  # of those whose photo it can read

    def save_manifest(self) -> None:
        write_manifest(self.path, self.entries)

    def get_mask_path(self, name: str) -> Path | None:
        """Return the corrected mask's path, or else the model's. None if the mask is deleted or not yet generated."""
        entry = self.entries[name]
        if not (expected_digest := self._get_expected_digest(entry)):
            return None
        is_current = entry.file_digest == expected_digest
        return self.path / name if is_current else self.corrections.get_mask_path(entry.source)

    def get_confidence(self, name: str) -> float | None:
        """Return the edited confidence, or else the model's. None if the mask has no row."""
        entry = self.entries[name]
        correction = self.corrections.get_correction(entry.source)
        if correction.row_deleted or not self.get_mask_path(name):
            return None
        return entry.confidence if correction.confidence is None else correction.confidence

    def discard_outdated(self, name: str, is_outdated: Callable[[dict[str, str]], bool]) -> None:
        """Mark the model's mask for regeneration if `is_outdated` accepts its optional `Kind` text chunk."""
        entry = self.entries.get(name)
        if entry and entry.generated_digest and is_outdated({"Kind": entry.kind} if entry.kind else {}):
            entry.generated_digest = entry.confidence = None

    def start_update(self, photos: Mapping[str, tuple[str, str | None]], maker: str) -> list[str]:
        """Remove outdated masks, restore corrected ones, and return the names of the masks to predict.

        `photos` maps each mask name to its photo's name and digest (None if unreadable).
        """
        self._kept_names = set(photos)
        readable = {name: (photo_name, digest) for name, (photo_name, digest) in photos.items() if digest}
        reassigned = {name for name, (_, digest) in readable.items() if self._get_photo_digest(name) != digest}
        self._remove_files([name for name in self.entries if name in reassigned or name not in photos])
        for name, (photo_name, digest) in readable.items():
            if name in reassigned:
                self.entries[name] = ManifestEntry(photo_name, digest, maker, pending=True)
            entry = self.entries[name]
            if entry.maker != maker:
                entry.generated_digest = entry.confidence = None
            entry.image, entry.maker = photo_name, maker
        if any((self.path / name).exists() for name in reassigned):  # saved by the user, for the new photo
            self._collect_edits()

        self._readable_names = list(readable)
        self._apply_corrections()
        return [name for name in readable if self._needs_prediction(name)]

    def _apply_corrections(self) -> None:
        """Remove the files that differ from the expected ones, and copy the corrected masks."""
        entries = {name: self.entries[name] for name in self._readable_names}
        self._remove_files(
            [
                name
                for name, entry in entries.items()
                if entry.file_digest != self._get_expected_digest(entry)
                or (entry.file_digest is None and self._needs_prediction(name))
            ]
        )
        missing_names = (name for name, entry in entries.items() if entry.file_digest is None)
        corrected_paths = {name: path for name in missing_names if (path := self._get_corrected_path(name))}
        for name in corrected_paths:
            entries[name].file_digest = self._get_expected_digest(entries[name])
        if corrected_paths:
            self.save_manifest()  # first, or after a kill a copy would read as an edit and undo a later revision
        for name, corrected_path in corrected_paths.items():
            with write_atomically(self.path / name) as temporary_path:
                shutil.copyfile(corrected_path, temporary_path)

    def _get_corrected_path(self, name: str) -> Path | None:
        digest = self.entries[name].source
        return None if self.corrections.get_correction(digest).mask_deleted else self.corrections.get_mask_path(digest)

    def add_mask(self, name: str, png: bytes, png_text: dict[str, str]) -> None:
        """Record the model's `png` and its text chunks, and write it unless a file called `name` exists."""
        if png_text["Source"] != self._get_photo_digest(name):  # the photo changed during the update
            return
        entry, path = self.entries[name], self.path / name
        entry.apply_png_text(png_text)
        if not path.exists():
            write_png(path, png)
            entry.file_digest = entry.generated_digest = compute_file_digest(path)

    def finish_update(self) -> None:
        """Apply the corrections made meanwhile, and write the confidence table and the final manifest."""
        self._collect_edits()  # those made during the update
        self.corrections.refresh()
        self._apply_corrections()
        table = read_confidence_table(self.path)
        expected_cells = {name: self._get_expected_cells(name) for name in self.entries if name in self._kept_names}
        for name, cells in expected_cells.items():
            self.entries[name].pending |= cells != self.entries[name].cells
        self.save_manifest()

        rows = [row for name, row in table.rows.items() if name not in self.entries]
        columns = dict(table.added_columns)
        for name, cells in expected_cells.items():
            entry = self.entries[name]
            if cells and cells["confidence"] is not None:
                rows.append(ConfidenceRow(entry.image, name, cells["confidence"], self._compute_area(name)))
                columns[name] = cells["columns"]
            entry.cells, entry.pending = cells, False
        write_confidence_table(self.path, rows, columns)
        self.entries = {name: self.entries[name] for name in expected_cells}
        self.save_manifest()

    def deliver_corrections(self) -> list[str]:
        """Update the files and rows from `corrections` alone, and return the names of the masks to predict."""
        self._kept_names, self._readable_names = set(self.entries), list(self.entries)
        self.finish_update()
        return list(filter(self._needs_prediction, self.entries))

    def remove_outputs(self) -> None:
        """Delete the masks and rows that unsal wrote or that are stored in `corrections`, and keep all others."""
        self.start_update({}, maker="")
        self.finish_update()
        (self.path / LEGACY_INDEX_FILENAME).unlink(missing_ok=True)
        if not read_confidence_table(self.path).rows:  # otherwise the empty manifest marks the rows as the user's
            for name in (CONFIDENCE_FILENAME, MANIFEST_FILENAME):
                (self.path / name).unlink(missing_ok=True)

    def _collect_edits(self) -> None:
        self.corrections.apply_edits(detect_edits(self.path, self.entries))
        self.corrections.save()

    def _remove_files(self, names: Collection[str]) -> None:
        """Mark `names` as pending, and delete those files that unsal wrote or that are stored in `corrections`."""
        for name in names:
            self.entries[name].pending = True
        self.save_manifest()
        for name in names:
            entry, path = self.entries[name], self.path / name
            is_stored = path.is_file() and self.corrections.has_mask(entry.source, compute_file_digest(path))
            if is_stored or (path.is_file() and is_replaceable(path)):
                path.unlink()
            entry.file_digest = None

    def _get_photo_digest(self, name: str) -> str | None:
        return self.entries[name].source if name in self.entries else None

    def _get_expected_digest(self, entry: ManifestEntry) -> str | None:
        correction = self.corrections.get_correction(entry.source)
        return None if correction.mask_deleted else correction.mask_digest or entry.generated_digest

    def _get_expected_cells(self, name: str) -> EditableCells | None:
        entry, confidence = self.entries[name], self.get_confidence(name)
        if confidence is None or entry.file_digest is None:
            return None
        return EditableCells(confidence=confidence, columns=self.corrections.get_correction(entry.source).columns)

    def _needs_prediction(self, name: str) -> bool:
        entry = self.entries[name]
        correction = self.corrections.get_correction(entry.source)
        lacks_confidence = not correction.row_deleted and self.get_confidence(name) is None
        return not correction.mask_deleted and (entry.file_digest is None or lacks_confidence)

    def _compute_area(self, name: str) -> float | None:
        if not self._get_corrected_path(name):
            return self.entries[name].area
        with suppress(InputError):
            return round(float(read_foreground(self.path / name).mean()), 4)
        return None


def read_foreground(path: Path) -> np.ndarray:
    """Return `read_mask_levels(path)` thresholded at 128, since an edited map retains faint levels."""
    return read_mask_levels(path) > 127


def read_mask_levels(path: Path) -> np.ndarray:
    """Return the mask at `path` as uint8 (H, W). A colour mask is read as a true mask. Raises InputError."""
    with open_image(path) as image:
        is_colour = not is_grey(path) and has_colour(image.convert("RGB"))
    return read_true_mask(path) * np.uint8(255) if is_colour else read_saliency_map(path)
