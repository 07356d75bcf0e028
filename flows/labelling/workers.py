"""From photo files to noisy maps. These functions run in Dask workers, so the module imports little."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from unsal import handcrafted
from unsal.flows.jobs.custom_labellers import CustomLabellers
from unsal.learner.data.grid import resize_to_grid
from unsal.storage.digests import compute_fingerprint, try_compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.store.labels import LabelStore, PhotoEntry


@dataclass(frozen=True)
class PendingPhoto:
    """A photo whose row in the store has no maps yet."""

    row: int
    entry: PhotoEntry
    path: Path
    precomputed_maps: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.path)


def compute_labellers_digest(custom_labellers: CustomLabellers) -> str:
    """Return the version of the set of labellers, so that a store never mixes maps of two versions."""
    if not custom_labellers.names:
        return handcrafted.MAPS_VERSION
    return compute_fingerprint(handcrafted.MAPS_VERSION, custom_labellers.compute_versions())[:16]


def label_shard(
    store_location: str, custom_labellers: CustomLabellers, photos: Sequence[PendingPhoto]
) -> list[UnreadableImage | None]:
    """Write the pixels and maps of `photos`, which share one shard. Return each photo's error, or None."""
    try:
        labels = LabelStore(store_location, writable=True)
    except InputError as error:
        raise InputError(f"A Dask worker needs the store, on S3 or on a shared disk. Its error: {error}") from None
    if labels.labeller_version != compute_labellers_digest(custom_labellers):
        raise InputError("A Dask worker has other labellers than this machine: install the same unsal on both")
    rows, errors, grid_size = {}, {}, labels.grid_size
    with use_single_thread():
        for photo in photos:
            try:
                pixels = read_photo(photo.path, min_size=grid_size)
                precomputed_maps = [read_saliency_map(path) / np.float32(255) for path in photo.precomputed_maps]
                if try_compute_file_digest(photo.path) != photo.entry.digest:
                    raise UnreadableImage(f"{photo} has changed since the job started, or differs on a worker")
            except UnreadableImage as error:
                errors[photo] = type(error)(str(error))  # without its traceback, which references the pixels
                continue
            maps = [
                cv2.resize(saliency_map, (grid_size, grid_size), interpolation=cv2.INTER_LINEAR)
                for saliency_map in (*compute_labeller_maps(pixels, custom_labellers).values(), *precomputed_maps)
            ]
            rows[photo.row] = resize_to_grid(pixels, grid_size), np.stack(maps)
    if not labels.has_entries({photo.row: photo.entry for photo in photos}):  # this batch has outlived its job
        raise InputError("Another job has given these rows to other photos")
    labels.write_shard(rows)
    return [errors.get(photo) for photo in photos]


def compute_labeller_maps(pixels: np.ndarray, custom_labellers: CustomLabellers) -> dict[str, np.ndarray]:
    """Return the 2-D float32 map in [0, 1] of each built-in labeller and custom function, for RGB uint8 `pixels`."""
    return handcrafted.compute_saliency_maps(pixels) | custom_labellers.compute_maps(pixels)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread, so that floating-point sums are the same wherever a batch runs."""
    cv2.setNumThreads(1)
    with threadpool_limits(1, "blas"):
        yield
