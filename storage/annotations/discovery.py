"""Detection of the annotation format of a file or directory."""

import json
from collections.abc import Container
from pathlib import Path

from unsal.storage.annotations.coco import is_coco, read_coco
from unsal.storage.annotations.imported_mask import ImportedMask, translate_format_errors
from unsal.storage.annotations.label_studio import is_label_studio, read_label_studio
from unsal.storage.annotations.mask_files import read_mask_files
from unsal.storage.annotations.yolo import find_label_files, read_yolo
from unsal.storage.datasets.listing import Listing, list_files
from unsal.storage.datasets.names import get_suffix, has_image_suffix
from unsal.storage.errors import InputError


def read_imported_masks(path: Path, photo_digests: Container[str]) -> tuple[str, list[ImportedMask]]:
    """Return a description of the source, and its masks, which are not decoded yet. Raises InputError if it has none.

    Of a directory's files, the first kind that it has is read: JSON, then YOLO labels, then images.
    """
    if path.is_file():
        root, listing = path.parent, Listing([path.name]) if has_image_suffix(path.name) else Listing([], [path.name])
    else:
        root, listing = path, list_files(path)
    if listing.skipped:
        raise InputError(f"cannot import {root / listing.skipped[0][0]}: {listing.skipped[0][1]}")
    descriptions = []
    masks: list[ImportedMask] = []
    for json_path in (root / name for name in listing.other_names if get_suffix(name) == ".json"):
        with translate_format_errors(json_path):
            document = json.loads(json_path.read_bytes())
            if is_coco(document):
                descriptions.append(f"COCO in {json_path}")
                masks += read_coco(json_path, document)
            elif is_label_studio(document):
                descriptions.append(f"Label Studio tasks in {json_path}")
                masks += read_label_studio(json_path, document)
    if masks:
        return ", ".join(descriptions), masks
    if names := find_label_files(root, [name for name in listing.other_names if get_suffix(name) == ".txt"]):
        return f"YOLO labels in {path}", list(read_yolo(root, names))
    if listing.image_names:
        return f"mask images in {path}", list(read_mask_files(root, listing.image_names, photo_digests))
    advice = ": extract the archive first" if ".zip" in map(get_suffix, listing.other_names) else ""
    raise InputError(f"found no mask images, COCO JSON, YOLO labels or Label Studio JSON in {path}{advice}")
