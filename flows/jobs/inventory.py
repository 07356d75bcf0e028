"""The identity of a job's photos, from their headers and content digests."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unsal.flows.runtime.console import show_progress
from unsal.storage.datasets.collection import Collection, Photo
from unsal.storage.datasets.precomputed_maps import find_precomputed_maps
from unsal.storage.digests import READ_THREADS, compute_file_digest, compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import is_rescaled
from unsal.storage.images.files import UnreadableImage, read_image_size
from unsal.storage.store.labels import PhotoEntry


class Inventory:
    """The store entry and precomputed maps of each photo, and an error message for each unreadable header."""

    def __init__(self, collection: Collection, map_directories: Iterable[Path]) -> None:
        """Raise InputError unless each of `map_directories` has a map for every readable photo."""
        self.photos: dict[PhotoEntry, Photo] = {}
        self.precomputed_maps: dict[PhotoEntry, tuple[Path, ...]] = {}
        self.failures: list[str] = []
        maps = {directory: find_precomputed_maps(directory, collection) for directory in map_directories}

        def create_entry(photo: Photo) -> PhotoEntry | str:
            try:
                height, width = read_image_size(photo.path)
                rescaled = is_rescaled(photo.path)
            except UnreadableImage as error:
                return str(error)
            for directory, paths in maps.items():
                if photo not in paths:
                    raise InputError(
                        f"{directory} has no map for {photo.name}: every photo needs one, such as {photo.path.stem}.png"
                    )
            digest = compute_fingerprint([compute_file_digest(paths[photo]) for paths in maps.values()]) if maps else ""
            if rescaled:  # a store may hold the same file, decoded by the nominal range of its sample type
                digest = compute_fingerprint(digest, "rescaled")
            return PhotoEntry(compute_file_digest(photo.path), photo.name, photo.split, height, width, own_maps=digest)

        photos = collection.photos
        with show_progress("Checking photos", len(photos)) as advance, ThreadPoolExecutor(READ_THREADS) as executor:
            for photo, entry in zip(photos, executor.map(create_entry, photos), strict=True):
                if isinstance(entry, str):
                    self.failures.append(entry)
                else:
                    self.photos[entry] = photo
                    self.precomputed_maps[entry] = tuple(paths[photo] for paths in maps.values())
                advance(1)
