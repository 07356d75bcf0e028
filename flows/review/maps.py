"""A photo's noisy maps, and its label, prediction and variance in each round, as pictures."""

from dataclasses import dataclass

import numpy as np

from unsal.flows.review.images import encode_data_url
from unsal.storage.images.colour_map import apply_colour_map
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.run_records import RunRecord
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

TITLE_BY_ARRAY = {"refined": "Label", "prediction": "Prediction", "variance": "Variance"}
VARIANCE_PERCENTILE = 99.5


@dataclass(frozen=True)
class MapPicture:
    group: str
    title: str
    url: str


class MapReader:
    """Reads a run's maps by photo digest."""

    def __init__(self, workspace: Workspace, record: RunRecord) -> None:
        self.record = record
        self.rounds = RoundStore(workspace.store, record.name)
        self.labels = LabelStore.open_if_exists(workspace.store)
        self.round_rows = {digest: row for row, digest in enumerate(self.rounds.read_column("digest"))}
        label_entries = self.labels.read_finished_entries() if self.labels else {}
        self.label_entries = {entry.digest: (row, entry) for row, entry in label_entries.items()}

    def render_maps(self, photo_digest: str) -> list[MapPicture]:
        """Return the maps that the store has for the photo. Its variances share one colour scale."""
        maps = self._read_noisy_maps(photo_digest) | self._read_round_maps(photo_digest)
        maps = {key: values for key, values in maps.items() if not np.isnan(values).any()}
        variances = {key: values for key, values in maps.items() if key[1] == TITLE_BY_ARRAY["variance"]}
        limit = max([1e-9, *(float(np.percentile(values, VARIANCE_PERCENTILE)) for values in variances.values())])
        return [
            MapPicture(
                *key, encode_data_url(apply_colour_map(values, limit) if key in variances else convert_to_uint8(values))
            )
            for key, values in maps.items()
        ]

    def _read_noisy_maps(self, photo_digest: str) -> dict[tuple[str, str], np.ndarray]:
        if not (self.labels and photo_digest in self.label_entries):
            return {}
        row, entry = self.label_entries[photo_digest]
        if not self.labels.has_entries({row: entry}):  # a job has reassigned the row
            return {}
        noisy_maps = zip(self.labels.labellers, self.labels.read_noisy_maps([row])[0], strict=True)
        return {("Noisy maps", labeller.upper()): values for labeller, values in noisy_maps}

    def _read_round_maps(self, photo_digest: str) -> dict[tuple[str, str], np.ndarray]:
        if (row := self.round_rows.get(photo_digest)) is None:
            return {}
        return {
            (round_record.title.capitalize(), title): self.rounds.read_rows(name, round_record.number, [row])[0]
            for round_record in self.record.rounds
            for name, title in TITLE_BY_ARRAY.items()
            if name in self.rounds.arrays
        }
