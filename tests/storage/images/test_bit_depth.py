"""Integer and float photos decode to the pixels of their 8-bit equivalent."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.data import chelsea

from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage, read_image_size

COLOUR = chelsea()[60:108, 140:204].copy()
COLOUR[0, :2], COLOUR[1, :2] = 0, 255
GREY = np.array(Image.fromarray(COLOUR).convert("L"))
ENCODINGS = {
    "8-in-16": lambda values: values.astype("u2"),
    "10-shifted": lambda values: (values << 2).astype("u2"),
    "12-shifted": lambda values: (values << 4).astype("u2"),
    "12-multiplied": lambda values: np.rint(values * 4095 / 255).astype("u2"),
    "14-multiplied": lambda values: np.rint(values * 16383 / 255).astype("u2"),
    "12-in-int16": lambda values: (values << 4).astype("i2"),
    "12-in-int32": lambda values: (values << 4).astype("i4"),
    "24-in-int32": lambda values: (values << 16).astype("i4"),
    "int32": lambda values: (values << 23).astype("i4"),
    "uint32": lambda values: (values * 0x01010101).astype("u4"),
    "signed-8": lambda values: (values - 128).astype("i1"),
    "signed-12": lambda values: (values * 16 - 2048).astype("i2"),
    "signed-16": lambda values: (values * 257 - 32768).astype("i2"),
    "signed-32": lambda values: (values * 0x01010101 - 2**31).astype("i4"),
    "hounsfield": lambda values: (values * 16 - 1024).astype("i2"),
    "float16": lambda values: (values / 255).astype("f2"),
    "float32": lambda values: (values / 255).astype("f4"),
    "float64": lambda values: values / 255,
    "float-12": lambda values: (values * 16).astype("f4"),
    "float-signed": lambda values: (values / 127.5 - 1).astype("f4"),
    "float-to-5": lambda values: (values / 51).astype("f4"),
    "float-tiny": lambda values: (values * 1e-7).astype("f4"),
}


def assert_decodes_to(path, expected):
    np.testing.assert_array_equal(read_photo(path), np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3)))
    assert read_image_size(path) == expected.shape[:2]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("expected", [GREY, COLOUR], ids=["grey", "rgb"])
def test_tiff_samples_are_scaled_by_their_range(tmp_path, encoding, expected):
    samples = ENCODINGS[encoding](expected.astype(np.int64))
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb" if expected.ndim == 3 else "minisblack")
    assert_decodes_to(tmp_path / "a.tif", expected)


@pytest.mark.parametrize("shift", [0, 2, 4, 6])
@pytest.mark.parametrize("expected", [GREY, COLOUR], ids=["grey", "rgb"])
def test_png_samples_are_scaled_by_their_range(tmp_path, shift, expected):
    cv2.imwrite(str(tmp_path / "a.png"), np.atleast_3d(expected)[..., ::-1].astype(np.uint16) << shift)
    assert_decodes_to(tmp_path / "a.png", expected)


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (np.asarray, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        (np.asarray, {"tile": (16, 16), "compression": "zlib"}),
        (lambda samples: samples.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (lambda samples: samples.transpose(2, 0, 1), {"planarconfig": "separate", "compression": "lzw"}),
        (np.rot90, {"extratags": [(274, "H", 1, 6, True)]}),
        (lambda samples: np.dstack([samples, np.full(GREY.shape, 4095, "u2")]), {"extrasamples": ["unassalpha"]}),
        (lambda samples: np.dstack([samples, np.full(GREY.shape, 65535, "u2")]), {"extrasamples": ["unassalpha"]}),
    ],
)
def test_12_bit_colour_is_decoded_in_each_tiff_layout(tmp_path, transform, options):
    tifffile.imwrite(tmp_path / "a.tif", transform(COLOUR.astype("u2") << 4), photometric="rgb", **options)
    assert_decodes_to(tmp_path / "a.tif", COLOUR)


def test_white_is_zero_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 4095 - (GREY.astype("u2") << 4), photometric="miniswhite")
    assert_decodes_to(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("no_data", [np.nan, -np.inf, -9999, -0.02])
def test_no_data_values_do_not_change_the_range(tmp_path, no_data):
    tifffile.imwrite(tmp_path / "a.tif", np.where(GREY, GREY / 255, no_data).astype("f4"))
    assert_decodes_to(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_full_range_16_bit_photos_use_the_nominal_range(tmp_path, suffix):
    path, random = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    for limit in (16500, 33000, 65536):
        samples = random.integers(limit, size=(40, 50, 3), dtype=np.uint16)
        cv2.imwrite(str(path), samples[..., ::-1])
        assert_decodes_to(path, samples >> 8)
        cv2.imwrite(str(path), samples[..., 0])
        assert_decodes_to(path, np.rint(samples[..., 0] / 257))
    for dark in (COLOUR // 8, GREY // 8):
        cv2.imwrite(str(path), np.atleast_3d(dark)[..., ::-1].astype(np.uint16) * 257)
        assert_decodes_to(path, dark)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_float_tiff_is_unreadable(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOUR.astype("f4"), photometric="rgb", compression=compression)
    content = path.read_bytes()
    for size in (4, 8, 40, 150, 250, len(content) // 2):
        path.write_bytes(content[:size])
        with pytest.raises(UnreadableImage, match=r"\Acannot read .*a\.tif: .+\Z"):
            read_photo(path)
