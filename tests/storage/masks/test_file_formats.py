"""True masks and saliency maps decode alike from every pixel format."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage.data import chelsea

from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask

PHOTO = chelsea()[60:156, 140:268].copy()
MASK = np.zeros((48, 64), bool)
MASK[8:24, 16:56] = True
MASK_LEVELS = MASK.astype(np.uint8) * 255
LEVELS = np.arange(256, dtype=np.uint8).reshape(8, 32)


def save_image(path, pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


MASK_FORMATS = {
    "grey.png": (MASK_LEVELS, None),
    "one-bit.png": (MASK, None),
    "zero-one.png": (MASK.astype(np.uint8), None),
    "palette.png": (MASK_LEVELS, "P"),
    "rgb.png": (MASK_LEVELS, "RGB"),
    "opaque.png": (MASK_LEVELS, "RGBA"),
    "16-bit.png": (MASK.astype(np.uint16) * 65535, None),
    "16-bit-255.png": (MASK_LEVELS.astype(np.uint16), None),
    "16-bit-zero-one.png": (MASK.astype(np.uint16), None),
    "float.tif": (MASK.astype(np.float32), None),
    "black-on-transparent.png": (np.dstack([0 * MASK_LEVELS, MASK_LEVELS]), None),
    "white-on-transparent.png": (np.dstack([MASK_LEVELS | 255, MASK_LEVELS]), None),
    "cut-out.png": (np.dstack([PHOTO[:48, :64], MASK_LEVELS]), None),
    "clear-margin.png": (np.dstack([MASK_LEVELS, np.pad(MASK_LEVELS[2:-2] | 255, ((2, 2), (0, 0)))]), None),
    "lossy.jpg": (MASK_LEVELS, "RGB"),
}


@pytest.mark.parametrize("name", MASK_FORMATS)
def test_each_mask_format_decodes_to_the_same_mask_and_map(tmp_path, name):
    path = save_image(tmp_path / name, *MASK_FORMATS[name])
    np.testing.assert_array_equal(read_true_mask(path), MASK, strict=True)
    np.testing.assert_array_equal(read_saliency_map(path), MASK_LEVELS, strict=True)


def test_exif_orientation_is_applied_to_masks(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert (read_true_mask(save_image(tmp_path / "a.png", np.rot90(MASK_LEVELS), exif=exif.tobytes())) == MASK).all()


@pytest.mark.parametrize(
    ("pixels", "mode"), [(LEVELS, None), (LEVELS, "P"), (LEVELS, "RGB"), (LEVELS.astype(np.uint16) * 257, None)]
)
def test_maps_keep_their_levels_and_masks_start_above_128(tmp_path, pixels, mode):
    path = save_image(tmp_path / "a.png", pixels, mode)
    assert (read_saliency_map(path) == LEVELS).all()
    assert (read_true_mask(path) == (LEVELS > 128)).all()


@pytest.mark.parametrize(("classes", "mode"), [([0, 1, 2, 3], "P"), ([0, 1, 2, 3], "RGB"), ([0, 4, 4, 3], "P")])
def test_class_colours_are_foreground_and_void_is_not(tmp_path, classes, mode):
    image = Image.fromarray(np.array([classes], np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 64, 0, 0, 224, 224, 192, 128, 128, 128])
    image.convert(mode).save(tmp_path / "a.png")
    assert read_true_mask(tmp_path / "a.png").tolist() == [[False, True, True, False]]


def test_public_masks_follow_their_data_sets_conventions(data):
    for path in (data / "odd-masks/masks").glob("*.png"):
        with Image.open(path) as image:
            assert (read_true_mask(path) == (np.array(image.convert("L")) > 128)).all()
    for path in (data / "VOC2012/SegmentationClass").glob("*.png"):
        with Image.open(path) as image:
            assert (read_true_mask(path) == ~np.isin(np.array(image), (0, 255))).all()
