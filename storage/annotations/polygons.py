"""Conversion between boolean masks (H, W) and polygons, which are (x, y) arrays of shape (N, 2) in pixels.

A polygon cannot have holes, so each hole is joined to the outline by a vertical cut of zero width.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from pycocotools import mask as rle

# Masks are traced at this (x, y) multiple of their size, so that a cut is narrower than a pixel.
_SCALE = np.array([4, 2])
_MIN_VERTEX_COUNT = 3


def split_objects(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask of the same shape for each 8-connected component."""
    label_count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return (labels == label for label in range(1, label_count))


def trace_edge_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """Return a polygon along the pixel edges of each object. `fill_edge_polygons` is the exact inverse."""
    return [_remove_collinear_vertices((contour + 1) // _SCALE) for contour in _trace_upsampled(mask)]


def trace_centre_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """Return a polygon through the outermost pixels of each object. `fill_centre_polygons` is the exact inverse."""
    return [_remove_collinear_vertices(contour // _SCALE) for contour in _trace_upsampled(mask)]


def fill_edge_polygons(polygons: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return the pixels whose centre is inside a polygon, as pycocotools does. Raises ValueError for a bad vertex."""
    coordinates = [polygon.ravel().tolist() for polygon in _validate_polygons(polygons, shape)]
    if not coordinates:
        return np.zeros(shape, bool)
    return rle.decode(rle.merge(rle.frPyObjects(coordinates, *shape))).astype(bool)


def fill_centre_polygons(polygons: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return the pixels inside or on a polygon, as OpenCV does. Raises ValueError for a bad vertex."""
    mask = np.zeros(shape, np.uint8)
    for polygon in _validate_polygons(polygons, shape):  # separately, since overlaps would cancel
        cv2.fillPoly(mask, [np.rint(polygon).astype(np.int32)], (1,))
    return mask.view(bool)


def _validate_polygons(polygons: Iterable[np.ndarray], shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield the polygons that can enclose an area. A vertex may be outside the image by up to the image's size."""
    size = np.array(shape[::-1])
    for polygon in polygons:
        if len(polygon) >= _MIN_VERTEX_COUNT:
            if not ((polygon >= -size) & (polygon <= 2 * size)).all():
                raise ValueError("a polygon has a coordinate that is not a number, or is far outside the image")
            yield polygon


def _trace_upsampled(mask: np.ndarray) -> list[np.ndarray]:
    """Return the outline of each object, including its holes, in coordinates that are multiplied by `_SCALE`."""
    left, top, width, height = cv2.boundingRect(pixels := np.ascontiguousarray(mask, np.uint8))
    if not width:
        return []
    pixels = pixels[top : top + height, left : left + width]
    upsampled = pixels.repeat(_SCALE[0], axis=1).repeat(_SCALE[1], axis=0)
    contours, hierarchy = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
        if parent >= 0:  # a hole: cut from the pixel above it up to the next background pixel
            x, y = contour[contour[:, 0, 1].argmin(), 0]
            cut_top = np.flatnonzero(pixels[:y, x] == 0).max(initial=-1) + 1
            upsampled[cut_top * _SCALE[1] : (y + 1) * _SCALE[1], x * _SCALE[0] + 1] = 0
    contours, _ = cv2.findContours(upsampled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [contour[:, 0] + _SCALE * (left, top) for contour in contours]


def _remove_collinear_vertices(polygon: np.ndarray) -> np.ndarray:
    """Remove repeated vertices and those within a straight edge, but pad a point or a line to a valid polygon."""
    distinct = polygon[(polygon != np.roll(polygon, 1, axis=0)).any(axis=1)]
    directions = np.sign(distinct - np.roll(distinct, 1, axis=0))  # edges are horizontal, vertical or diagonal
    corners = distinct[(directions != np.roll(directions, -1, axis=0)).any(axis=1)] if len(distinct) else polygon[:1]
    return np.resize(corners, (max(len(corners), _MIN_VERTEX_COUNT), 2))
