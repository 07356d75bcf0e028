"""The square grid on which photos are stored and passed to networks."""

import numpy as np
from PIL import Image

GRID_SIZE = 336


def resize_to_grid(image: np.ndarray, size: int) -> np.ndarray:
    """Resize an RGB or grey uint8 image, or a float32 map, to `size` x `size`, ignoring its aspect ratio."""
    # Width first, as in the ONNX graph. In one call Pillow chooses the order, which changes the rounding.
    resized_width = Image.fromarray(image).resize((size, len(image)), Image.Resampling.BILINEAR)
    return np.array(resized_width.resize((size, size), Image.Resampling.BILINEAR))
