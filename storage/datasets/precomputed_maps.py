"""Pairing of a directory of precomputed noisy maps with the photos of a collection."""

from pathlib import Path

from unsal.storage.datasets.collection import Collection, Photo
from unsal.storage.datasets.listing import list_files, resolve_links
from unsal.storage.datasets.names import PathIndex, filter_by_basename, strip_image_suffix
from unsal.storage.errors import InputError


def find_precomputed_maps(directory: Path, collection: Collection) -> dict[Photo, Path]:
    """Return the map of each photo that has one. A map has its photo's name, with or without suffix and directories.

    Raises InputError if a match is ambiguous, or if a map is also a photo or a true mask of `collection`.
    """
    map_names = list_files(directory).image_names
    resolved_paths = {resolve_links(directory / name) for name in map_names}
    for photo in collection.photos:
        if resolve_links(photo.path) in resolved_paths:
            raise InputError(f"The maps in {directory} would be taken for photos: keep them outside {collection.root}")
        if photo.mask_path and resolve_links(photo.mask_path) in resolved_paths:
            raise InputError(f"{photo.mask_path} is a true mask, not a noisy map: method bl3 trains on true masks")
    index = PathIndex(photo.name for photo in collection.photos)
    map_paths: dict[str, Path] = {}
    for name in map_names:
        path, stem = directory / name, strip_image_suffix(name)
        if len(matches := filter_by_basename(index.find_matches(stem), stem) or index.find_matches(name)) > 1:
            raise InputError(f"{path} may be the map of {matches[0]} or {matches[1]}: give it its whole name")
        if matches and map_paths.setdefault(matches[0], path) != path:
            raise InputError(f"{map_paths[matches[0]]} and {path} are both maps of {matches[0]}: keep one")
    return {photo: map_paths[photo.name] for photo in collection.photos if photo.name in map_paths}
