"""SLIC superpixels (Achanta et al., TPAMI 2012, doi:10.1109/TPAMI.2012.120)."""

from collections.abc import Callable

import cv2
import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel, unsigned

ITERATION_COUNT = 5
FITTING_STRIDE = 2  # centres are fitted to every second row; only the last assignment needs all rows
LABEL_BITS = 10
LABEL_MASK = (1 << LABEL_BITS) - 1
MAX_KEY = np.iinfo(np.int32).max & ~LABEL_MASK

type SeedGrid = Callable[[int, float], np.ndarray]


def compute_fitted_grid(length: int, step: float) -> np.ndarray:
    """Return seed coordinates along an axis of `length` pixels, in whole cells that are widened to fill it."""
    cell_count = length // round(step)
    return np.arange(cell_count) * length // cell_count + round(step) // 2


def compute_cropped_grid(length: int, step: float) -> np.ndarray:
    """Return seed coordinates along an axis of `length` pixels, exactly `step` apart. The last cell may be cropped."""
    return np.arange(step / 2, length - 0.5, step).astype(int)


def compute_superpixels(
    pixels: np.ndarray, target_count: int, compactness: float, seed_grid: SeedGrid = compute_fitted_grid
) -> np.ndarray:
    """Segment OpenCV's uint8 CIELAB `pixels` (H, W, 3) into about `target_count` connected regions.

    Return int32 labels (H, W), numbered from 0 in raster order. Raise ValueError for more than LABEL_MASK seeds.
    """
    height, width = pixels.shape[:2]
    lab = np.array(cv2.split(pixels), np.float32)
    lab[0] *= 100 / 255
    step = np.sqrt(height * width / target_count)
    y, x = (grid.ravel() for grid in np.meshgrid(seed_grid(height, step), seed_grid(width, step), indexing="ij"))
    centres = np.column_stack([*lab[:, y, x], x, y]).astype(np.float32)
    if len(centres) > LABEL_MASK:
        raise ValueError(f"at most {LABEL_MASK} superpixels are supported; got {len(centres)}")
    for _ in range(ITERATION_COUNT - 1):
        _update_centres(lab, _assign_pixels(lab, centres, step, compactness, FITTING_STRIDE), centres)
    labels = _enforce_connectivity(_assign_pixels(lab, centres, step, compactness, 1), int(step**2 / 4))
    if labels.max() < target_count // 10:
        # Pixel noise splits every superpixel into fragments, which are then all merged. Fall back to the grid cells.
        return compute_superpixels(np.zeros_like(pixels), target_count, compactness, seed_grid)
    return labels


@compile_kernel
def _assign_pixels(lab: np.ndarray, centres: np.ndarray, step: float, compactness: float, stride: int) -> np.ndarray:
    """Label each pixel of every `stride`-th row with the nearest of `centres` (L, a, b, x, y) within `step` pixels.

    A key packs the distance into its high bits and the label into its low bits, so the search is a vectorised minimum.
    """
    _, height, width = lab.shape
    spatial_weight = np.float32((compactness / step) ** 2)
    keys = np.full((height, width), MAX_KEY, np.int32)
    for k in range(len(centres)):
        lightness, a, b, centre_x, centre_y = centres[k, 0], centres[k, 1], centres[k, 2], centres[k, 3], centres[k, 4]
        left, right = unsigned(max(0.0, centre_x - step)), unsigned(min(width, centre_x + step + 1))
        top, bottom = int(max(0.0, centre_y - step)), int(min(height, centre_y + step + 1))
        for row in range(top + -top % stride, bottom, stride):
            y = unsigned(row)
            dy = np.float32(y) - centre_y
            for x in range(left, right):
                dl, da, db = lab[0, y, x] - lightness, lab[1, y, x] - a, lab[2, y, x] - b
                dx = np.float32(np.int32(x)) - centre_x
                distance = dl * dl + da * da + db * db + spatial_weight * (dx * dx + dy * dy)
                keys[y, x] = min(keys[y, x], np.int32(np.int32(distance * np.float32(8)) << LABEL_BITS | k))
    flat_keys = keys.reshape(-1)
    for pixel in range(keys.size):
        flat_keys[pixel] &= LABEL_MASK
    return keys


@compile_kernel
def _update_centres(lab: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> None:
    sums = np.zeros((len(centres), 6), np.float32)
    for y in range(0, labels.shape[0], FITTING_STRIDE):
        for x in range(labels.shape[1]):
            k = unsigned(labels[y, x])
            for channel in range(3):
                sums[k, channel] += lab[channel, y, x]
            sums[k, 3] += np.float32(x)
            sums[k, 4] += np.float32(y)
            sums[k, 5] += np.float32(1)
    for centre in range(len(centres)):
        if sums[centre, 5] > 0:
            for feature in range(5):
                centres[centre, feature] = sums[centre, feature] / sums[centre, 5]


@compile_kernel
def _find_root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@compile_kernel
def _enforce_connectivity(labels: np.ndarray, max_fragment_area: int) -> np.ndarray:
    """Label the connected components, merging each of up to `max_fragment_area` pixels into an earlier neighbour.

    This is union-find over horizontal runs of one label. A component's root is its first run.
    """
    height, width = labels.shape
    runs, run_starts = np.empty((height, width), np.int32), np.empty(labels.size + 1, np.int32)
    run_count = 0
    for y in range(height):
        for x in range(width):
            run_starts[unsigned(run_count)] = y * width + x
            run_count += x == 0 or labels[y, x] != labels[y, unsigned(x - 1)]
            runs[y, x] = run_count - 1
    run_starts[run_count] = labels.size

    flat_labels, flat_runs, parents = labels.reshape(-1), runs.reshape(-1), np.empty(run_count, np.int32)
    for run in range(run_count):
        parents[run] = run
        start, end = run_starts[run], run_starts[run + 1]
        if start >= width:
            for run_above in range(flat_runs[start - width], flat_runs[end - 1 - width] + 1):
                if flat_labels[run_starts[run_above]] == flat_labels[start]:
                    root_above, root = _find_root(parents, run_above), _find_root(parents, run)
                    parents[max(root_above, root)] = min(root_above, root)

    areas = np.zeros(run_count, np.int32)
    for run in range(run_count):
        parents[run] = parents[parents[run]]
        areas[parents[run]] += run_starts[run + 1] - run_starts[run]

    run_labels, region_count = np.zeros(run_count, np.int32), 0
    for run in range(run_count):
        if parents[run] != run:
            run_labels[run] = run_labels[parents[run]]
        elif areas[run] > max_fragment_area:
            run_labels[run] = region_count
            region_count += 1
        elif run > 0:
            run_labels[run] = run_labels[flat_runs[run_starts[run] - width] if run_starts[run] >= width else run - 1]

    for pixel in range(flat_runs.size):
        flat_runs[pixel] = run_labels[unsigned(flat_runs[pixel])]
    return runs
