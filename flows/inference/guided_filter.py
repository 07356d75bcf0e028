"""The colour guided filter (He, Sun and Tang, 2010) on float32 arrays, as coefficients that can be upsampled."""

import cv2
import numpy as np

_CHANNEL_SUM = np.ones((1, 3), np.float32)


class GuidedFilter:
    """Fits locally linear functions of the colours of `guide` (H, W, 3), whose covariances are inverted only once."""

    def __init__(self, guide: np.ndarray, radius: int, epsilon: float) -> None:
        self.window = (2 * radius + 1,) * 2
        self.guide, self.mean = guide, self.compute_mean(guide)
        ridge = epsilon * np.eye(3, dtype=np.float32)
        rows = [self._compute_covariance(channel) + ridge[index] for index, channel in enumerate(cv2.split(guide))]
        adjugate = [np.cross(rows[index - 2], rows[index - 1]) for index in range(3)]
        determinant = cv2.merge([compute_dot_product(rows[0], adjugate[0])] * 3)
        self.inverse_rows = [row / determinant for row in adjugate]

    def fit(self, target: np.ndarray) -> np.ndarray:
        """Return the coefficients (H, W, 4) with which `apply_linear_model` approximates `target` (H, W)."""
        covariance = self._compute_covariance(target)
        slope = cv2.merge([compute_dot_product(row, covariance) for row in self.inverse_rows])
        intercept = self.compute_mean(target) - compute_dot_product(slope, self.mean)
        return self.compute_mean(cv2.merge([slope, intercept]))

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values` in the window around each pixel."""
        return cv2.blur(values, self.window)

    def _compute_covariance(self, values: np.ndarray) -> np.ndarray:
        mean_product = self.compute_mean(self.guide * cv2.merge([values] * 3))
        return mean_product - self.mean * cv2.merge([self.compute_mean(values)] * 3)


def apply_linear_model(coefficients: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the values (H, W) for `image` (H, W, 3), from three slopes and an intercept for each pixel."""
    return compute_dot_product(cv2.cvtColor(coefficients, cv2.COLOR_RGBA2RGB), image) + coefficients[..., 3]


def compute_dot_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products (H, W) of the colours of two images (H, W, 3)."""
    return cv2.transform(first * second, _CHANNEL_SUM)
