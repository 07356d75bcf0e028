"""The colour map of every picture of a variance: inferno."""

import cv2
import numpy as np

from unsal.storage.images.png import convert_to_uint8

# RGB uint8 (256, 3)
COLOUR_MAP = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO).reshape(256, 3)[:, ::-1]


def apply_colour_map(values: np.ndarray, maximum: float) -> np.ndarray:
    """Return non-negative `values` as RGB uint8 with a new last axis. Those above `maximum` get the last colour."""
    return COLOUR_MAP.take(convert_to_uint8(np.minimum(values / maximum, 1)), axis=0)
