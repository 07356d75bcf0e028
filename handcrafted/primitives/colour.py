"""Floating-point colour conversion for the mean colours of regions. Pixels use OpenCV's faster 8-bit conversion."""

import numpy as np

RGB_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
WHITE_POINT = RGB_TO_XYZ.sum(axis=1)


def decode_srgb(rgb: np.ndarray) -> np.ndarray:
    """Convert sRGB values in [0, 1] to linear RGB."""
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def decode_rec709(rgb: np.ndarray) -> np.ndarray:
    """Convert Rec. 709 values in [0, 1] to linear RGB."""
    power_segment = ((rgb + 0.099) / 1.099) ** (1 / 0.45)
    return np.where(power_segment < 0.018, rgb / 4.5138, power_segment)


def convert_to_lab(linear_rgb: np.ndarray) -> np.ndarray:
    """Convert linear RGB (n, 3) in [0, 1] to CIELAB (n, 3)."""
    xyz = linear_rgb @ RGB_TO_XYZ.T / WHITE_POINT
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def convert_to_luv(linear_rgb: np.ndarray) -> np.ndarray:
    """Convert linear RGB (n, 3) in [0, 1] to CIELUV (n, 3)."""
    lightness = convert_to_lab(linear_rgb)[:, :1]
    chromaticity = _compute_chromaticity(linear_rgb @ RGB_TO_XYZ.T) - _compute_chromaticity(WHITE_POINT)
    return np.hstack([lightness, 13 * lightness * chromaticity])


def _compute_chromaticity(xyz: np.ndarray) -> np.ndarray:
    return xyz[..., :2] * (4, 9) / (xyz @ (1, 15, 3) + 1e-12)[..., None]
