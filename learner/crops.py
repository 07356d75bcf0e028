"""The choice of the crops around a mask's objects on which the network runs again."""

from typing import NamedTuple

import cv2
import numpy as np

MARGIN = 0.25  # on each side of an object, as a fraction of its longer side
MIN_MARGIN = 0.05  # as a fraction of the photo's longer side; the first pass misses more of a small object


class Box(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def overlaps(self, other: "Box") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )


def find_object_boxes(mask: np.ndarray) -> list[Box]:
    """Return disjoint boxes that contain every region of the boolean `mask` (H, W) with a margin, largest first."""
    boxes: list[Box] = []
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        margin = round(max(MARGIN * max(width, height), MIN_MARGIN * max(mask.shape)))
        right, bottom = min(x + width + margin, mask.shape[1]), min(y + height + margin, mask.shape[0])
        box = Box(max(x - margin, 0), max(y - margin, 0), right, bottom)
        while overlapping := [other for other in boxes if box.overlaps(other)]:
            boxes = [other for other in boxes if other not in overlapping]
            lefts, tops, rights, bottoms = zip(box, *overlapping, strict=True)
            box = Box(min(lefts), min(tops), max(rights), max(bottoms))
        boxes.append(box)
    return sorted(boxes, key=lambda box: box.area, reverse=True)
