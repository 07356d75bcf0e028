"""What the reader of each format returns, and the translation of its parsing errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path

import numpy as np

from unsal.storage.errors import InputError

type Shape = tuple[int, int]  # height, width

UNANNOTATED = "no annotation (--accept-empty imports them as having no object)"
NO_SEGMENTATION = "only boxes or other annotations that are not masks"


@dataclass(frozen=True)
class ImportedMask:
    location: str  # the file and its entry, for messages
    photo_reference: str  # the photo's name, stem, path or URL, as the source spells it
    decode: Callable[[Shape], np.ndarray]  # takes the photo's shape, and returns bool of that shape
    shapes: frozenset[Shape] = frozenset()  # those that the source declares
    skip_reason: str | None = None
    checksum: str | None = None  # of the model's mask, if an export recorded it
    has_polygons: bool = False
    is_model_output: bool = False  # an image file that is as a model's prediction wrote it
    soft_png: Path | None = None  # a file to store byte for byte, since it may have a soft outline


def is_background_class(name: object) -> bool:
    return str(name).strip("_ ").casefold() == "background"


@contextmanager
def translate_format_errors(location: object) -> Iterator[None]:
    """Convert the errors that a malformed document causes in the block to an InputError that names `location`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"cannot import {location}: it has no {error}") from None
    except JSONDecodeError as error:
        raise InputError(f"cannot import {location}: it is not valid JSON ({error})") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot import {location}: {error}") from None
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"cannot import {location}: a value has the wrong type ({error})") from None
