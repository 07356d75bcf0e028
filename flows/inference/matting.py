"""Soft alpha, and foreground colours without the old background, from a photo and its mask.

The compositing equation `pixel = alpha * foreground + (1 - alpha) * background` is solved in a band along the outline.
A downscaled copy gives smooth estimates of both layers, and alpha as a locally linear function of the colour. That
function is then evaluated at the photo's size, where it resolves single hairs.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from unsal.flows.inference.guided_filter import GuidedFilter, apply_linear_model, compute_dot_product

# Lengths are in units of 1 / UNITS_PER_OBJECT of the longer side of the mask's bounding box. The downscaled
# copy has at most one pixel for each unit.
UNITS_PER_OBJECT = 360
CONTEXT = 70  # the margin of the region that is processed
GROWTH_LIMIT = 60
BACKGROUND_DISTANCE = 25  # beyond which colours count as the background's, while the mask grows
INNER_BAND, OUTER_BAND = 4, 10
FILTER_RADIUS = 3

GROWTH_ITERATIONS = 2
GROWTH_POSTERIOR = 0.85  # the probability of foreground, given only its colour, above which a pixel joins the mask
FILTER_ITERATIONS = 3
FILTER_EPSILON = 1e-4
NOISE_VARIANCE = 1e-3  # of a colour in [0, 1], summed over its channels
RESIDUAL_PENALTY = 10.0
MIN_GAIN, MAX_GAIN = 1.04, 3.0  # of alpha about 0.5, at full and at no confidence
COARSE_WEIGHT = 0.02  # of a pyramid level, against the next finer one
TILE_SIZE = 128


@dataclass(frozen=True)
class _CoarseMatte:
    """Arrays of the downscaled region. Colours are float32 in [0, 1]."""

    min_alpha: np.ndarray  # uint8; the two bounds differ only in the band
    max_alpha: np.ndarray
    coefficients: np.ndarray  # of `apply_linear_model`, from colour to alpha
    foreground: np.ndarray
    background: np.ndarray


def estimate_matte(pixels: np.ndarray, levels: np.ndarray, *, grow_mask: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the foreground colours and alpha of RGB `pixels` (H, W, 3), given its map `levels` (H, W); all uint8.

    With `grow_mask`, parts that the map lacks are recovered by their colour. A map without an outline is returned as
    the alpha.
    """
    left, top, width, height = cv2.boundingRect((levels > 127).view(np.uint8))
    unit = max(width, height, UNITS_PER_OBJECT / 2) / UNITS_PER_OBJECT
    margin, scale = round(CONTEXT * unit), min(1, 1 / unit)
    region = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
    size = [max(1, round(side * scale)) for side in levels[region].shape[::-1]]
    small_pixels, small_levels = (cv2.resize(x[region], size, interpolation=cv2.INTER_AREA) for x in (pixels, levels))
    mask = small_levels > 127
    if grow_mask and mask.any():
        mask = _grow_mask(small_pixels, mask, unit * scale)
    if mask.all() or not mask.any():
        return pixels, levels
    colours, alpha = pixels.copy(), np.zeros_like(levels)
    _upsample_matte(_solve_matte(small_pixels, mask, unit * scale), colours[region], alpha[region])
    return colours, alpha


def _solve_matte(pixels: np.ndarray, mask: np.ndarray, unit: float) -> _CoarseMatte:
    inner_distance, outer_distance = _compute_distance(~mask) / unit, _compute_distance(mask) / unit
    min_alpha = (inner_distance > INNER_BAND).astype(np.float32)
    max_alpha = (outer_distance <= OUTER_BAND).astype(np.float32)
    image = pixels / np.float32(255)
    foreground = _extrapolate_colours(image, np.minimum(inner_distance / INNER_BAND, 1) ** 8)
    background = _extrapolate_colours(image, np.minimum(outer_distance / OUTER_BAND, 1) ** 8)

    # A colour's projection on the line between the two layers is its alpha, as far as the colour lies on that line.
    difference = foreground - background
    contrast = compute_dot_product(difference, difference) + np.float32(1e-5)
    slope = difference / contrast[..., None]
    projection_model = np.dstack([slope, -compute_dot_product(slope, background)])
    projection = apply_linear_model(projection_model, image).clip(0, 1)
    residual = image - background - projection[..., None] * difference
    confidence = np.exp(-RESIDUAL_PENALTY * (compute_dot_product(residual, residual) + NOISE_VARIANCE) / contrast)

    # The guided filter propagates the confident values, and those outside the band, to similar colours.
    guided_filter = GuidedFilter(image, max(1, round(FILTER_RADIUS * unit)), FILTER_EPSILON)
    alpha = mask.astype(np.float32)
    for _ in range(FILTER_ITERATIONS):
        coefficients = guided_filter.fit((alpha + confidence * (projection - alpha)).clip(min_alpha, max_alpha))
        alpha = apply_linear_model(coefficients, image)

    # Where the colours are ambiguous, a firm edge looks better than a haze.
    gain = MAX_GAIN - (MAX_GAIN - MIN_GAIN) * np.sqrt(guided_filter.compute_mean(confidence).clip(min=0))
    coefficients[..., 3] -= 0.5
    coefficients *= gain[..., None]
    coefficients[..., 3] += 0.5
    min_level, max_level = (cv2.convertScaleAbs(bound, alpha=255) for bound in (min_alpha, max_alpha))
    return _CoarseMatte(min_level, max_level, coefficients, foreground, background)


