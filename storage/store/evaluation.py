"""The store's `evaluation` group: true masks, and each photo's scores in each round.

Label-free code must not import this module, which import-linter enforces.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import zarr

from unsal.storage.errors import InputError
from unsal.storage.store import layout
from unsal.storage.store.rounds import RoundStore

TRAINING_GROUP = "training"
MAX_NAME_LENGTH = 80  # characters, so that a name fits the 255 bytes of a file name


class ScoreStore(RoundStore):
    """The group `evaluation/<run>/<group>` for one set of photos. Scores have shape (round, image)."""

    parent_name = "evaluation"

    @classmethod
    def open_or_create(
        cls,
        location: str | Path,
        path: str,
        fingerprint: str,
        columns: Mapping[str, Sequence[str]],
        read_truth: Callable[[int], np.ndarray | None] | None,
        grid_size: int,
    ) -> Self:
        """Open the group at `path`, which is recreated if its `fingerprint` of photos and truths differs.

        `read_truth` returns the true mask of a row as floats (grid_size, grid_size), or None if it is unreadable.
        """
        with suppress(InputError):
            if (store := cls(location, path, writable=True)).group.attrs.get("fingerprint") == fingerprint:
                store.rename_photos(columns["image"])
                return store
        store = cls.create(location, path, columns)
        if read_truth:
            store._write_truths(read_truth, len(columns["image"]), grid_size)
        store.group.update_attributes({"fingerprint": fingerprint, "scored_rounds": []})  # marks completion
        return store

    def _write_truths(self, read_truth: Callable[[int], np.ndarray | None], row_count: int, grid_size: int) -> None:
        layout.create_map_array(self.group, "truth", {"image": row_count, "y": grid_size, "x": grid_size})
        for shard in layout.list_shards(row_count):
            block = np.full((len(shard), grid_size, grid_size), layout.MAP_FILL_VALUE, np.uint8)
            for index, truth in enumerate(map(read_truth, shard)):
                if truth is not None:
                    block[index] = layout.encode_map(truth)
            layout.get_array(self.group, "truth")[shard.start : shard.stop] = block

    def read_truths(self, rows: Sequence[int]) -> np.ndarray:
        """Return float32 in [0, 1] of shape (row, y, x), with NaN for a mask that was unreadable."""
        return layout.decode_map(layout.read_rows(layout.get_array(self.group, "truth"), rows))

    @property
    def scored_rounds(self) -> list[int]:
        return list(self.group.attrs["scored_rounds"])  # type: ignore[arg-type]

    def write_scores(self, round_number: int, rows: Sequence[Mapping[str, float]]) -> None:
        """Write the metrics of every row for one round. A metric that a row lacks is NaN."""
        scored_rounds = sorted({*self.scored_rounds, round_number})
        self.resize_rounds(scored_rounds[-1])
        metrics = dict.fromkeys(metric for row in rows for metric in row)
        arrays = {metric: np.array([row.get(metric, np.nan) for row in rows], np.float32) for metric in metrics}
        self.write_shard(round_number, range(len(rows)), arrays)
        self.group.attrs["scored_rounds"] = scored_rounds


def get_set_group(set_name: str) -> str:
    """Return the path of a scored set's group within its run's. Punctuation is percent-encoded."""
    return "sets/" + re.sub(r"[^\w -]", lambda match: f"%{ord(match[0]):02X}", set_name)[:MAX_NAME_LENGTH]


def remove_stale_groups(location: str | Path, run_name: str, current_groups: Collection[str]) -> None:
    """Delete the groups of `evaluation/<run_name>` whose paths within it are not in `current_groups`."""
    run_group = layout.open_store(location, writable=True).get(f"{ScoreStore.parent_name}/{run_name}")
    if isinstance(run_group, zarr.Group):
        sets = run_group.get("sets")
        set_groups = [f"sets/{name}" for name in sets.group_keys()] if isinstance(sets, zarr.Group) else []
        for path in (TRAINING_GROUP, *set_groups):
            if path not in current_groups and path in run_group:
                del run_group[path]
