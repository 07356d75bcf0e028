"""The reader of Label Studio's tasks, in its export formats JSON and JSON-MIN: brush and polygon regions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from unsal.storage.annotations.brush import decode_brush
from unsal.storage.annotations.checksums import CHECKSUM_KEY, PHOTO_KEY
from unsal.storage.annotations.imported_mask import NO_SEGMENTATION, ImportedMask, Shape, is_background_class
from unsal.storage.annotations.polygons import fill_edge_polygons
from unsal.storage.datasets.names import has_image_suffix

LOCAL_FILES_URL = "/data/local-files/?d="
STORAGE_SCHEMES = ("s3://", "gs://", "azure-blob://")  # their URLs are not percent-encoded
_LABEL_KEYS = ("brushlabels", "polygonlabels", "labels")

type JsonObject = dict[str, Any]


def is_label_studio(document: Any) -> bool:
    task = document[0] if isinstance(document, list) and document else document
    return isinstance(task, dict) and (isinstance(task.get("data"), dict) or "annotation_id" in task)


def read_label_studio(path: Path, document: JsonObject | list[JsonObject]) -> Iterator[ImportedMask]:
    """Yield the union of the regions of each task's annotation, except those with the label `background`."""
    tasks = document if isinstance(document, list) else [document]
    if "annotation_id" in tasks[0]:
        tasks = _expand_minimal_records(tasks)
    has_annotations = any("annotations" in task for task in tasks)  # otherwise it is a file of pre-annotations
    for number, task in enumerate(tasks, start=1):
        annotation = _select_annotation(task.get("annotations" if has_annotations else "predictions") or [])
        results = annotation["result"] if annotation else []
        values = [result | result["value"] for result in results if "value" in result]
        regions = [value for value in values if "rle" in value or "points" in value]
        sizes = ((region.get("original_height"), region.get("original_width")) for region in regions)
        skip_reason = NO_SEGMENTATION if values and not regions else None
        yield ImportedMask(
            f"{path}, task {task.get('id', number)}",
            _find_photo_reference(task["data"]),
            partial(_decode_regions, regions),
            frozenset((int(height), int(width)) for height, width in sizes if height and width),
            skip_reason if annotation else "task not annotated, or cancelled",
            task["data"].get(CHECKSUM_KEY),
            has_polygons=any("points" in region for region in regions),
        )


def decode_url(reference: str) -> str:
    """Return the file path in a URL that Label Studio serves or loads. Any other `reference` is returned unchanged."""
    if not reference.startswith(("/data/", "http://", "https://")):
        return reference
    url = urlsplit(reference)
    return parse_qs(url.query).get("d", [unquote(url.path)])[0]


def _select_annotation(annotations: list[JsonObject]) -> JsonObject | None:
    """Return the ground truth, or else the latest annotation that was not cancelled."""
    submitted = [item for item in reversed(annotations) if not item.get("was_cancelled")]
    return max(submitted, key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""), default=None)


def _expand_minimal_records(records: list[JsonObject]) -> list[JsonObject]:
    """Convert JSON-MIN to tasks. It has a record for each annotation, with a list of regions for each control tag."""
    tasks: dict[int, JsonObject] = {}
    for record in records:
        task = tasks.setdefault(record["id"], {"id": record["id"], "data": record, "annotations": []})
        items = (item for value in record.values() if isinstance(value, list) for item in value)
        if record["annotation_id"] is not None:
            task["annotations"].append(
                record | {"result": [{"value": item} for item in items if isinstance(item, dict)]}
            )
    return list(tasks.values())


def _find_photo_reference(data: JsonObject) -> str:
    if CHECKSUM_KEY in data:
        return data[PHOTO_KEY]
    if isinstance(data.get("image"), str):
        return data["image"]
    references = {value for value in data.values() if isinstance(value, str) and has_image_suffix(decode_url(value))}
    if len(references) != 1:
        raise ValueError(f"the data of a task must name one image, and its keys are {', '.join(data)}")
    return references.pop()


def _decode_regions(regions: list[JsonObject], shape: Shape) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for region in regions:
        if any(is_background_class(label) for key in _LABEL_KEYS for label in region.get(key, ())):
            continue
        if "rle" in region:
            mask |= decode_brush(region["rle"], shape)
        else:  # in percent of the width and height
            mask |= fill_edge_polygons([np.array(region["points"], float).reshape(-1, 2) / 100 * shape[::-1]], shape)
    return mask