def _grow_mask(pixels: np.ndarray, mask: np.ndarray, unit: float) -> np.ndarray:
    """Add the adjoining areas whose colours are common in the foreground and rare in the background, such as limbs."""
    is_near = _compute_distance(mask) < GROWTH_LIMIT * unit
    bins = np.asarray(np.ravel_multi_index(cv2.split(pixels >> 3), (32, 32, 32)))
    for _ in range(GROWTH_ITERATIONS):
        is_background = _compute_distance(mask) > BACKGROUND_DISTANCE * unit
        if not is_background.any():
            break
        foreground, background = _estimate_density(bins[mask]), _estimate_density(bins[is_background])
        posterior = cv2.blur((foreground / (foreground + background))[bins], (3, 3))
        candidates = mask | (is_near & (posterior > GROWTH_POSTERIOR))
        labels = cv2.connectedComponents(candidates.view(np.uint8), connectivity=4)[1]
        mask = np.isin(labels, labels[mask], kind="table")
    return mask


def _estimate_density(bins: np.ndarray) -> np.ndarray:
    """Return the smoothed, normalised and positive histogram of colour indices `bins`."""
    histogram: np.ndarray = np.bincount(bins, minlength=32**3).reshape(32, 32, 32).astype(np.float32) / bins.size
    for _ in range(3):
        rows = cv2.GaussianBlur(histogram.reshape(-1, 32), (5, 1), 0.7, borderType=cv2.BORDER_REFLECT)
        histogram = rows.reshape(32, 32, 32).transpose(2, 0, 1)
    return histogram.ravel() + np.float32(1e-6)


def _compute_distance(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest true pixel of `mask`."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def _extrapolate_colours(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fill the pixels of low `weight` with the nearest colours of high weight, by push-pull on a Gaussian pyramid."""
    pyramid = [cv2.merge([*(channel * weight for channel in cv2.split(image)), weight])]
    while pyramid[-1].size > 4:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    filled: np.ndarray = np.full((1, 1, 4), 1e-12, np.float32)
    for level in reversed(pyramid):
        filled = cv2.scaleAdd(cv2.resize(filled, level.shape[1::-1]), COARSE_WEIGHT, level)
        filled = cv2.divide(filled, cv2.merge([filled[..., 3]] * 4))
    return cv2.cvtColor(filled, cv2.COLOR_RGBA2RGB)


def _upsample_matte(matte: _CoarseMatte, colours: np.ndarray, alpha: np.ndarray) -> None:
    """Write `alpha`, and replace the photo's `colours` by the foreground's. Only tiles in the band are computed."""
    height, width = alpha.shape
    alpha[:] = cv2.resize(matte.min_alpha, (width, height))
    max_alpha = cv2.resize(matte.max_alpha, (width, height))
    y_scale, x_scale = np.divide(matte.min_alpha.shape, alpha.shape)
    for top, left in product(range(0, height, TILE_SIZE), range(0, width, TILE_SIZE)):
        tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        if np.array_equal(alpha[tile], max_alpha[tile]):
            continue
        transform = np.array([[x_scale, 0, (left + 0.5) * x_scale - 0.5], [0, y_scale, (top + 0.5) * y_scale - 0.5]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, alpha[tile].shape[::-1]
        coefficients, foreground, background = (
            cv2.warpAffine(array, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for array in (matte.coefficients, matte.foreground, matte.background)
        )
        image = colours[tile] / np.float32(255)
        levels = apply_linear_model(coefficients, image) * 255 + 0.5
        alpha[tile] = levels.clip(alpha[tile], max_alpha[tile])
        colours[tile] = _unmix_colours(image, alpha[tile] / np.float32(255), foreground, background)


def _unmix_colours(image: np.ndarray, alpha: np.ndarray, foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the uint8 foreground after the smallest change to both layers that satisfies the compositing equation."""
    residual = image - background - cv2.merge([alpha] * 3) * (foreground - background)
    gain = alpha / (alpha**2 + (1 - alpha) ** 2)
    return cv2.convertScaleAbs(np.maximum(foreground + cv2.merge([gain] * 3) * residual, 0), alpha=255)
