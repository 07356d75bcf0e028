"""Detection of an artificial frame around a photo, as in the code of RBD's authors."""

import cv2
import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel

MAX_FRAME_WIDTH = 30
LINE_THRESHOLD = 0.6  # the fraction of edge pixels above which a row or column belongs to a frame
PAIR_THRESHOLD = 0.8  # the same for the sum of two adjacent rows or columns


def find_frame_interior(rgb: np.ndarray) -> tuple[slice, slice] | None:
    """Return the row and column slices inside the frame of uint8 `rgb` (H, W, 3), or None if it has no frame."""
    dx, dy = cv2.spatialGradient(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), borderType=cv2.BORDER_REPLICATE)
    threshold = 4 * (cv2.norm(dx, cv2.NORM_L2SQR) + cv2.norm(dy, cv2.NORM_L2SQR)) / dx.size
    by_row, by_column = _compute_edge_fractions(dx, dy, threshold)
    widths = [_measure_frame_width(fractions) for fractions in (by_row, by_row[::-1], by_column, by_column[::-1])]
    top, bottom, left, right = (width or max(widths) for width in widths)
    return (slice(top, -bottom), slice(left, -right)) if any(widths) else None


def _measure_frame_width(edge_fractions: np.ndarray) -> int:
    """Return the frame width on one side, or 0, from the `edge_fractions` of its lines, outermost first."""
    # Non-maximum suppression assigns a step edge to either of two lines, depending on the adjacent texture.
    fractions, pair_sums = edge_fractions[:MAX_FRAME_WIDTH], np.convolve(edge_fractions, (1, 1))[:MAX_FRAME_WIDTH]
    is_split_edge = (pair_sums > PAIR_THRESHOLD) & (fractions > PAIR_THRESHOLD - LINE_THRESHOLD)
    return int(np.flatnonzero((fractions > LINE_THRESHOLD) | is_split_edge).max(initial=-1)) + 1


@compile_kernel
def _compute_edge_fractions(dx: np.ndarray, dy: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of Sobel edge pixels, after non-maximum suppression, in each row and in each column."""
    height, width = dx.shape
    energy = np.zeros((height + 2, width + 2), np.int32)
    for y in range(height):
        for x in range(width):
            energy[y + 1, x + 1] = dx[y, x] * dx[y, x] + dy[y, x] * dy[y, x]
    by_row, by_column = np.empty(height), np.zeros(width)
    for y in range(height):
        edge_count = 0
        for x in range(width):
            centre, abs_dx, abs_dy = energy[y + 1, x + 1], abs(dx[y, x]), abs(dy[y, x])
            is_x_maximum = (abs_dx >= abs_dy) & (centre >= energy[y + 1, x]) & (centre > energy[y + 1, x + 2])
            is_y_maximum = (abs_dy >= abs_dx) & (centre >= energy[y, x + 1]) & (centre > energy[y + 2, x + 1])
            is_edge = (centre > threshold) & (is_x_maximum | is_y_maximum)
            edge_count += is_edge
            by_column[x] += is_edge * (1 / height)
        by_row[y] = edge_count / width
    return by_row, by_column
