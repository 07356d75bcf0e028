"""The output directory of `unsal predict`: which files may be replaced, and its confidence.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unsal.flows.inference.mask_renderer import MaskRenderer
from unsal.flows.inference.rendering import EncodedOutput
from unsal.flows.runtime.console import logger
from unsal.storage.datasets.collection import Photo
from unsal.storage.digests import compute_file_digests
from unsal.storage.images.encoding import is_replaceable, read_tags, write_image
from unsal.storage.images.files import open_image
from unsal.storage.outputs.confidence import (
    ConfidenceRow,
    ConfidenceTable,
    read_confidence_table,
    write_confidence_table,
)
from unsal.storage.outputs.paths import check_output_paths, find_renamed_outputs

KINDS_BY_MODE = {"RGBA": "cutout", "RGB": "overlay", "P": "classes"}


class PredictionDirectory:
    """An output directory that may contain results of earlier calls, which their tags identify.

    `mask_names` maps each photo's name to its file name. With `is_single_file`, confidence.csv is not read.
    """

    def __init__(
        self,
        path: Path,
        photos: Sequence[Photo],
        mask_names: Mapping[str, str],
        renderer: MaskRenderer,
        *,
        is_single_file: bool,
    ) -> None:
        self.path, self.mask_names, self.renderer = path, mask_names, renderer
        self.table = ConfidenceTable() if is_single_file else read_confidence_table(path)
        self.photos = {photo.name: photo for photo in photos}
        self.completed: set[str] = set()  # names of the photos that have a mask
        self._photo_digests: dict[Path, str | None] = {}  # by path of an existing mask
        self._rows: dict[str, ConfidenceRow] = {}
        self._cleared_columns: dict[str, dict[str, str]] = {}
        self._previous_tags: dict[str, dict[str, str]] = {}

    def plan_update(self, overwrite: bool) -> list[Photo]:
        """Return the photos to predict. Raises InputError if a different result is in the way, without `overwrite`."""
        pending = {self.path / mask_name: self.photos[name] for name, mask_name in self.mask_names.items()}
        existing = {path: photo for path, photo in pending.items() if path.exists()}
        digests = self._photo_digests
        digests.update(zip(existing, compute_file_digests(photo.path for photo in existing.values()), strict=True))
        for path, photo in existing.items():
            tags = self._previous_tags[photo.name] = read_tags(path)
            is_current = (tags.get("Source"), tags.get("Maker")) == (digests[path], self.renderer.fingerprint)
            if digests[path] and is_current:
                self._add_row(pending.pop(path), tags)

        def describe_conflict(path: Path) -> str | None:
            tags = self._previous_tags[existing[path].name]
            if "Maker" not in tags:
                return "an exported label"
            if digests[path] and tags["Source"] != digests[path]:
                return f"the result of another photo than {existing[path].path}"
            kinds = _infer_kinds(path)
            return None if self.renderer.options.kind in kinds else f"kind {kinds[0]}, not {self.renderer.options.kind}"

        has_results = bool(self.table.header or self.completed)
        protected = check_output_paths(pending, describe_conflict, overwrite=overwrite, has_results=has_results)
        for path in sorted(protected):
            logger.info(f"Not replaced, since it was edited or unsal did not write it: {path}")
            self.completed.add(pending.pop(path).name)
        return list(pending.values())

    def add_mask(self, photo: Photo, mask: EncodedOutput) -> None:
        write_image(self.path / self.mask_names[photo.name], mask.data)
        self._add_row(photo, mask.tags)

    def remove_stale_masks(self) -> None:
        """Remove duplicates under a photo's former mask name, and other photos' masks under an unreadable one's."""
        for path, name in find_renamed_outputs(self.mask_names, self.path):
            row = self._rows.get(self.mask_names[name])
            is_duplicate = row and _read_source_digest(path) == _read_source_digest(self.path / row.mask)
            if is_duplicate and is_replaceable(path) and self.renderer.options.kind in _infer_kinds(path):
                path.unlink()
        for name in self.photos.keys() - self.completed:
            path = self.path / self.mask_names[name]
            if self._photo_digests.get(path) not in (None, _read_source_digest(path)) and is_replaceable(path):
                path.unlink()

    def save_table(self) -> None:
        """Merge the new rows into confidence.csv, which is read again since the user may have edited it meanwhile."""
        table = read_confidence_table(self.path)
        rows, added_columns = table.rows | self._rows, table.added_columns | self._cleared_columns
        write_confidence_table(self.path, rows.values(), added_columns)

    def _add_row(self, photo: Photo, tags: Mapping[str, str]) -> None:
        """Record a mask's row. An edited confidence and added cells are kept if the photo's digest is unchanged."""
        row = ConfidenceRow(photo.name, self.mask_names[photo.name], float(tags["Confidence"]), float(tags["Area"]))
        previous_row, previous_tags = self.table.rows.get(row.mask), self._previous_tags.get(photo.name, tags)
        if previous_tags.get("Source") != tags["Source"]:
            self._cleared_columns[row.mask] = {}
        # A row with a different area is outdated, not edited: the process was killed before it saved the table.
        elif previous_row and previous_row.area in (None, float(previous_tags["Area"])):
            is_edited = previous_row.confidence != float(previous_tags["Confidence"])
            row = row._replace(confidence=previous_row.confidence) if is_edited else row
        self._rows[row.mask] = row
        self.completed.add(photo.name)


def _read_source_digest(path: Path) -> str | None:
    return read_tags(path).get("Source")


def _infer_kinds(path: Path) -> list[str]:
    """Return the `Kind` tag, or else the kinds that are consistent with the PNG's mode and grey levels."""
    if kind := read_tags(path).get("Kind"):
        return [kind]
    with open_image(path) as image:
        if kind := KINDS_BY_MODE.get(image.mode):
            return [kind]
        levels = set(np.flatnonzero(image.histogram()).tolist())
    if not levels <= {0, 255}:
        return ["map"]
    return ["binary"] if len(levels) == 2 else ["map", "binary"]
