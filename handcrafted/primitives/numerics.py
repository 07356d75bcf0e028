"""The numba settings for inner loops, and the normalisation that every labeller uses."""

import numba
import numpy as np

# These flags let sums vectorise. The full `fastmath` would also assume that no value is infinite.
compile_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})

# Hot loops index with this type: numba's check for negative indices prevents vectorisation.
unsigned = np.uintp


def normalise_min_max(values: np.ndarray) -> np.ndarray:
    """Rescale `values` to [0, 1]. Return zeros if they differ only by rounding error."""
    minimum, maximum = values.min(), values.max()
    if maximum - minimum <= 1e-6 * abs(maximum) + 1e-12:
        return np.zeros_like(values)
    return (values - minimum) / (maximum - minimum)
