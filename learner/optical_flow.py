"""Optical flow between two frames of a video, with a per-pixel measure of how well it explains them."""

from dataclasses import dataclass

import cv2
import numpy as np

FLOW_PIXEL_COUNT = 480 * 270  # larger frames are reduced to this for the flow
MIN_FLOW_SIDE = 32  # DIS needs several patches in each direction
CANDIDATE_DISTANCES = (16, 8, 4)  # in pixels of the thumbnail
CANDIDATE_MARGIN = 2  # of the photometric error, by which a candidate must win
COLOUR_SIGMA = 6.0  # of the photometric error, in 8-bit levels
MIN_MATCHED_FRACTION = 0.5  # of the pixels; below it, two frames are from different scenes


@dataclass(frozen=True)
class Flow:
    """The motion from a target frame to a source frame, at the size of their thumbnails."""

    offsets: np.ndarray  # float32 (y, x, 2), as x and y
    match: np.ndarray  # float32 (y, x) in [0, 1]; 0 where the source does not show the pixel, as after a scene cut

    def warp_image(self, source: np.ndarray) -> np.ndarray:
        """Return `source`, an image of the source frame at any resolution, aligned with the target frame."""
        scale = np.divide(source.shape[1::-1], self.match.shape[::-1])
        return _sample_image(source, cv2.resize(cv2.transform(self.offsets, np.diag(scale)), source.shape[1::-1]))


def create_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return the input of `compute_flow` for an RGB uint8 frame (H, W, 3)."""
    scale = min(1, (FLOW_PIXEL_COUNT / pixels[..., 0].size) ** 0.5)
    size = [max(MIN_FLOW_SIDE, round(side * scale)) for side in pixels.shape[1::-1]]
    return cv2.blur(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), (3, 3))  # removes sensor noise


def compute_flow(target: np.ndarray, source: np.ndarray) -> Flow:
    """Return the flow between two thumbnails, by dense inverse search (Kroeger et al., 2016)."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    grey_target, grey_source = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (target, source))
    offsets = estimator.calc(grey_target, grey_source, None)  # type: ignore[call-overload]
    error = _compute_error(target, source, offsets)
    # DIS blurs the flow across an object's outline, so each pixel also tries the flow of pixels around it.
    for distance in CANDIDATE_DISTANCES:
        padded = cv2.copyMakeBorder(offsets, distance, distance, distance, distance, cv2.BORDER_REPLICATE)
        for top, left in distance * np.array([(0, 1), (2, 1), (1, 0), (1, 2)]):
            candidate = padded[top : top + error.shape[0], left : left + error.shape[1]]
            candidate_error = _compute_error(target, source, candidate)
            is_better = (cv2.subtract(error, candidate_error) > CANDIDATE_MARGIN).view(np.uint8)
            cv2.copyTo(candidate, is_better, offsets)
            cv2.copyTo(candidate_error, is_better, error)
    match = np.exp(-np.minimum(np.square(error / np.float32(COLOUR_SIGMA)) / 2, 20))  # the limit avoids denormals
    return Flow(offsets, match * (np.mean(match > 0.5) >= MIN_MATCHED_FRACTION))


def _compute_error(target: np.ndarray, source: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the uint8 mean absolute difference over the channels and 3 x 3 pixels."""
    difference = cv2.absdiff(_sample_image(source, offsets), target)
    return cv2.blur(cv2.transform(difference, np.full((1, 3), 1 / 3)), (3, 3))


def _sample_image(image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return cv2.remap(image, offsets, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)
