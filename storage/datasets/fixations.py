"""Eye fixations on photos, from OSIE's fixations.mat or from a fixations.csv."""

import csv
import io
import math
import posixpath
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from unsal.storage.csv_files import parse_delimited_text, read_utf8_text
from unsal.storage.datasets.collection import Collection, Photo
from unsal.storage.datasets.names import PathIndex, filter_by_basename, find_nearest_ancestor, group_by_ancestor
from unsal.storage.errors import InputError
from unsal.storage.images.files import UnreadableImage, read_image_size

_COLUMNS = ("image", "x", "y")

type Points = list[tuple[float, float]]  # y and x in pixels, from the photo's top left corner


def find_fixations(collection: Collection) -> dict[Photo, tuple[np.ndarray, tuple[int, int]]]:
    """Return the fixated pixels and the (height, width) of each readable photo that has fixations within its bounds.

    The pixels are distinct (row, column) pairs, as an int array of shape (N, 2). An invalid file raises InputError.
    """
    photos = {photo.name: photo for photo in collection.photos}
    descendants = group_by_ancestor(photos)
    source_paths: dict[str, Path] = {}
    points_by_name: dict[str, Points] = {}
    for file_name in collection.other_files:
        if read_points := READERS.get(posixpath.basename(file_name).lower()):
            # Like a split list, the file applies to its nearest ancestor that contains photos.
            path, directory = collection.root / file_name, find_nearest_ancestor(file_name, descendants)
            for name, points in _match_photos(path, read_points(path), PathIndex(descendants[directory])).items():
                if source_paths.setdefault(name, path) != path:
                    raise InputError(f"{source_paths[name]} and {path} both have fixations for {name}: keep one")
                points_by_name[name] = points
    fixations = {}
    for name in sorted(points_by_name):
        with suppress(UnreadableImage):
            size, coordinates = read_image_size(photos[name].path), np.reshape(points_by_name[name], (-1, 2))
            if (is_inside := ((coordinates >= 0) & (coordinates < size)).all(axis=1)).any():
                fixations[photos[name]] = np.unique(coordinates[is_inside].astype(int), axis=0), size
    return fixations


def _match_photos(path: Path, points_by_image: dict[str, Points], index: PathIndex) -> dict[str, Points]:
    """Return the points of the file `path` by photo name. Entries that match no photo are dropped."""
    points_by_name: dict[str, Points] = defaultdict(list)
    for image, points in points_by_image.items():
        matches = index.find_matches(image.replace("\\", "/"))
        if len(matches := filter_by_basename(matches, image) or matches) > 1:
            raise InputError(f"{path}: {image!r} may be {matches[0]} or {matches[-1]}: write its whole path")
        if matches:
            points_by_name[matches[0]] += points
    if not points_by_name:
        raise InputError(f"no fixation in {path} names a photo near it: correct its image names")
    return points_by_name


def _read_mat(path: Path) -> dict[str, Points]:
    from scipy.io.matlab import MatReadError, loadmat  # lazily, since every job imports this module

    points_by_image: dict[str, Points] = defaultdict(list)
    try:
        # `simplify_cells` returns a list of length 1 as its only element.
        for photo in np.atleast_1d(loadmat(io.BytesIO(path.read_bytes()), simplify_cells=True)["fixations"]):
            for subject in np.atleast_1d(photo["subjects"]):
                # In MATLAB, coordinate 1 is the centre of the first pixel.
                y, x = (np.atleast_1d(subject[axis]) - 0.5 for axis in ("fix_y", "fix_x"))
                points_by_image[str(photo["img"])] += zip(y.tolist(), x.tolist(), strict=True)
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's format 7.3: save it with -v7") from None
    except MatReadError, OSError, ValueError, LookupError, TypeError, zlib.error:
        layout = "a variable 'fixations' with img, and subjects with fix_x and fix_y"
        raise InputError(f"{path} is damaged or does not have OSIE's layout: it needs {layout}") from None
    return points_by_image


def _read_csv(path: Path) -> dict[str, Points]:
    try:
        rows = parse_delimited_text(read_utf8_text(path))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV at {error}") from None
    points_by_image: dict[str, Points] = defaultdict(list)
    header: list[str] = []
    has_decimal_comma = any(re.fullmatch(r"\d+,\d+", cell) for _, cells in rows for cell in cells)
    for line_number, cells in rows:
        if set(_COLUMNS) <= set(titles := [cell.lower() for cell in cells]):  # a title may precede the header
            header = titles
        elif header:
            if any(cells[len(header) :]):  # as with decimal commas in a comma-separated file
                raise InputError(f"{path}, line {line_number}: {len(cells)} cells for {len(header)} columns")
            image, x, y = (dict(zip(header, cells, strict=False)).get(title, "") for title in _COLUMNS)
            if x or y:  # eye trackers leave both empty during a blink
                points_by_image[image].append(_parse_point(y, x, f"{path}, line {line_number}", has_decimal_comma))
    if rows and not header:
        raise InputError(f"{path} has no header with the columns {','.join(_COLUMNS)}")
    maxima = [max(point) for points in points_by_image.values() for point in points if all(map(math.isfinite, point))]
    if maxima and np.median(maxima) < 1:
        raise InputError(f"{path} has x and y from 0 to 1: give them in pixels")
    return points_by_image


def _parse_point(y: str, x: str, location: str, has_decimal_comma: bool) -> tuple[float, float]:
    for text in (x, y) if has_decimal_comma else ():
        if re.fullmatch(r"[1-9][,.]\d{3}", text):
            raise InputError(f"{location}: {text!r} may have a decimal or a thousands separator: use decimal points")
    try:
        return float(y.replace(",", ".")), float(x.replace(",", "."))
    except ValueError:
        raise InputError(f"{location}: x and y must be numbers, and are {x!r} and {y!r}") from None


READERS = {"fixations.mat": _read_mat, "fixations.csv": _read_csv}
