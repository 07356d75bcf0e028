"""The output options that the command, the Python interface, the deployment and the server share."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, get_args

from unsal.learner.quality import DEFAULT_QUALITY, Quality
from unsal.storage.errors import InputError

if TYPE_CHECKING:
    from unsal.storage.images.decoding import DecodedPhoto

Kind = Literal["map", "binary", "cutout", "overlay", "classes"]
Format = Literal["png", "webp", "jpeg"]
COLOUR_KINDS = ("cutout", "overlay")  # the kinds that contain the photo's pixels
BLUR = "blur"
_MARGIN_PATTERN = re.compile(r"(?P<pixels>\d{1,9})\s*(px)?|(?P<percent>\d{1,9}(\.\d+)?)\s*%")


@dataclass(frozen=True)
class OutputOptions:
    """What to render from a prediction. Raises InputError for an invalid value, and never reads a file."""

    kind: Kind | None = None  # `resolve` selects the default
    quality: Quality = DEFAULT_QUALITY
    threshold: float | None = None  # None keeps a soft map and soft alpha
    background: str | DecodedPhoto | None = None  # a colour, BLUR or an image
    crop: bool = False
    margin: int | str | None = None  # pixels, or a percentage of the foreground's longer side; implies `crop`
    format: Format = "png"

    def __post_init__(self) -> None:
        for name, choices in (("kind", Kind), ("quality", Quality), ("format", Format)):
            if (value := getattr(self, name)) not in get_args(choices) and (name, value) != ("kind", None):
                raise InputError(f"Unknown {name} {value!r}: choose from {', '.join(get_args(choices))}")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"threshold must be above 0 and below 1, such as 0.5, and not {self.threshold}")
        if isinstance(self.background, str) and self.background != BLUR and not parse_colour(self.background):
            raise InputError(f"background {self.background!r} is neither {BLUR} nor a colour such as white or #ff8000")
        if self.background is not None and self.kind not in (None, "cutout"):
            raise InputError(f"A background needs kind cutout, and not {self.kind}")
        self.compute_margin(0)

    def resolve(self, task: str) -> Self:
        """Return the options with a `kind`, for a model of `task`. Raises InputError if they do not suit that model."""
        kind = self.kind or self._get_default_kind(task)
        if kind == "classes" and task != "segmentation":
            raise InputError(f"Kind classes needs a model for segmentation, and this one is for {task}: use kind map")
        if kind == "classes" and (self.format != "png" or self.threshold is not None):
            raise InputError("Kind classes holds class indices, so it needs format png and takes no threshold")
        return replace(self, kind=kind, crop=self.crop or self.margin is not None)

    def _get_default_kind(self, task: str) -> Kind:
        if self.background is not None:
            return "cutout"
        if self.threshold is not None:
            return "binary"
        return "classes" if task == "segmentation" else "map"

    @property
    def needs_colours(self) -> bool:
        """The `with_colours` argument of `decode_photo`, for resolved options."""
        return self.kind in COLOUR_KINDS

    @property
    def memory_key(self) -> str:
        """The key of `BYTES_PER_PIXEL`, for resolved options."""
        return "webp" if self.format == "webp" else str(self.kind)

    def compute_margin(self, side: int) -> int:
        """Return the margin in pixels around a foreground whose longer side has `side` pixels."""
        if not (match := _MARGIN_PATTERN.fullmatch(str(self.margin or 0).strip())):
            raise InputError(f"margin must be pixels or a percentage, such as 20 or 5%, and not {self.margin!r}")
        return int(match["pixels"]) if match["pixels"] else round(side * float(match["percent"]) / 100)


def parse_colour(text: str) -> tuple[int, ...] | None:
    """Return the sRGB values of an opaque CSS colour, or None. `#` is optional, and `255,128,0` is accepted too."""
    from PIL import ImageColor

    text = text.strip()
    for candidate in (text, f"#{text}", f"rgb({text})"):
        try:
            colour = ImageColor.getrgb(candidate)
        except ValueError:
            continue
        return colour[:3] if max(colour) <= 255 and colour[3:] in ((), (255,)) else None
    return None


def read_background(value: str | None) -> str | DecodedPhoto | None:
    """Return `value` if it is BLUR or a colour, and otherwise the image at that path. Raises InputError."""
    from unsal.storage.images.decoding import decode_photo
    from unsal.storage.images.memory import guard_memory
    from unsal.storage.locations import is_file, parse_location

    if value is None or parse_colour(value):
        return value
    if value.strip().lower() == BLUR:
        return BLUR
    if not is_file(path := parse_location(value)):
        raise InputError(f"background {value!r} is not {BLUR}, an opaque colour such as white or #ff8000, or a file")
    with guard_memory(path, "pixels"):
        return decode_photo(path)
