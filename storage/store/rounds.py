"""A run's group in the store: each round's maps and statistics for each photo."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import zarr

from unsal.storage.errors import InputError
from unsal.storage.locations import is_url
from unsal.storage.store import layout
from unsal.storage.store.labels import PHOTO_COLUMNS


class RoundStore:
    """The group `runs/<run_name>`. Raises InputError if it is missing.

    Round numbers start at 1. Maps have shape (round, image, y, x), and statistics such as `trust` (round, image).
    """

    parent_name = "runs"

    def __init__(self, location: str | Path, run_name: str, *, writable: bool = False) -> None:
        group = layout.open_store(location, writable=writable).get(f"{self.parent_name}/{run_name}")
        if not isinstance(group, zarr.Group):
            raise InputError(f"The store has no run called {run_name}")
        self.group = group
        self.arrays = {name: layout.get_array(group, name) for name, array in group.arrays() if _has_rounds(array)}

    @classmethod
    def create(cls, location: str | Path, run_name: str, columns: Mapping[str, Sequence[str | int]]) -> Self:
        """Create or overwrite the group. `columns` holds the photos' names under `image`, and other coordinates."""
        runs = layout.open_or_create_store(location).require_group(cls.parent_name)
        if is_url(location) and f"{run_name}/prediction" in runs:
            raise InputError(f"{location} has the run {run_name} of another workspace: use that one, or another seed")
        group = runs.create_group(run_name, overwrite=True)
        layout.create_column(group, "round", "round", "int32")
        for name, values in columns.items():
            layout.create_column(group, name, "image", PHOTO_COLUMNS[name], values)
        group.attrs["coordinates"] = " ".join(name for name in columns if name != "image")
        return cls(location, run_name, writable=True)

    def read_column(self, name: str) -> list:
        return layout.read_column(self.group, name)

    def rename_photos(self, names: Sequence[str]) -> None:
        if list(names) != self.read_column("image"):
            layout.write_column(layout.get_array(self.group, "image"), names)

    def resize_rounds(self, round_count: int) -> None:
        """Drop the rounds after `round_count`, or append empty ones."""
        for array in self.arrays.values():
            array.resize((round_count, *array.shape[1:]))
        layout.write_column(layout.get_array(self.group, "round"), range(1, round_count + 1))

    def write_shard(self, round_number: int, shard: range, results: Mapping[str, np.ndarray]) -> None:
        """Write one whole shard of each array in the order of `results`, creating the arrays that are missing."""
        for name, values in results.items():
            if name not in self.arrays:
                self._create_array(name, values.shape[1:])
            if self.arrays[name].dtype == np.uint8:
                values = layout.encode_map(values)
            elif name == "variance":
                values = _round_mantissa(values)
            self.arrays[name][round_number - 1, shard.start : shard.stop] = values

    def _create_array(self, name: str, map_shape: tuple[int, ...]) -> None:
        sizes = {dimension: layout.get_array(self.group, dimension).shape[0] for dimension in ("round", "image")}
        sizes |= zip(("y", "x"), map_shape, strict=False)
        if not map_shape:
            self.group.create_array(
                name,
                shape=tuple(sizes.values()),
                dimension_names=tuple(sizes),
                chunks=(1, sizes["image"]),
                dtype="float32",
                fill_value=np.nan,
                attributes=layout.get_label_attributes(name),
            )
        elif name == "variance":
            layout.create_image_array(self.group, name, sizes, "float32", fill_value=np.nan)
        else:
            layout.create_map_array(self.group, name, sizes)
        self.arrays[name] = layout.get_array(self.group, name)

    def find_unfinished_shards(self, round_number: int, last_statistic: str) -> list[range]:
        """Return the shards that lack `last_statistic`, which must be the last array that their writer writes."""
        shards = layout.list_shards(layout.get_array(self.group, "image").shape[0])
        if last_statistic not in self.arrays:
            return shards
        is_missing = np.isnan(np.asarray(self.arrays[last_statistic][round_number - 1]))
        return [shard for shard in shards if is_missing[shard.start : shard.stop].any()]

    def compute_mean_statistics(self, round_number: int) -> dict[str, float]:
        """Return the mean of each statistic over the photos, ignoring NaN."""
        statistics = {name: array[round_number - 1] for name, array in sorted(self.arrays.items()) if array.ndim == 2}
        return {name: float(np.nanmean(np.asarray(values))) for name, values in statistics.items()}

    def read_rows(self, name: str, round_number: int, rows: Sequence[int]) -> np.ndarray:
        """Return float32 of shape (row, y, x) for a map or (row,) for a statistic, with NaN where it is not written."""
        array = self.arrays[name]
        if array.ndim == 2:
            return np.asarray(array[round_number - 1])[list(rows)]
        values = layout.read_rows(array, rows, round_number - 1)
        return layout.decode_map(values) if array.dtype == np.uint8 else values


def _has_rounds(array: zarr.Array) -> bool:
    return array.ndim > 1 and "round" in (getattr(array.metadata, "dimension_names", None) or ())


def _round_mantissa(values: np.ndarray) -> np.ndarray:
    """Round float32 to 7 mantissa bits, so that it compresses well. The relative error is at most 0.4%.

    Ties round away from zero. numcodecs' `BitRound` rounds them to even, which would change stored values.
    """
    bits = np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
