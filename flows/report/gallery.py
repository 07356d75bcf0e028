"""The photos of a run's report, and where the maps of each are stored."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from unsal.storage.errors import InputError
from unsal.storage.images.png import read_source_digest
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.run_records import RunRecord
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

PHOTO_STATISTICS = ("confidence", "area", "agreement", "mean_variance")


@dataclass
class GalleryPhoto:
    """One photo of the gallery. Only photos in the run's store group have a `digest` and a `run_row`."""

    name: str
    split: str = ""
    digest: str | None = None
    run_row: int | None = None
    label_row: int | None = None
    label_digest: str | None = None
    precomputed_maps_digest: str = ""
    shape: tuple[int, int] | None = None
    mask_path: Path | None = None
    statistics: dict[str, float] = field(default_factory=dict)


class Gallery:
    """A join of the run's store group, the labels and confidence.csv. The last two may be missing or more recent."""

    def __init__(self, workspace: Workspace, record: RunRecord) -> None:
        self.record = record
        self.rounds = RoundStore(workspace.store, record.name)
        self.labels = LabelStore.open_if_exists(workspace.store)
        self.labellers = [name.upper() for name in self.labels.labellers] if self.labels else []
        self.final_round_number = (record.kept_rounds or record.rounds)[-1].number
        self._photos_by_name: dict[str, GalleryPhoto] = {}
        self._add_run_photos()
        self._add_labels()
        with suppress(InputError):  # confidence.csv is invalid
            self._add_masks(workspace.masks / record.name)
        self.photos = list(self._photos_by_name.values())

    def _add_run_photos(self) -> None:
        names, splits, digests = map(self.rounds.read_column, ("image", "split", "digest"))
        keys = [key for key in PHOTO_STATISTICS if key in self.rounds.arrays]
        columns = {key: self.rounds.read_rows(key, self.final_round_number, range(len(names))) for key in keys}
        for row, name in enumerate(names):
            statistics = {key: float(values[row]) for key, values in columns.items()}
            self._photos_by_name[name] = GalleryPhoto(name, splits[row], digests[row], row, statistics=statistics)

    def _add_labels(self) -> None:
        entries = self.labels.read_finished_entries() if self.labels else {}
        rows_by_digest = {entry.digest: row for row, entry in entries.items()}
        rows = {name: rows_by_digest.get(photo.digest or "") for name, photo in self._photos_by_name.items()}
        # Photos outside the rounds can only be matched by name, which is valid if the labels are of the same directory.
        labelled = {(entry.image, entry.digest) for entry in entries.values()}
        if all((photo.name, photo.digest) in labelled for photo in self._photos_by_name.values()):
            rows |= {entry.image: row for row, entry in entries.items()}
        for name, row in rows.items():
            if row is not None:
                entry = entries[row]
                photo = self._photos_by_name.setdefault(name, GalleryPhoto(name, entry.split))
                photo.label_row, photo.label_digest, photo.shape = row, entry.digest, (entry.height, entry.width)
                photo.precomputed_maps_digest = entry.own_maps

    def _add_masks(self, directory: Path) -> None:
        for row in read_confidence_rows(directory):
            photo = self._photos_by_name.setdefault(row.image, GalleryPhoto(row.image))
            photo.statistics |= {"confidence": row.confidence} | ({} if row.area is None else {"area": row.area})
            if photo.run_row is None and (path := directory / row.mask).is_file():
                photo.mask_path = path
                if read_source_digest(path) not in (None, photo.label_digest):  # the name now belongs to another photo
                    photo.label_row = photo.label_digest = None
