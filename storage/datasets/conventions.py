"""Naming conventions of data sets: the words and affixes that mark photos, true masks and a method's maps."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unsal.storage.datasets.names import get_suffix, split_words, strip_image_suffix
from unsal.storage.images.files import IMAGE_SUFFIXES

PHOTO_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "jpegimages", "stimuli"}
MASK_WORDS = {"mask", "masks", "gt", "gts", "groundtruth", "truth", "annotation", "annotations"}
# These often denote something other than a mask, so they count only together with the pixels.
WEAK_MASK_WORDS = {"label", "seg", "segmentation", "matte", "target"}
WEAK_MASK_WORDS |= {f"{word}s" for word in WEAK_MASK_WORDS} | {"alpha"}
_MASK_DIRECTORY_WORDS = MASK_WORDS | {"segmentationclass", "segmentationclassaug", "segmentationobject"}
_SEPARATOR = "[-_. ]"


def _compile_affix_pattern(words: set[str]) -> re.Pattern[str]:
    word = f"(?:{'|'.join(sorted(words))})"
    return re.compile(rf"(.+?){_SEPARATOR}{word}|{word}(?:{_SEPARATOR}(.+))?", re.IGNORECASE)


def _strip_affix(pattern: re.Pattern[str], stem: str) -> str:
    directory, slash, basename = stem.rpartition("/")
    match = pattern.fullmatch(basename)
    return directory + slash + (match[1] or match[2] or "") if match else stem


# `a_gt` and `mask_a` become `a`, and so do `a_image` and `img_a`.
strip_mask_affix = partial(_strip_affix, _compile_affix_pattern(MASK_WORDS | WEAK_MASK_WORDS | {"ground_truth"}))
strip_photo_affix = partial(_strip_affix, _compile_affix_pattern(PHOTO_WORDS))


def has_mask_affix(name: str) -> bool:
    return strip_mask_affix(stem := strip_image_suffix(name)) != stem


def has_mask_hint(name: str) -> bool:
    """Return whether `name` has a mask affix, or a directory with one of `WEAK_MASK_WORDS`."""
    return has_mask_affix(name) or any(split_words(part) & WEAK_MASK_WORDS for part in name.split("/")[:-1])


def has_lossless_suffix(name: str) -> bool:
    """Return whether `name` has the suffix of a format in which masks are usually stored."""
    return get_suffix(name) in (".png", ".bmp", ".gif", ".tif", ".tiff")


def has_photo_directory(name: str) -> bool:
    """Return whether a directory in `name` has one of `PHOTO_WORDS`."""
    return any(split_words(part) & PHOTO_WORDS for part in name.split("/")[:-1])


def is_mask_directory(directory: str) -> bool:
    """Return whether the last component of `directory` has a word that denotes masks, as `GT/` does."""
    return bool(split_words(directory) & _MASK_DIRECTORY_WORDS)


def is_voc_instance_mask(mask_path: Path) -> bool:
    """Return whether the mask is in VOC's `SegmentationObject`, whose values number objects and not classes."""
    return any("segmentationobject" in split_words(part) for part in mask_path.parent.parts)


def extract_dataset_words(directory: str) -> set[str]:
    """Return the words of `directory` that denote neither photos nor masks: `{"x"}` for `X-Image/` and `X-Mask/`."""
    return split_words(directory) - _MASK_DIRECTORY_WORDS - PHOTO_WORDS - {"ground"}


def split_method_suffix(stem: str) -> Iterator[tuple[str, str]]:
    """Yield each split of a map's `stem` into a photo's stem and a method's suffix, the longest stem first."""
    yield stem, ""
    for separator in reversed(list(re.finditer(_SEPARATOR, stem))):
        photo_stem, method_suffix = stem[: separator.start()], stem[separator.end() :]
        if re.sub(r"\.\d+$", "", stem[separator.start() :]).lower() in IMAGE_SUFFIXES:  # unsal's `a.jpg`, `a.jpg.2`
            yield photo_stem, ""
        elif any(map(str.isalpha, method_suffix)):  # `cat_2` is a different photo from `cat`, not a method
            yield photo_stem, method_suffix
