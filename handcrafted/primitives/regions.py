"""The statistics and adjacency of a photo's regions."""

from functools import cached_property

import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel, unsigned


class Regions:
    """A partition of a photo into n = `count` regions.

    `labels` (H, W) holds each pixel's region index. `area` (n,) is in pixels, `rgb` (n, 3) is the mean colour in
    [0, 1], and `position` (n, 2) is the centroid (x, y) as a fraction of the photo's width and height.
    """

    def __init__(self, labels: np.ndarray, rgb: np.ndarray) -> None:
        self.labels, self.count = labels, int(labels.max()) + 1
        sums = _sum_by_region(labels, rgb, self.count)
        self.area = sums[:, 5].astype(float)
        means = sums / self.area[:, None]
        self.rgb = means[:, :3] / 255
        self.position = (means[:, 3:5] + 0.5) / labels.shape[::-1]

    @cached_property
    def precedes(self) -> np.ndarray:
        """Boolean (n, n): whether a pixel of region j is directly right of or below one of another region i."""
        return _find_neighbours(self.labels, self.count, 0, 1) | _find_neighbours(self.labels, self.count, 1, 0)

    @cached_property
    def adjacent(self) -> np.ndarray:
        """Boolean (n, n): whether two different regions have 4-adjacent pixels."""
        return self.precedes | self.precedes.T

    def find_border_regions(self, width: int = 1) -> np.ndarray:
        """Return a boolean (n,) mask of the regions with a pixel in the outermost `width` rows or columns."""
        on_border = np.zeros(self.count, bool)
        on_border[np.concatenate(get_border_strips(self.labels, width), axis=None)] = True
        return on_border

    def compute_means(self, pixels: np.ndarray) -> np.ndarray:
        """Return each region's mean (n, 3) of uint8 `pixels` (H, W, 3)."""
        return _sum_by_region(self.labels, pixels, self.count)[:, :3] / self.area[:, None]

    def compute_group_means(self, groups: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return each group's area-weighted mean of `features` (n, d). `groups` (n,) holds the group indices."""
        sums = np.column_stack([np.bincount(groups, self.area * feature) for feature in features.T])
        return sums / np.bincount(groups, self.area)[:, None]

    def render_map(self, values: np.ndarray) -> np.ndarray:
        """Return the float32 map (H, W) in which each pixel has its region's entry of `values` (n,)."""
        return _gather_values(self.labels, values.astype(np.float32))


def get_border_strips(image: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Return views of the outermost `width` rows or columns: top, bottom, left and right."""
    return image[:width], image[-width:], image[:, :width], image[:, -width:]


@compile_kernel
def _sum_by_region(labels: np.ndarray, pixels: np.ndarray, region_count: int) -> np.ndarray:
    """Return (n, 6) sums over each region: the three channels, x, y and the pixel count."""
    sums = np.zeros((region_count, 6), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            region = unsigned(labels[y, x])
            for channel in range(3):
                sums[region, channel] += pixels[y, x, channel]
            sums[region, 3] += x
            sums[region, 4] += y
            sums[region, 5] += 1
    return sums


@compile_kernel
def _find_neighbours(labels: np.ndarray, region_count: int, dy: int, dx: int) -> np.ndarray:
    """Return a boolean (n, n) matrix: whether a pixel of region j is at offset (dy, dx) from another region i."""
    is_neighbour = np.zeros((region_count, region_count), np.bool_)
    for y in range(labels.shape[0] - dy):
        for x in range(labels.shape[1] - dx):
            region, neighbour = unsigned(labels[y, x]), unsigned(labels[unsigned(y + dy), unsigned(x + dx)])
            is_neighbour[region, neighbour] = region != neighbour
    return is_neighbour


@compile_kernel
def _gather_values(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    image = np.empty(labels.shape, np.float32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            image[y, x] = values[unsigned(labels[y, x])]
    return image
