"""The gallery's thumbnails: for each photo one small JPEG strip, with the photo and its maps as a row of tiles."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, chain, repeat
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from unsal.flows.report.gallery import Gallery, GalleryPhoto
from unsal.flows.report.statistics import TILE_SIZE, estimate_variance_limit, resize_to_tile
from unsal.storage.atomic import write_atomically
from unsal.storage.digests import DIGEST_LENGTH, compute_file_digest, compute_fingerprint
from unsal.storage.images.colour_map import apply_colour_map
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.locations import parse_location
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.store.layout import SHARD_SIZE

FILE_PREFIX = "unsal-strip-"
FILE_PATTERN = re.compile(rf"{FILE_PREFIX}[0-9a-f]{{{DIGEST_LENGTH}}}(-unlabelled)?\.jpg")
JPEG_QUALITY = 72
MAX_THREADS = 4
MISSING_COLOUR = (205, 218, 240)  # not grey, which could be mistaken for a map


@dataclass(frozen=True)
class Column:
    """A tile position. Its repr is hashed into file names, so renaming the class or a field redraws all strips."""

    kind: str  # "photo", a labeller, or an array of the run
    round: int | None = None


def join_tiles(tiles: Sequence[np.ndarray | None], photo_shape: tuple[int, ...] | None) -> np.ndarray:
    """Return square `tiles` as one RGB uint8 row, each resized to about the aspect ratio of `photo_shape`.

    A tile is RGB uint8, a float map in [0, 1], or None if it is missing.
    """
    strip = np.full((TILE_SIZE, len(tiles), TILE_SIZE, 3), MISSING_COLOUR, np.uint8)
    for index, tile in enumerate(tiles):
        if tile is not None:
            strip[:, index] = tile if tile.ndim == 3 else convert_to_uint8(tile)[..., None]
    ratio = min(max(photo_shape[0] / photo_shape[1], 0.4), 1.5) if photo_shape else 1
    return cv2.resize(strip.reshape(TILE_SIZE, -1, 3), (len(tiles) * TILE_SIZE, round(TILE_SIZE * ratio)))


class StripWriter:
    """Writes a gallery's strips. A file name is a hash of the strip's inputs, so an existing file is up to date."""

    def __init__(self, gallery: Gallery, directory: Path) -> None:
        self.gallery, self.directory, self.variance_limit = gallery, directory, estimate_variance_limit(gallery)
        fields = [name for name in ("refined", "prediction", "variance") if name in gallery.rounds.arrays]
        self.noisy_columns = [Column(name) for name in gallery.labellers]
        self.round_columns = [Column(name, entry.number) for entry in gallery.record.rounds for name in fields]
        self.columns = [Column("photo"), *self.noisy_columns, *self.round_columns]
        labeller_version = gallery.labels and gallery.labels.labeller_version
        layout = str(self.columns), self.variance_limit, labeller_version, TILE_SIZE, JPEG_QUALITY
        self._layout_fingerprint = compute_fingerprint(gallery.record.id, *layout)

    def write_strips(self) -> list[str]:
        """Write the missing strips, remove the stale ones, and return each photo's file name."""
        existing = {path.name for path in self.directory.glob("*.jpg") if FILE_PATTERN.fullmatch(path.name)}
        file_names = {photo.name: self._compute_file_name(photo, existing) for photo in self.gallery.photos}
        missing = [photo for photo in self.gallery.photos if file_names[photo.name] not in existing]

        def write_batch(photos: Sequence[GalleryPhoto]) -> None:
            for photo, strip in zip(photos, self._render_strips(photos), strict=True):
                with write_atomically(self.directory / file_names[photo.name]) as temporary_path:
                    Image.fromarray(strip).save(temporary_path, "JPEG", quality=JPEG_QUALITY, optimize=True)

        with ThreadPoolExecutor(min(MAX_THREADS, os.process_cpu_count() or 1)) as executor:
            list(executor.map(write_batch, batched(missing, SHARD_SIZE, strict=False)))
        for stale_name in existing - set(file_names.values()):
            (self.directory / stale_name).unlink(missing_ok=True)
        return list(file_names.values())

    def _compute_file_name(self, photo: GalleryPhoto, existing: set[str]) -> str:
        """Return the strip's file name. A complete strip in `existing` is kept when its photo leaves the labels."""
        digest = photo.digest or (compute_file_digest(photo.mask_path) if photo.mask_path else photo.label_digest)
        maps_digest = "" if photo.digest else photo.precomputed_maps_digest  # in the rounds, the run id covers it
        stem = FILE_PREFIX + compute_fingerprint(self._layout_fingerprint, photo.name, digest, maps_digest)
        is_complete = photo.label_row is not None or f"{stem}.jpg" in existing
        return f"{stem}.jpg" if is_complete else f"{stem}-unlabelled.jpg"

    def _render_strips(self, photos: Sequence[GalleryPhoto]) -> Iterator[np.ndarray]:
        tiles = {}
        for photo, column, image in chain(self._read_store(photos), self._read_files(photos)):
            tile = resize_to_tile(image)
            if column.kind == "variance" and self.variance_limit:
                tile = apply_colour_map(tile, self.variance_limit)
            tiles[photo.name, column] = tile
        for photo in photos:
            yield join_tiles([tiles.get((photo.name, column)) for column in self.columns], photo.shape)

    def _read_store(self, photos: Sequence[GalleryPhoto]) -> Iterator[tuple[GalleryPhoto, Column, np.ndarray]]:
        labelled = [(photo, photo.label_row) for photo in photos if photo.label_row is not None]
        if labelled and (labels := self.gallery.labels):
            subset, rows = zip(*labelled, strict=True)
            yield from zip(subset, repeat(Column("photo")), labels.read_photos(rows))
            for photo, noisy_maps in zip(subset, labels.read_noisy_maps(rows), strict=True):
                yield from zip(repeat(photo), self.noisy_columns, noisy_maps)
        if predicted := [(photo, photo.run_row) for photo in photos if photo.run_row is not None]:
            subset, rows = zip(*predicted, strict=True)
            for column in self.round_columns:
                assert column.round
                yield from zip(subset, repeat(column), self.gallery.rounds.read_rows(column.kind, column.round, rows))

    def _read_files(self, photos: Sequence[GalleryPhoto]) -> Iterator[tuple[GalleryPhoto, Column, np.ndarray]]:
        """Yield what is not in the store: masks of photos outside the rounds, and photos that are not labelled."""
        directory = self.gallery.record.photo_directory
        mask_column = Column("prediction", self.gallery.final_round_number)
        for photo in photos:
            with suppress(UnreadableImage, OSError):
                if photo.mask_path:
                    yield photo, mask_column, read_saliency_map(photo.mask_path) / np.float32(255)
                elif photo.label_row is None and directory:
                    path = parse_location(directory) / photo.name
                    if compute_file_digest(path) == photo.digest:
                        pixels = read_photo(path, min_size=TILE_SIZE)
                        photo.shape = pixels.shape[:2]
                        yield photo, Column("photo"), pixels
