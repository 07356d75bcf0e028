"""The reader of YOLO segmentation labels: a text file for each photo, with a class and a polygon on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from unsal.storage.annotations.checksums import CHECKSUM_KEY, PHOTO_KEY, YOLO_INDEX_FILENAME
from unsal.storage.annotations.imported_mask import (
    NO_SEGMENTATION,
    UNANNOTATED,
    ImportedMask,
    Shape,
    translate_format_errors,
)
from unsal.storage.annotations.polygons import fill_centre_polygons

DIRECTORY_SEPARATOR = "__"  # replaces `/` in the file names of an export
MAX_COORDINATE_ERROR = 0.01  # beyond 0 and 1, as Ultralytics allows
_BOX_LENGTHS = (5, 6)  # class, centre, size and an optional confidence
_LABEL_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\d.]+[ \t]+[-\d.]")
_INDEX_DEPTH = 3  # of `labels/train/a.txt`


def find_label_files(root: Path, names: Sequence[str]) -> list[str]:
    """Return the label files among the text files `names`: those in `labels/`, or else those that resemble one."""
    names = [name for name in names if Path(name).name != "classes.txt"]
    if label_names := [name for name in names if "labels" in Path(root.resolve().name, name).parent.parts]:
        return label_names
    contents = {name: (root / name).read_bytes().strip() for name in names}
    label_names = [name for name, content in contents.items() if not content or _LABEL_START.match(content)]
    return label_names if any(contents[name] for name in label_names) else []


def read_yolo(root: Path, names: Sequence[str]) -> Iterator[ImportedMask]:
    """Yield the union of the polygons of each label file. An export's index, if there is one, names the photos."""
    ancestors = {directory for name in names for directory in (root / name).absolute().parents[:_INDEX_DEPTH]}
    index: dict[str, tuple[str, str | None]] = {}
    for index_path in filter(Path.exists, (directory / YOLO_INDEX_FILENAME for directory in sorted(ancestors))):
        with translate_format_errors(index_path):
            items = json.loads(index_path.read_bytes()).items()
            index |= {stem: (item[PHOTO_KEY], item[CHECKSUM_KEY]) for stem, item in items}
    for path in (root / name for name in names):
        with translate_format_errors(path):
            lines = list(filter(str.strip, path.read_text(encoding="utf-8-sig").splitlines()))
        reference, checksum = index.get(path.stem, (path.relative_to(root).with_suffix("").as_posix(), None))
        skip_reason = None
        if not lines:  # other tools also write a file for a photo that nobody has annotated yet
            skip_reason = None if path.stem in index else UNANNOTATED
        elif all(len(line.split()) in _BOX_LENGTHS for line in lines):
            skip_reason = NO_SEGMENTATION
        yield ImportedMask(
            str(path),
            reference,
            partial(_decode_label, path),
            skip_reason=skip_reason,
            checksum=checksum,
            has_polygons=True,
        )


def _decode_label(path: Path, shape: Shape) -> np.ndarray:
    polygons = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        if len(fields := line.split()) in (0, *_BOX_LENGTHS):
            continue
        if len(fields) < min(_BOX_LENGTHS):
            raise ValueError(f"line {number} is not a class and at least three vertices, separated by spaces")
        # An odd value at the end is a prediction's confidence.
        polygon = np.array(fields[1 : len(fields) - (len(fields) - 1) % 2], float).reshape(-1, 2)
        if not (abs(polygon - 0.5) <= 0.5 + MAX_COORDINATE_ERROR).all():
            raise ValueError(f"line {number} has a coordinate outside 0 to 1: divide by the width and the height")
        polygons.append(polygon * shape[::-1])
    return fill_centre_polygons(polygons, shape)
