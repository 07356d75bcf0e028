"""The output kinds: 8-bit images rendered from a photo and its prediction, and their encoding."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from unsal.flows.inference.backgrounds import replace_background
from unsal.flows.inference.loading import InferenceModel
from unsal.flows.inference.matting import estimate_matte
from unsal.flows.inference.options import OutputOptions
from unsal.learner.model import Prediction
from unsal.storage.images.decoding import DecodedPhoto
from unsal.storage.images.encoding import encode_image
from unsal.storage.images.png import convert_to_uint8

OVERLAY_COLOUR = (255, 0, 96)

type Box = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True)
class EncodedOutput:
    data: bytes
    confidence: float
    tags: dict[str, str]  # as stored in `data`


def encode_output(
    model: InferenceModel, photo: DecodedPhoto, options: OutputOptions, tags: Mapping[str, str] | None = None
) -> EncodedOutput:
    """Predict and render `photo` with resolved `options`, and encode the image with `tags` added to its own.

    Raises InputError if the image is too large for `options.format`.
    """
    prediction = model.predict(photo.pixels, options.quality)
    area = np.count_nonzero(prediction.map > (options.threshold or 0.5)) / prediction.map.size
    tags = {
        **(tags or {}),
        "Kind": str(options.kind),
        "Confidence": f"{prediction.confidence:.4f}",
        "Area": f"{area:.4f}",
    }
    pixels = render_prediction(photo, prediction, options)
    data = encode_image(pixels, options.format, tags, use_palette=options.kind == "classes", metadata=photo.metadata)
    return EncodedOutput(data, prediction.confidence, tags)


def render_prediction(
    photo: DecodedPhoto, prediction: Prediction, options: OutputOptions, *, grow_mask: bool = True
) -> np.ndarray:
    """Return the uint8 image for resolved `options`, of the photo's size unless it is cropped.

    "map", "binary" and "classes" are (H, W). "cutout" is RGBA, or RGB with a background. "overlay" is RGB, or RGBA if
    the photo has alpha. Without a background, the result is never more opaque than the photo. `grow_mask` is as for
    `estimate_matte`.
    """
    if options.kind == "classes":
        assert prediction.classes is not None
        return prediction.classes[find_crop_box(prediction.classes > 0, options)]
    levels = convert_to_uint8(apply_threshold(prediction.map, options))
    if options.kind == "cutout":
        return _render_cutout(photo, levels, options, grow_mask)
    box = find_crop_box(levels > 127, options)
    if options.kind == "overlay":
        weight = levels[box][..., None].astype(np.uint16) // 2
        tinted = photo.colours[box] * (255 - weight) + np.array(OVERLAY_COLOUR, np.uint16) * weight
        overlay = (tinted // 255).astype(np.uint8)
        return overlay if photo.alpha is None else _add_alpha(overlay, photo.alpha[box])
    return (levels[box] > 127) * np.uint8(255) if options.kind == "binary" else levels[box]


def apply_threshold(saliency_map: np.ndarray, options: OutputOptions) -> np.ndarray:
    """Return the float32 map as 0 and 1 if `options` has a threshold, and otherwise unchanged."""
    return saliency_map if options.threshold is None else (saliency_map > options.threshold).astype(np.float32)


def find_crop_box(foreground: np.ndarray, options: OutputOptions) -> Box:
    """Return the bounding box of bool `foreground` plus the margin, or the whole image if uncropped or empty."""
    if not (options.crop and foreground.any()):
        return slice(None), slice(None)
    left, top, width, height = cv2.boundingRect(foreground.view(np.uint8))
    margin = options.compute_margin(max(width, height))
    return slice(max(top - margin, 0), top + height + margin), slice(max(left - margin, 0), left + width + margin)


def _render_cutout(photo: DecodedPhoto, levels: np.ndarray, options: OutputOptions, grow_mask: bool) -> np.ndarray:
    if options.quality == "fast" or options.threshold is not None:
        colours, alpha = photo.colours, levels
    else:  # the colours under transparent pixels must not reach the estimate
        visible = photo.colours if photo.alpha is None else np.where(photo.alpha[..., None], photo.colours, 255)
        colours, alpha = estimate_matte(visible, levels, grow_mask=grow_mask)
    if photo.alpha is not None:
        alpha = np.minimum(alpha, photo.alpha)
    box = find_crop_box(alpha > 0, options)
    if options.background is None:
        return _add_alpha(colours[box], alpha[box])
    return replace_background(photo, colours, alpha, box, options.background)


def _add_alpha(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    rgba = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    rgba[..., 3] = alpha
    # Transparent pixels are zeroed. Otherwise the background could be recovered from a shared cut-out.
    return cv2.copyTo(rgba, alpha)
