"""The store's `labels` group: each photo and its noisy maps, on one square grid."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from unsal.storage.errors import InputError
from unsal.storage.store import layout

PHOTO_COLUMNS = {"digest": str, "image": str, "split": str, "height": "int32", "width": "int32"}
ENTRY_COLUMNS = {**PHOTO_COLUMNS, "own_maps": str}


@dataclass(frozen=True)
class PhotoEntry:
    """A photo's row in the store's columns. `digest` is the hash of its file, and `image` is its name."""

    digest: str
    image: str
    split: str
    height: int
    width: int
    own_maps: str = ""  # a hash of its precomputed maps and of whether its samples are rescaled; empty if neither

    @property
    def content_key(self) -> tuple[str, str]:
        """The values that determine the photo's noisy maps."""
        return self.digest, self.own_maps


class LabelStore:
    """The `labels` group of the store at `location`. Raises InputError if it is missing or incomplete."""

    def __init__(self, location: str | Path, *, writable: bool = False) -> None:
        group = layout.open_store(location, writable=writable).get("labels")
        if not isinstance(group, zarr.Group) or "made_by" not in group.attrs:
            raise InputError(f"{location} has no photos yet: name a directory of photos")
        self.group = group
        self.photo = layout.get_array(group, "photo")
        self.noisy = layout.get_array(group, "noisy")
        self.labeller_version = group.attrs["made_by"]
        self.grid_size: int = self.photo.shape[1]

    @classmethod
    def open_if_exists(cls, location: str | Path) -> LabelStore | None:
        with suppress(InputError):
            return cls(location)
        return None

    @classmethod
    def open_or_create(
        cls, location: str | Path, grid_size: int, labellers: Sequence[str], labeller_version: str
    ) -> LabelStore:
        """Open the group for writing. It is recreated empty if its `grid_size` or `labeller_version` differs."""
        root = layout.open_or_create_store(location)
        group = root.get("labels")
        if group is None or group.attrs.get("made_by") != labeller_version or cls(location).grid_size != grid_size:
            if group is not None:
                group.attrs.pop("made_by", None)  # so that a partly deleted group does not open after a kill
            group = root.create_group("labels", overwrite=True)
            grid = {"y": grid_size, "x": grid_size}
            sizes, attributes = {"image": 0, **grid, "channel": 3}, {"coordinates": "height width split digest"}
            layout.create_image_array(group, "photo", sizes, "uint8", "lz4", attributes=attributes)  # compress poorly
            layout.create_map_array(group, "noisy", {"image": 0, "labeller": len(labellers), **grid})
            layout.create_column(group, "labeller", "labeller", str, labellers)
            layout.create_column(group, "channel", "channel", str, ("red", "green", "blue"))
            for name, dtype in {**ENTRY_COLUMNS, "done": bool}.items():
                layout.create_column(group, name, "image", dtype)
            group.attrs["made_by"] = labeller_version
        return cls(location, writable=True)

    @cached_property
    def labellers(self) -> list[str]:
        return self.read_column("labeller")

    @property
    def photo_directory(self) -> str | None:
        """The directory that held the photos when they were last labelled."""
        return value if isinstance(value := self.group.attrs.get("folder"), str) else None

    @photo_directory.setter
    def photo_directory(self, value: str) -> None:
        self.group.attrs["folder"] = value

    def read_column(self, name: str) -> list[Any]:
        return layout.read_column(self.group, name)

    def read_entries(self) -> list[PhotoEntry]:
        """Return all entries, truncated to the shortest column: a crash in `assign_rows` can leave extra rows."""
        return list(map(PhotoEntry, *map(self.read_column, ENTRY_COLUMNS), strict=False))

    def read_finished_entries(self) -> dict[int, PhotoEntry]:
        """Return the entries that have their maps, keyed by row index and sorted by photo name."""
        finished = compress(enumerate(self.read_entries()), self.read_column("done"))
        return dict(sorted(finished, key=lambda item: item[1].image))

    def assign_rows(self, entries: Sequence[PhotoEntry]) -> dict[int, PhotoEntry]:
        """Make the group hold exactly `entries`, and return those that still need their maps, by row index.

        A photo whose content is already labelled keeps its maps, even if it was renamed. A reassigned row is marked
        not done until everything is written, so a crash at any point leaves no photo with the maps of another.
        """
        source_rows, reusable_rows, row_count = {}, defaultdict(list), len(entries)
        for row, entry in self.read_finished_entries().items():
            source_rows[entry.content_key] = row
            if row < row_count:
                reusable_rows[entry.content_key].append(row)
        retained, unassigned = {}, []
        for entry in entries:
            if reusable_rows[entry.content_key]:
                source_rows[entry.content_key] = row = reusable_rows[entry.content_key].pop(0)
                retained[row] = entry
            else:
                unassigned.append(entry)
        added = dict(zip((row for row in range(row_count) if row not in retained), unassigned, strict=True))
        copies = {row: source_rows[key] for row, entry in added.items() if (key := entry.content_key) in source_rows}
        ordered = [retained.get(row) or added[row] for row in range(row_count)]
        if ordered != self.read_entries() or added or len(self.read_column("done")) != row_count:
            done = layout.get_array(self.group, "done")
            done[:] = np.array([row in retained for row in range(done.shape[0])], dtype=bool)
            for array in (self.photo, self.noisy):
                _rearrange_rows(array, row_count, retained, copies)
            for name in ENTRY_COLUMNS:
                layout.write_column(layout.get_array(self.group, name), [getattr(entry, name) for entry in ordered])
            layout.write_column(done, [row in retained or row in copies for row in range(row_count)])
        return {row: entry for row, entry in added.items() if row not in copies}

    def has_entries(self, entries: Mapping[int, PhotoEntry]) -> bool:
        """Return whether each row index in `entries` has the digest of its entry."""
        digests = layout.get_array(self.group, "digest")[min(entries) : max(entries) + 1]
        stored = dict(enumerate(np.asarray(digests).tolist(), min(entries)))
        return all(stored.get(row) == entry.digest for row, entry in entries.items())

    def write_shard(self, labelled: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> None:
        """Rewrite one shard. `labelled` maps each row that changes to its (pixels, noisy maps), as they are read."""
        if not labelled:
            return
        shard = layout.list_shards(self.photo.shape[0])[min(labelled) // layout.SHARD_SIZE]
        unchanged_rows = [row for row in shard if row not in labelled]
        photos = {row: pixels for row, (pixels, _) in labelled.items()}
        noisy_maps = {row: layout.encode_map(maps) for row, (_, maps) in labelled.items()}
        for array, values in ((self.photo, photos), (self.noisy, noisy_maps)):
            if unchanged_rows:
                values.update(zip(unchanged_rows, layout.read_rows(array, unchanged_rows), strict=True))
            array[shard.start : shard.stop] = np.stack([values[row] for row in shard])

    def mark_done(self, rows: Sequence[int]) -> None:
        if rows:
            layout.get_array(self.group, "done")[list(rows)] = True

    def read_photos(self, rows: Sequence[int]) -> np.ndarray:
        """Return RGB uint8 of shape (row, y, x, 3)."""
        return layout.read_rows(self.photo, rows)

    def read_noisy_maps(self, rows: Sequence[int]) -> np.ndarray:
        """Return float32 in [0, 1] of shape (row, labeller, y, x), with NaN for rows that are not labelled."""
        return layout.decode_map(layout.read_rows(self.noisy, rows))


def _rearrange_rows(array: zarr.Array, row_count: int, retained: Container[int], copies: Mapping[int, int]) -> None:
    """Resize `array` to `row_count`, fill each row in `copies` from its source row, and clear those not `retained`."""
    old_count = array.shape[0]
    array.resize((max(row_count, old_count), *array.shape[1:]))
    for shard in layout.list_shards(array.shape[0]):  # ascending, so that a surplus row is copied before it is cleared
        if changed_rows := [row for row in shard if row in copies or (row < old_count and row not in retained)]:
            old_block = layout.read_rows(array, shard)
            block = old_block.copy()
            for row in changed_rows:
                block[row - shard.start] = array[copies[row]] if row in copies else array.fill_value
            if not np.array_equal(block, old_block):
                array[shard.start : shard.stop] = block
    array.resize((row_count, *array.shape[1:]))
