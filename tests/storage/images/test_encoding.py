import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from unsal.storage.errors import InputError
from unsal.storage.images.encoding import encode_image, is_replaceable, read_tags, write_image
from unsal.storage.images.metadata import Metadata
from unsal.storage.images.profiles import convert_colour_space

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CUTOUT = np.zeros((64, 64, 4), np.uint8)
CUTOUT[15:47, 15:47] = np.random.default_rng(0).integers(1, 256, (32, 32, 4))


def encode(pixels, image_format, **metadata):
    return encode_image(pixels, image_format, {"Area": "0.25"}, use_palette=False, metadata=Metadata(**metadata))


@pytest.mark.parametrize("image_format", ["png", "webp", "jpeg"])
def test_tags_profile_and_dpi_are_stored_and_an_edit_is_detected(tmp_path, image_format):
    write_image(
        path := tmp_path / f"a.{image_format}", encode(CUTOUT, image_format, icc_profile=PROFILE, dpi=(300, 72))
    )
    image = Image.open(io.BytesIO(path.read_bytes()))
    assert (read_tags(path)["Area"], image.info["icc_profile"], is_replaceable(path)) == ("0.25", PROFILE, True)
    assert (image.info.get("dpi") or [image.getexif()[ExifTags.Base.XResolution]])[0] == pytest.approx(300, abs=0.1)
    image.rotate(90).save(path, xmp=image.info.get("xmp"))  # as an editor that keeps metadata
    with pytest.raises(InputError, match="unsal did not write it"):
        write_image(path, b"")


def test_webp_keeps_alpha_and_masks_exactly_and_jpeg_is_composited_on_white():
    cutout, mask = (np.array(Image.open(io.BytesIO(encode(pixels, "webp")))) for pixels in (CUTOUT, CUTOUT[..., 3]))
    np.testing.assert_array_equal(cutout[..., 3], CUTOUT[..., 3])
    np.testing.assert_array_equal(mask[..., 0], CUTOUT[..., 3])
    assert Image.open(io.BytesIO(encode(CUTOUT, "jpeg"))).getpixel((0, 0)) == (255, 255, 255)


def test_image_too_wide_for_webp_is_rejected():
    with pytest.raises(InputError, match="at most 16,383 pixels"):
        encode(np.zeros((1, 16_384), np.uint8), "webp")


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({b"cICP": bytes([12, 13, 0, 1])}, (234, 51, 35)),
        ({b"gAMA": struct.pack(">I", 100_000)}, (255, 0, 0)),
        ({b"cICP": b"?"}, (255, 0, 0)),
        ({b"cHRM": bytes(32)}, (255, 0, 0)),
    ],
)
def test_srgb_red_in_the_colour_space_of_png_chunks(chunks, expected):
    converted = convert_colour_space(Image.new("RGB", (1, 1), "red"), Metadata(), Metadata(colour_chunks=chunks))
    assert converted.getpixel((0, 0)) == pytest.approx(expected, abs=1)
