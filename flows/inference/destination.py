"""The meaning of `out`: a directory, or one image file whose suffix selects the format."""

from pathlib import Path
from typing import cast

from unsal.flows.inference.options import Format
from unsal.storage.errors import InputError
from unsal.storage.images.encoding import get_format
from unsal.storage.images.files import IMAGE_SUFFIXES


def is_output_file(output_path: Path) -> bool:
    """Return whether `output_path` has an image suffix and is not an existing directory."""
    return output_path.suffix.lower() in IMAGE_SUFFIXES and not output_path.is_dir()


def select_format(output_path: Path, requested: Format | None) -> Format:
    """Return the format to write. Raises InputError if a file's suffix is unsupported or differs from `requested`."""
    if not is_output_file(output_path):
        return requested or "png"
    if not (image_format := get_format(output_path)):
        raise InputError(f"Cannot write {output_path}: use the suffix .png, .webp or .jpg")
    if requested not in (None, image_format):
        raise InputError(f"The suffix of {output_path} means format {image_format}, and not {requested}")
    return cast(Format, image_format)
