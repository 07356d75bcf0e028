"""The rules that turn a true mask's pixel values into foreground."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from unsal.storage.masks.pixels import VOC_VOID, WHITE, Colour, MaskPixels, measure_distance, scale_levels

GREY_THRESHOLD = 128


@dataclass(frozen=True)
class DefaultEncoding:
    """Grey above 128, 1 in a file of 0 and 1, or any class colour on black.

    Stored runs and scores identify a mask by its file digest alone if it decodes as it does here: never change this.
    """

    def decode(self, pixels: MaskPixels) -> np.ndarray:
        if pixels.is_colour:
            return ColourEncoding().decode(pixels)
        levels = np.asarray(Image.fromarray(pixels.values).convert("L")) if pixels.values.ndim == 3 else pixels.values
        if levels.max() > WHITE:
            levels = np.rint(levels / 257)
        return levels > (0 if levels.max() == 1 else GREY_THRESHOLD)


@dataclass(frozen=True)
class GreyEncoding:
    """Foreground is above `threshold`, on the scale of `scale_levels`."""

    threshold: int
    full_scale: int = WHITE
    white_is_void: bool = False

    def decode(self, pixels: MaskPixels) -> np.ndarray:
        levels = scale_levels(pixels.get_levels(), self.full_scale)
        foreground = levels > self.threshold
        return foreground & (levels != WHITE) if self.white_is_void else foreground


@dataclass(frozen=True)
class ColourEncoding:
    """Foreground differs from `background` by at least `threshold` in some channel, and is not void."""

    background: Colour = (0, 0, 0)
    threshold: int = 64  # the darkest of VOC's class colours
    void_colours: tuple[Colour, ...] = (VOC_VOID,)

    def decode(self, pixels: MaskPixels) -> np.ndarray:
        colours = pixels.get_colours()
        foreground = measure_distance(colours, self.background) >= self.threshold
        for void_colour in self.void_colours:
            foreground &= measure_distance(colours, void_colour) > 0
        return foreground


type Encoding = DefaultEncoding | GreyEncoding | ColourEncoding
