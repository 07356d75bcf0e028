import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from pillow_heif import register_heif_opener
from skimage.data import chelsea

from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage, read_image_size
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.masks.true_masks import read_true_mask

register_heif_opener()  # to write HEIC files

PHOTO = chelsea()[60:156, 140:268].copy()
GREY = np.array(Image.fromarray(PHOTO).convert("L"))
MASK = np.zeros((48, 64), bool)
MASK[8:24, 16:56] = True
MASK_LEVELS = MASK.astype(np.uint8) * 255

TOLERANCES = {
    "jpg": 3,
    "png": 0,
    "webp": 3,
    "tif": 0,
    "bmp": 0,
    "avif": 3,
    "heic": 3,
}  # the maximum mean absolute error
# For each EXIF orientation, the transform from upright pixels to stored pixels.
ORIENTATIONS = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


def save_image(path, pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def save_with_orientation(path, upright, orientation, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return save_image(path, ORIENTATIONS[orientation](upright), exif=exif.tobytes(), **options)


def get_save_options(suffix):
    return {"quality": 95} if TOLERANCES[suffix] else {}


def assert_decodes_to(path, expected, tolerance=0):
    photo = read_photo(path)
    assert (photo.shape, photo.dtype, photo.flags.writeable) == ((*expected.shape[:2], 3), np.uint8, True)
    assert read_image_size(path) == expected.shape[:2]
    assert np.abs(photo.astype(int) - np.atleast_3d(expected)).mean() <= tolerance


def write_png_header(path, width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


@pytest.mark.parametrize("suffix", TOLERANCES)
def test_each_file_format_is_decoded(tmp_path, suffix):
    assert_decodes_to(
        save_image(tmp_path / f"é 猫.v2.{suffix.upper()}", PHOTO, **get_save_options(suffix)), PHOTO, TOLERANCES[suffix]
    )


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [(suffix, orientation) for suffix in ("jpg", "tif") for orientation in ORIENTATIONS]
    + [(suffix, 6) for suffix in ("png", "webp", "avif", "heic")],
)
def test_exif_orientation_is_applied_to_photos(tmp_path, suffix, orientation):
    assert_decodes_to(
        save_with_orientation(tmp_path / f"a.{suffix}", PHOTO, orientation, **get_save_options(suffix)),
        PHOTO,
        TOLERANCES[suffix],
    )


@pytest.mark.parametrize(
    ("name", "pixels", "mode", "expected", "tolerance"),
    [
        ("grey.jpg", GREY, None, GREY, 5),
        ("grey-alpha.png", GREY, "LA", GREY, 0),
        ("cmyk.jpg", PHOTO, "CMYK", PHOTO, 5),
        ("cmyk.tif", PHOTO, "CMYK", PHOTO, 0),
        ("palette.gif", PHOTO, None, PHOTO, 3),
        ("one-bit.png", MASK, None, MASK_LEVELS, 0),
        ("16-bit.png", GREY.astype(np.uint16) * 257, None, GREY, 0),
        ("16-bit.tif", (GREY.astype(np.uint16) * 257).astype(">u2"), None, GREY, 0),
        ("float.tif", GREY.astype(np.float32) / 255, None, GREY, 0),
        ("one-pixel.png", PHOTO[:1, :1], None, PHOTO[:1, :1], 0),
    ],
)
def test_each_pixel_mode_is_decoded(tmp_path, name, pixels, mode, expected, tolerance):
    assert_decodes_to(save_image(tmp_path / name, pixels, mode), expected, tolerance)


def test_16_bit_colour_is_decoded(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PHOTO[..., ::-1].astype(np.uint16) * 257)
    assert_decodes_to(tmp_path / "a.png", PHOTO)


def test_transparent_pixels_are_composited_on_white(tmp_path):
    path = save_image(tmp_path / "a.png", np.dstack([PHOTO, GREY]))
    assert_decodes_to(path, 255 + (PHOTO - 255.0) * GREY[..., None] / 255, 0.5)
    assert_decodes_to(
        save_image(tmp_path / "palette.png", MASK_LEVELS, "P", transparency=0), np.full_like(MASK_LEVELS, 255)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_is_ignored(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", PHOTO, exif=b"Exif\0\0nonsense here", **get_save_options(suffix))
    assert_decodes_to(path, PHOTO, TOLERANCES[suffix])


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_min_size_downscales_a_large_photo(tmp_path, suffix):
    path = save_with_orientation(
        tmp_path / f"a.{suffix}", PHOTO.repeat(4, 0).repeat(4, 1), 6, **get_save_options(suffix)
    )
    assert np.abs(read_photo(path, min_size=96).astype(int) - PHOTO).mean() < 3
    assert 97 <= min(read_photo(path, min_size=97).shape[:2]) < 384
    assert read_photo(path, min_size=1000).shape == (384, 512, 3)


@pytest.mark.integration
def test_200_megapixels_are_read_without_a_warning(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    with warnings.catch_warnings(action="error"):
        photo = read_photo(tmp_path / "a.jpg", min_size=400)
    assert min(photo.shape[:2]) >= 400
    assert (photo == 90).all()


@pytest.mark.parametrize("width", [25_001, 90_000])
@pytest.mark.filterwarnings("error")
def test_more_than_250_megapixels_are_rejected_from_the_header(tmp_path, width):
    with pytest.raises(UnreadableImage, match="more than 250 megapixels"):
        read_photo(write_png_header(tmp_path / "a.png", width, 10_000))


@pytest.mark.parametrize("suffix", TOLERANCES)
@pytest.mark.parametrize("kept_fraction", [0, 0.7])
def test_empty_or_truncated_file_raises_a_one_line_error(tmp_path, suffix, kept_fraction):
    path = save_image(tmp_path / f"cut.{suffix}", PHOTO[:32])
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(UnreadableImage, match=rf"\Acannot read .*cut\.{suffix}: .+\Z"):
        read_photo(path)


@pytest.mark.parametrize("read", [read_photo, read_image_size, read_true_mask, read_saliency_map])
def test_a_missing_file_is_unreadable(tmp_path, read):
    with pytest.raises(UnreadableImage, match="No such file"):
        read(tmp_path / "a.png")
