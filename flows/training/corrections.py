"""The photos of an update, with the user's corrected masks as labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unsal.flows.jobs.update import UpdateJob
from unsal.flows.training.dataset import NoisyMapDataset, sample_entries
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.methods.adaptation import NO_CORRECTION
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.masks.aspect_ratio import have_same_aspect_ratio
from unsal.storage.outputs.manifest import read_manifest
from unsal.storage.outputs.mask_directory import read_foreground
from unsal.storage.outputs.workspace_corrections import collect_corrections
from unsal.storage.run_records import UpdateRecord
from unsal.storage.store.labels import PhotoEntry
from unsal.storage.store.rounds import RoundStore


class CorrectedDataset(NoisyMapDataset):
    """The corrected photos and a sample of the others, without the rejected ones. Requires the workspace lock.

    If the parent has already learnt every correction, it holds only photos that are new to the parent.
    """

    fields = (*NoisyMapDataset.fields, "correction")

    def __init__(self, job: UpdateJob) -> None:
        super().__init__(job)
        store, _ = collect_corrections(job.workspace)
        corrections = {entry: store.get_correction(entry.digest) for entry in self._rows}
        usable = [entry for entry, item in corrections.items() if not (item.mask_deleted or item.row_deleted)]
        mask_digests = {entry.digest: digest for entry in usable if (digest := corrections[entry].mask_digest)}
        learnt = job.parent.update.corrections if job.parent.update else {}
        self.new_digests = {digest for digest in mask_digests if mask_digests[digest] != learnt.get(digest)}
        self.update = UpdateRecord(
            parent=job.parent.name, corrections=learnt | mask_digests, new_correction_count=len(self.new_digests)
        )
        if self.new_digests:
            corrected = [entry for entry in usable if entry.digest in mask_digests]
            entries = {*sample_entries(usable, job.settings), *corrected}
        else:
            known_digests = _list_known_digests(job)
            entries = set(
                sample_entries([entry for entry in usable if entry.digest not in known_digests], job.settings)
            )
        self.entries = sorted(entries, key=lambda entry: entry.image)
        keys = sorted((*entry.content_key, entry.split, mask_digests.get(entry.digest, "")) for entry in self.entries)
        self.fingerprint = compute_fingerprint(keys, self.grid_size, self._labels.labeller_version, job.parent.id)
        self._masks = {
            entry.digest: self._read_mask(path, entry)
            for entry in self.entries
            if (path := store.get_mask_path(entry.digest))
        }

    @property
    def train_indices(self) -> list[int]:
        """A corrected photo is trained on whatever its split."""
        return [index for index, entry in enumerate(self.entries) if self._is_trained_on(entry)]

    @property
    def valid_indices(self) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if not self._is_trained_on(entry)]

    @property
    def corrected_indices(self) -> list[int]:
        """One index for each correction. A copy of a photo would otherwise be both held out and trained on."""
        indices = {entry.digest: index for index, entry in enumerate(self.entries) if entry.digest in self._masks}
        return sorted(indices.values())

    def read_field(self, field: str, indices: Sequence[int]) -> np.ndarray:
        """Also return "correction" as float32 (N, y, x) in [0, 1], filled with NO_CORRECTION for other photos."""
        if field != "correction":
            return super().read_field(field, indices)
        missing = np.full((self.grid_size, self.grid_size), NO_CORRECTION, np.float32)
        masks = (self._masks.get(self.entries[index].digest) for index in indices)
        return np.stack([missing if mask is None else mask / np.float32(255) for mask in masks])

    def _is_trained_on(self, entry: PhotoEntry) -> bool:
        return entry.split == "train" or entry.digest in self._masks

    def _read_mask(self, path: Path, entry: PhotoEntry) -> np.ndarray:
        """Return the corrected mask as uint8 on the grid. Raise InputError if it does not fit its photo."""
        mask = read_foreground(path)
        if not have_same_aspect_ratio(mask.shape, (entry.height, entry.width)):
            raise InputError(
                f"The corrected mask of {entry.image} has {mask.shape[1]} x {mask.shape[0]} pixels, and the photo "
                f"{entry.width} x {entry.height}: correct it again, or undo it with 'unsal revert'"
            )
        return resize_to_grid(mask * np.uint8(255), self.grid_size)


def _list_known_digests(job: UpdateJob) -> set[str]:
    """Return the digests of the photos that have been through the parent's rounds, or have its mask."""
    manifest = read_manifest(job.workspace.masks / job.parent.name)
    digests = RoundStore(job.workspace.store, job.parent.name).read_column("digest")
    return {*digests, *(entry.source for entry in manifest.values())}
