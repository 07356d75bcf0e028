"""`unsal export yolo`: a run's photos and masks as a segmentation data set in the layout of Ultralytics."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from PIL import Image

from unsal.flows.export.common import write_json
from unsal.flows.export.run_masks import CLASS_NAME, read_run_masks
from unsal.flows.runtime.console import logger
from unsal.storage.annotations.checksums import CHECKSUM_KEY, PHOTO_KEY, YOLO_INDEX_FILENAME
from unsal.storage.annotations.polygons import trace_centre_polygons
from unsal.storage.annotations.yolo import DIRECTORY_SEPARATOR
from unsal.storage.datasets.collection import Collection, scan_collection
from unsal.storage.digests import load_digest_cache
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import open_image
from unsal.storage.images.metadata import read_orientation
from unsal.storage.outputs.new_paths import check_new_file
from unsal.storage.outputs.paths import assign_output_names
from unsal.storage.run_records import RunRecord, find_finished_run
from unsal.storage.workspace import Workspace

CONFIG_FILENAME = "data.yaml"
JPEG_QUALITY = 95
# Added to a pixel's coordinates, so that readers that truncate (Ultralytics) and that round select the same pixel.
VERTEX_OFFSET = 0.25


def export_yolo(
    workspace: Workspace, output_directory: Path, run_name: str | None = None, min_confidence: float | None = None
) -> int:
    """Create the new directory `output_directory` atomically, and return the image count."""
    check_new_file(output_directory)
    record = find_finished_run(workspace, run_name)
    load_digest_cache(workspace.digest_cache)
    collection = _scan_photos(record)
    if output_directory.resolve().is_relative_to(collection.root.resolve()):
        raise InputError(f"{output_directory} is among the photos, where its copies would be read: choose another name")
    photos = {photo.name: photo for photo in collection.photos}
    stems, index, splits = _assign_stems(photos), {}, {}
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=output_directory.parent) as temporary_directory:
        root = Path(temporary_directory, "dataset")
        for mask in read_run_masks(workspace, record, min_confidence):
            photo, stem = photos[mask.photo_name], stems[mask.photo_name]
            split = "val" if photo.split == "valid" else photo.split
            splits[split] = f"images/{split}"
            for directory in ("images", "labels"):
                (root / directory / split).mkdir(parents=True, exist_ok=True)
            _copy_photo(photo.path, root / "images" / split, stem)
            (root / "labels" / split / f"{stem}.txt").write_text(format_label(mask.foreground), encoding="ascii")
            index[stem] = {PHOTO_KEY: photo.name, CHECKSUM_KEY: mask.checksum}
        for split in ("train", "val"):  # Ultralytics requires both
            if split not in splits:
                splits[split] = min(splits.values(), key=lambda directory: directory != "images/train")
                logger.info(f"No exported photo is in split {split}, so {CONFIG_FILENAME} uses {splits[split]} for it")
        (root / CONFIG_FILENAME).write_text(yaml.safe_dump(splits | {"names": {0: CLASS_NAME}}), encoding="ascii")
        write_json(root / YOLO_INDEX_FILENAME, index)
        root.rename(output_directory)
    return len(index)


def format_label(mask: np.ndarray) -> str:
    """Return the label file of a boolean mask (H, W): for each object, class 0 and its normalised polygon."""
    polygons = ((polygon + VERTEX_OFFSET) / mask.shape[::-1] for polygon in trace_centre_polygons(mask))
    return "".join(f"0 {' '.join(f'{value:.6f}' for value in polygon.flat)}\n" for polygon in polygons)


def _scan_photos(record: RunRecord) -> Collection:
    """Return the run's photos with their splits."""
    if not record.photo_directory:
        raise InputError(f"A YOLO data set contains the photos, and run {record.name} has no photo directory")
    try:
        return scan_collection(record.photo_directory, seed=record.split_seed)
    except InputError as error:
        raise InputError(f"A YOLO data set contains the photos, which cannot be read: {error}") from None


def _assign_stems(photo_names: Iterable[str]) -> dict[str, str]:
    """Map each photo name to a unique stem without directories, since some readers do not search subdirectories."""
    names_by_flat_name: dict[str, str] = {}
    for name in photo_names:
        flat_name = name.replace("/", DIRECTORY_SEPARATOR)
        while names_by_flat_name.setdefault(flat_name, name) != name:
            flat_name = f"_{flat_name}"
    return {
        names_by_flat_name[flat_name]: stem for flat_name, stem in assign_output_names(names_by_flat_name, "").items()
    }


def _copy_photo(path: Path, directory: Path, stem: str) -> None:
    """Copy an upright RGB or grey JPEG. Convert any other photo, so that every reader decodes what was segmented."""
    with open_image(path) as image:
        is_portable = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L") and read_orientation(image) == 1
        is_lossless = image.format in ("PNG", "BMP", "GIF", "TIFF")
    if is_portable:
        (directory / f"{stem}.jpg").write_bytes(path.read_bytes())
    elif is_lossless:
        Image.fromarray(read_photo(path)).save(directory / f"{stem}.png", compress_level=1)
    else:
        Image.fromarray(read_photo(path)).save(directory / f"{stem}.jpg", quality=JPEG_QUALITY)
