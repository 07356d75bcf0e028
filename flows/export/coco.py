"""`unsal export coco`: a run's masks as COCO JSON."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pycocotools import mask as rle

from unsal.flows.export.common import write_json
from unsal.flows.export.run_masks import CLASS_NAME, read_run_masks
from unsal.storage.annotations.checksums import CHECKSUMS_KEY
from unsal.storage.annotations.polygons import trace_edge_polygons
from unsal.storage.outputs.new_paths import check_new_file
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

type Segmentation = Literal["polygons", "rle"]

CATEGORY = {"id": 1, "name": CLASS_NAME, "supercategory": CLASS_NAME}


def export_coco(
    workspace: Workspace,
    output_path: Path,
    run_name: str | None = None,
    min_confidence: float | None = None,
    segmentation: Segmentation = "polygons",
    *,
    per_object: bool = False,
) -> int:
    """Write the new file `output_path`, and return the image count.

    There is one annotation for each non-empty mask or, with `per_object`, for each connected component.
    """
    check_new_file(output_path)
    record = find_finished_run(workspace, run_name)
    images, checksums = [], {}
    annotations: list[dict[str, Any]] = []
    for mask in read_run_masks(workspace, record, min_confidence):
        height, width = mask.foreground.shape
        images.append({"id": mask.image_id, "file_name": mask.photo_name, "height": height, "width": width})
        checksums[mask.photo_name] = mask.checksum
        for region in mask.iter_regions(per_object):
            annotation_id = len(annotations) + 1 if per_object else mask.image_id
            fields = build_annotation(region, segmentation)
            annotations.append({"id": annotation_id, "image_id": mask.image_id, "score": mask.confidence, **fields})
    info = {"description": f"Foreground masks of unsal's run {record.name}", CHECKSUMS_KEY: checksums}
    coco = {"info": info, "licenses": [], "categories": [CATEGORY], "images": images, "annotations": annotations}
    write_json(output_path, coco)
    return len(images)


def build_annotation(mask: np.ndarray, segmentation: Segmentation = "polygons") -> dict[str, Any]:
    """Return COCO's fields for a non-empty boolean mask (H, W)."""
    encoded = rle.encode(np.asfortranarray(mask, np.uint8))
    return {
        "category_id": CATEGORY["id"],
        "iscrowd": 0,
        "segmentation": (
            [polygon.ravel().tolist() for polygon in trace_edge_polygons(mask)]
            if segmentation == "polygons"
            else encoded | {"counts": encoded["counts"].decode()}
        ),
        "bbox": rle.toBbox(encoded).astype(int).tolist(),
        "area": int(rle.area(encoded)),
    }
