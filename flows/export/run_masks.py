"""The masks that the annotation formats export: those of `masks/<run>/`, with the user's corrections."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unsal.flows.export.common import filter_by_confidence, read_run_entries
from unsal.flows.runtime.console import logger, track_progress
from unsal.storage.annotations.checksums import compute_mask_checksum
from unsal.storage.annotations.polygons import split_objects
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.digests import compute_file_digests, load_digest_cache
from unsal.storage.errors import InputError
from unsal.storage.outputs.confidence import CONFIDENCE_FILENAME
from unsal.storage.outputs.manifest import ManifestEntry
from unsal.storage.outputs.mask_directory import read_foreground
from unsal.storage.outputs.workspace_corrections import load_corrections
from unsal.storage.run_records import RunRecord
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

CLASS_NAME = "foreground"


@dataclass(frozen=True)
class RunMask:
    image_id: int  # from 1, and independent of `min_confidence`
    photo_name: str
    confidence: float
    foreground: np.ndarray  # bool of shape (H, W), upright
    checksum: str | None  # None for a corrected mask

    def iter_regions(self, per_object: bool) -> Iterator[np.ndarray]:
        """Yield the foreground unless it is empty or, with `per_object`, each of its connected components."""
        if per_object:
            yield from split_objects(self.foreground)
        elif self.foreground.any():
            yield self.foreground


def read_run_masks(workspace: Workspace, record: RunRecord, min_confidence: float | None) -> Iterator[RunMask]:
    """Yield the masks of the run, sorted by the photo names that it recorded.

    Raises InputError if the run has no masks, or a mask's size differs from its photo's.
    """
    if not (table_path := workspace.masks / record.name / CONFIDENCE_FILENAME).exists():
        raise InputError(f"{record.name} has no masks in the workspace: 'unsal run' writes them, and 'train' does not")
    corrections, directories = load_corrections(workspace)
    directory = directories[record.name]
    entries = directory.entries
    mask_names = dict(enumerate(sorted(entries, key=lambda mask_name: entries[mask_name].image), start=1))
    load_digest_cache(workspace.digest_cache)
    image_names = _find_image_names(entries, record.photo_directory)
    confidences, excluded_by_reason = {}, defaultdict(list)
    for image_id, mask_name in mask_names.items():
        if mask_name not in image_names:
            excluded_by_reason["photo removed or changed"].append(entries[mask_name].image)
        elif (confidence := directory.get_confidence(mask_name)) is None:
            excluded_by_reason["mask or row deleted, or not written yet"].append(entries[mask_name].image)
        else:
            confidences[image_id] = confidence
    if not confidences:
        command = "unsal update" if record.update else "unsal run"
        raise InputError(f"{table_path} lists no mask that exists with its photo: repeat '{command}'")
    for reason, names in excluded_by_reason.items():
        logger.info(f"Left out, {reason}: {len(names):,}, such as {names[0]}")
    sizes = _read_photo_sizes(workspace, record)

    def get_trust(image_id: int) -> float:
        """The model's confidence says nothing about a corrected mask."""
        correction = corrections.get_correction(entries[mask_names[image_id]].source)
        return 1 if correction.mask_digest and correction.confidence is None else confidences[image_id]

    image_ids = filter_by_confidence({image_id: get_trust(image_id) for image_id in confidences}, min_confidence)
    for image_id in track_progress("Masks", image_ids):
        mask_name = mask_names[image_id]
        entry, mask_path = entries[mask_name], directory.path / mask_name
        mask = read_foreground(directory.get_mask_path(mask_name) or mask_path)
        height, width = sizes.get(entry.source or entry.image, mask.shape)
        if mask.shape != (height, width):
            raise InputError(f"{mask_path} is not of its photo's size: resize it to {width} x {height}, or delete it")
        checksum = None if corrections.get_mask_path(entry.source) else compute_mask_checksum(mask)
        yield RunMask(image_id, image_names[mask_name], confidences[image_id], mask, checksum)


def _read_photo_sizes(workspace: Workspace, record: RunRecord) -> dict[str, tuple[int, int]]:
    """Return (height, width) by digest, and by name for the photos in the run's rounds, which may be only a few."""
    labels = LabelStore.open_if_exists(workspace.store)
    sizes = {entry.digest: (entry.height, entry.width) for entry in labels.read_entries()} if labels else {}
    run_entries = read_run_entries(RoundStore(workspace.store, record.name))
    return sizes | {key: (entry.height, entry.width) for entry in run_entries for key in (entry.digest, entry.image)}


def _find_image_names(entries: dict[str, ManifestEntry], photo_directory: str | None) -> dict[str, str]:
    """Map each mask name to its photo's current name. Photos whose digest is not in `photo_directory` are omitted."""
    recorded_names = {mask_name: entry.image for mask_name, entry in entries.items()}
    if not photo_directory:
        return recorded_names
    try:
        paths = {photo.name: photo.path for photo in scan_collection(photo_directory, with_splits=False).photos}
    except InputError as error:  # for example, the workspace was moved to another machine
        logger.info(f"File names are not checked: {error}")
        return recorded_names
    digests = dict(zip(paths, compute_file_digests(paths.values()), strict=True))
    names = {
        mask_name: entry.image
        for mask_name, entry in entries.items()
        if entry.image in digests and entry.source in ("", digests[entry.image])
    }
    unmatched = defaultdict(list)
    for name in sorted(digests.keys() - names.values()):
        unmatched[digests[name]].append(name)
    for mask_name, entry in entries.items():
        if mask_name not in names and unmatched[entry.source]:
            names[mask_name] = unmatched[entry.source].pop(0)
    return names
