"""The run under review: its photo files, its maps, and its model, which answers clicks."""

import threading
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from unsal.flows.review.images import VIEW_SIZE, fit_shape, resize_image
from unsal.flows.review.maps import MapReader
from unsal.flows.review.photos import ReviewPhoto
from unsal.learner.model import Model, read_model_header
from unsal.learner.selection import Click, RegionSelector, encode_tokens
from unsal.storage.digests import try_compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import read_image_size
from unsal.storage.images.memory import guard_memory
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.locations import parse_location
from unsal.storage.outputs.mask_directory import read_mask_levels
from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace

CACHED_PHOTO_COUNT = 8
REGION_SIZE = 1280  # the longer side, at most, of a click's region; its time grows with the area


class ReviewedRun:
    """Thread-safe. A method raises InputError if its photo is missing, changed or unreadable."""

    def __init__(self, workspace: Workspace, record: RunRecord) -> None:
        self.workspace, self.record = workspace, record
        if (task := read_model_header(workspace.get_model_path(record.name))[0].task) != "saliency":
            raise InputError(f"{record.name} has the task {task}, not saliency: select a run with 'unsal runs use'")
        self.read_view = lru_cache(CACHED_PHOTO_COUNT)(self._read_view)
        self._model_lock = threading.Lock()
        self._selectors: dict[str, RegionSelector] = {}

    @cached_property
    def maps(self) -> MapReader:
        return MapReader(self.workspace, self.record)

    @cached_property
    def _model(self) -> Model:
        return Model.load(self.workspace.get_model_path(self.record.name)).cast_for_inference()

    def locate_photo(self, photo: ReviewPhoto) -> Path:
        """Return the photo's path, if that file still has the photo's digest."""
        path = parse_location(self.record.photo_directory or "") / photo.name
        if try_compute_file_digest(path) != photo.digest:
            raise InputError(f"{path} is missing or has changed: 'unsal update' reads the photos again")
        return path

    def read_shape(self, photo: ReviewPhoto) -> tuple[int, int]:
        """Return the upright photo's (height, width)."""
        return read_image_size(self.locate_photo(photo))

    def read_pixels(self, photo: ReviewPhoto, max_size: int) -> np.ndarray:
        """Return the upright photo as RGB uint8, reduced so that neither side exceeds `max_size`."""
        path = self.locate_photo(photo)
        shape = fit_shape(read_image_size(path), max_size)
        return resize_image(read_photo(path, min_size=min(shape)), shape)

    def _read_view(self, photo: ReviewPhoto) -> np.ndarray:
        return self.read_pixels(photo, VIEW_SIZE)

    def read_mask(self, photo: ReviewPhoto, mask_path: Path | None) -> np.ndarray:
        """Return the mask at `mask_path`, or else the model's, as uint8 of the photo's size."""
        if mask_path:
            return resize_image(read_mask_levels(mask_path), self.read_shape(photo))
        with self._model_lock, guard_memory(path := self.locate_photo(photo), "map"):
            return convert_to_uint8(self._model.predict(read_photo(path)).map)

    def prepare_selector(self, photo: ReviewPhoto) -> RegionSelector:
        """Return the photo's selector. Only the first call waits for the encoder."""
        if selector := self._selectors.get(photo.digest):
            return selector
        with self._model_lock:
            if not (selector := self._selectors.get(photo.digest)):
                view = self.read_view(photo)
                pixels = resize_image(view, fit_shape(view.shape, REGION_SIZE))
                selector = RegionSelector(pixels, encode_tokens(self._model, pixels))
                self._selectors = dict([*self._selectors.items(), (photo.digest, selector)][-CACHED_PHOTO_COUNT:])
            return selector

    def select_region(self, photo: ReviewPhoto, mask: np.ndarray, click: Click) -> np.ndarray:
        """Return the uint8 opacity, of at most REGION_SIZE, of the region that `click` changes in `mask`."""
        return convert_to_uint8(self.prepare_selector(photo).select_region(mask / np.float32(255), click))
