"""Export a run's masks in each annotation format, and compare what the format's library and unsal's importer read.

python benchmarks/annotations.py WORKSPACE
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import supervision
from label_studio_sdk.converter.brush import decode_rle
from pycocotools.coco import COCO

from unsal.flows.export.coco import export_coco
from unsal.flows.export.label_studio import export_label_studio
from unsal.flows.export.run_masks import read_run_masks
from unsal.flows.export.yolo import export_yolo
from unsal.storage.annotations.checksums import PHOTO_KEY, YOLO_INDEX_FILENAME
from unsal.storage.annotations.discovery import read_imported_masks
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace


def read_coco_regions(path):
    coco = COCO(path)
    return {image["file_name"]: list(map(coco.annToMask, coco.imgToAnns[key])) for key, image in coco.imgs.items()}


def read_yolo_regions(root):
    index, regions = json.loads((root / YOLO_INDEX_FILENAME).read_text()), {}
    for image_directory in root.glob("images/*"):
        paths = image_directory, root / "labels" / image_directory.name, root / "data.yaml"
        for path, _, detections in supervision.DetectionDataset.from_yolo(*map(str, paths)):
            regions[index[Path(path).stem][PHOTO_KEY]] = list(detections.mask) if detections else []
    return regions


def read_label_studio_regions(path):
    return {
        task["data"][PHOTO_KEY]: [
            decode_rle(result["value"]["rle"]).reshape(result["original_height"], -1, 4)[..., 3]
            for result in task["predictions"][0]["result"]
        ]
        for task in json.loads(path.read_text())
    }


def compute_iou(regions, expected):
    mask = np.any([np.zeros_like(expected), *regions], axis=0)
    return (mask & expected).sum() / union if (union := (mask | expected).sum()) else 1


FORMATS = {
    "COCO, polygons": (export_coco, read_coco_regions),
    "COCO, polygons for each object": (partial(export_coco, per_object=True), read_coco_regions),
    "COCO, run lengths": (partial(export_coco, segmentation="rle"), read_coco_regions),
    "YOLO": (export_yolo, read_yolo_regions),
    "Label Studio": (export_label_studio, read_label_studio_regions),
}


def main():
    workspace = Workspace.from_path(sys.argv[1])
    masks = {mask.photo_name: mask.foreground for mask in read_run_masks(workspace, find_finished_run(workspace), None)}
    rows = ["| Format | Lowest IoU, library | Lowest IoU, importer | Export, CPU seconds |", "|---|---|---|---|"]
    for title, (export, read_regions) in FORMATS.items():
        with TemporaryDirectory() as directory:
            start = time.process_time()
            export(workspace, path := Path(directory, "export.json"))
            seconds, regions = time.process_time() - start, read_regions(path)
            imported = {mask.photo_reference: mask for mask in read_imported_masks(path, ())[1]}
            library_iou = min(compute_iou(regions[name], mask) for name, mask in masks.items())
            importer_iou = min(compute_iou([imported[name].decode(mask.shape)], mask) for name, mask in masks.items())
        rows.append(f"| {title} | {library_iou:.4f} | {importer_iou:.4f} | {seconds:.1f} |")
    print(f"{len(masks)} masks", *rows, sep="\n")


if __name__ == "__main__":
    main()
