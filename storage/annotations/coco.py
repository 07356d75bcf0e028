"""The reader of COCO JSON: polygons, and compressed and uncompressed run lengths."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from unsal.storage.annotations.checksums import CHECKSUMS_KEY
from unsal.storage.annotations.imported_mask import (
    NO_SEGMENTATION,
    UNANNOTATED,
    ImportedMask,
    Shape,
    is_background_class,
)
from unsal.storage.annotations.label_studio import LOCAL_FILES_URL
from unsal.storage.annotations.polygons import fill_edge_polygons


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def read_coco(path: Path, document: dict[str, Any]) -> Iterator[ImportedMask]:
    """Yield the union of each image's segmentations, except those of a category called `background`."""
    checksums = (document.get("info") or {}).get(CHECKSUMS_KEY, {})
    background_ids = {
        str(item["id"]) for item in document.get("categories", ()) if is_background_class(item.get("name"))
    }
    annotations: dict[str, list[dict[str, Any]]] = {str(image["id"]): [] for image in document["images"]}
    if len(annotations) < len(document["images"]):
        raise ValueError("several images have the same id")
    for annotation in document["annotations"]:
        if (image_id := str(annotation["image_id"])) not in annotations:
            raise ValueError(f"an annotation has image_id {image_id}, which is not in 'images'")
        if str(annotation.get("category_id")) not in background_ids:
            annotations[image_id].append(annotation)
    for image in document["images"]:
        name, items = image["file_name"], annotations[str(image["id"])]
        segmentations = [item["segmentation"] for item in items if item.get("segmentation")]
        sizes = [(image.get("height"), image.get("width"))]
        sizes += [segmentation["size"] for segmentation in segmentations if isinstance(segmentation, dict)]
        # Other tools also list the images that nobody has annotated yet.
        skip_reason = NO_SEGMENTATION if items else None if name in checksums else UNANNOTATED
        yield ImportedMask(
            f"{path}, image {image['id']}",
            image["path"] if str(image.get("path")).startswith(LOCAL_FILES_URL) else name,  # `name` has no directory
            partial(_decode_segmentations, segmentations),
            frozenset((int(height), int(width)) for height, width in sizes if height and width),
            None if segmentations else skip_reason,
            checksums.get(name),
            has_polygons=any(isinstance(segmentation, list) for segmentation in segmentations),
        )


def _decode_segmentations(segmentations: list[Any], shape: Shape) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for segmentation in segmentations:
        if isinstance(segmentation, dict):
            mask |= _decode_run_lengths(segmentation["counts"], shape)
        else:
            mask |= fill_edge_polygons(map(_parse_polygon, segmentation), shape)
    return mask


def _parse_polygon(coordinates: Any) -> np.ndarray:
    if not isinstance(coordinates, list) or (values := np.array(coordinates, float)).size % 2:
        raise ValueError("a segmentation is not a list of polygons of the form [x1, y1, x2, y2, ...]")
    return values.reshape(-1, 2)


def _decode_run_lengths(counts: str | list[int], shape: Shape) -> np.ndarray:
    """Decode the runs, which are in column-major order and start with background."""
    if isinstance(counts, str):
        pixels = rle.decode({"size": list(shape), "counts": counts})
        if rle.encode(pixels)["counts"].decode() == counts:  # pycocotools accepts runs that end early
            return pixels.astype(bool)
    elif sum(counts) == shape[0] * shape[1]:
        return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(shape, order="F")
    raise ValueError(f"its run lengths do not cover {shape[1]} x {shape[0]} pixels")
