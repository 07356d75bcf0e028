"""Pixel statistics that distinguish masks from photos, for files whose names are inconclusive."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from unsal.storage.datasets.conventions import MASK_WORDS, has_lossless_suffix
from unsal.storage.datasets.names import split_words
from unsal.storage.images.colours import composite_on_background
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage, is_grey, open_image, read_image_size

_SAMPLES_PER_SIDE = 128
_MAX_CLASS_COUNT = 8
_LOSSY_TOLERANCE = 24  # of 255: the error that lossy compression leaves near an edge
_MAX_GREY_CHROMA = 48
_ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True)
class Appearance:
    """Statistics of one image. The defaults describe an empty mask."""

    uniform_fraction: float = 1  # of the non-background pixels, those in constant regions of the most frequent values
    black_fraction: float = 1
    has_colour: bool = False
    has_transparency: bool = False
    has_palette: bool = False

    @property
    def is_uniform(self) -> bool:
        """Whether the image consists of a few constant regions, as a mask in any colours does."""
        return self.uniform_fraction > 1 / 3

    @property
    def is_uniform_mask(self) -> bool:
        """Whether the image is uniform, and grey or on black. This excludes most drawings."""
        return self.is_uniform and (not self.has_colour or self.black_fraction > 0.1)

    @property
    def is_photo(self) -> bool:
        """Whether the image is neither uniform nor a grey mask with wide gradients, such as a matte or fixation map."""
        return not self.is_uniform and (self.has_colour or (self.uniform_fraction < 0.2 and self.black_fraction < 0.5))


def measure_appearance(path: Path) -> Appearance:
    """Measure a grid of pixels. An unreadable file counts as an empty mask, so a corrupt mask is never a photo."""
    try:
        with open_image(path) as image:
            is_lossy, is_high_depth = image.format in ("JPEG", "MPO", "WEBP"), image.mode.startswith(("I", "F"))
            image.draft("RGB", (4 * _SAMPLES_PER_SIDE,) * 2)
            has_transparency = image.has_transparency_data and np.ptp(np.asarray(image.convert("RGBA"))[..., 3]) > 0
            pixels = np.atleast_3d(np.asarray(image if is_high_depth else composite_on_background(image, "black")))
    except UnreadableImage:
        return Appearance()
    height, width = pixels.shape[:2]
    rows, columns = (np.arange(0, side, max(1, side // _SAMPLES_PER_SIDE)) for side in (height, width))
    below, right = np.minimum(rows + 1, height - 1), np.minimum(columns + 1, width - 1)
    samples = np.stack([pixels[np.ix_(*index)] for index in ((rows, columns), (below, columns), (rows, right))])
    if is_lossy:
        samples[samples < _LOSSY_TOLERANCE] = 0
        samples[samples > 255 - _LOSSY_TOLERANCE] = 255
    values, *neighbours = samples @ 256 ** np.arange(samples.shape[-1])  # one number for each colour
    uniform_fraction = _measure_uniform_fraction(values, (values == neighbours).all(axis=0))
    has_colour = bool(np.ptp(samples, axis=-1).max() > _MAX_GREY_CHROMA)
    black_fraction = float(np.mean(values == 0))
    return Appearance(uniform_fraction, black_fraction, has_colour, bool(has_transparency), image.mode == "P")


def is_stored_as_grey(path: Path, same_size_as: Path | None = None) -> bool:
    """Return whether `path` is greyscale according to its header, and has the size of the image `same_size_as`."""
    try:
        return is_grey(path) and (not same_size_as or read_image_size(path) == read_image_size(same_size_as))
    except UnreadableImage:
        return True  # the mask of a corrupt photo must not be trained on, nor a corrupt mask change the photos


def is_mask_of_photo(path: Path, photo_path: Path | None, *, has_hint: bool) -> bool:
    """Return whether `path` resembles a mask of `photo_path`. `has_hint` (the name suggests one) relaxes the test."""
    if not photo_path:
        return False
    appearance = measure_appearance(path)
    if appearance.is_photo or not (has_hint or appearance.is_uniform_mask):
        return False
    photo_appearance = measure_appearance(photo_path) if has_lossless_suffix(photo_path.name) else None
    if photo_appearance and photo_appearance.is_uniform and not photo_appearance.has_colour:  # both are masks
        return False
    if not appearance.has_colour and split_words(path.name) & MASK_WORDS:
        return True
    try:
        return _have_same_aspect_ratio(path, photo_path) and not _have_same_content(path, photo_path)
    except UnreadableImage:
        return has_hint


def is_plausible_mask(path: Path, photo_path: Path | None) -> bool:
    """Return whether `path` passes the weakest test, for a file in a directory that is named for masks."""
    appearance = measure_appearance(path)
    if appearance.has_colour:
        has_class_colours = appearance.has_palette or (appearance.is_uniform_mask and not appearance.has_transparency)
        return appearance.is_uniform and has_class_colours
    if not (appearance.is_photo and photo_path):
        return not appearance.is_photo
    # Any grey image with the aspect ratio of a colour photo passes, such as a fixation map.
    return _have_same_aspect_ratio(path, photo_path) and measure_appearance(photo_path).has_colour


def _have_same_aspect_ratio(first: Path, second: Path) -> bool:
    try:
        (height, width), (other_height, other_width) = read_image_size(first), read_image_size(second)
    except UnreadableImage:
        return True  # the counterpart of a corrupt file must not become a photo
    return abs(height * other_width / (width * other_height) - 1) < _ASPECT_RATIO_TOLERANCE


def _have_same_content(first: Path, second: Path) -> bool:
    """Return whether one file is a copy of the other in another format. Raises UnreadableImage."""
    thumbnails = [Image.fromarray(read_photo(path, min_size=64)).resize((8, 8)) for path in (first, second)]
    return bool(np.ptp(np.array(thumbnails), axis=0).max() < _LOSSY_TOLERANCE)


def _measure_uniform_fraction(values: np.ndarray, equals_neighbours: np.ndarray) -> float:
    """Return `uniform_fraction`. The most frequent value is excluded: a product photo has a constant background too."""
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= _MAX_CLASS_COUNT:
        return 1
    background, *classes = distinct_values[np.argsort(-counts)[:_MAX_CLASS_COUNT]]
    return float(np.mean((equals_neighbours & np.isin(values, classes))[values != background]))
