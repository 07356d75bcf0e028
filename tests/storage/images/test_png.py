import numpy as np
import pytest
from PIL import Image

from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.png import convert_to_uint8, encode_png, read_png_text, write_png
from unsal.storage.masks.saliency_maps import read_saliency_map

PHOTO = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
GREY = PHOTO[..., 0].copy()


def test_convert_to_uint8_rounds_to_the_nearest_level():
    levels = convert_to_uint8(np.float32([0, 0.001, 0.002, 0.5, 1]))
    np.testing.assert_array_equal(levels, np.uint8([0, 0, 1, 128, 255]), strict=True)


@pytest.mark.parametrize("pixels", [GREY, PHOTO, np.dstack([PHOTO, GREY])])
def test_written_png_is_lossless_and_marked(tmp_path, pixels):
    path = tmp_path / "new/a.png"
    write_png(path, 0 * pixels)
    write_png(path, encode_png(pixels, {"Source": "a digest"}))
    with Image.open(path) as image:
        assert (np.array(image) == pixels).all()
        assert image.info["Source"] == "a digest"
    assert read_png_text(path)
    assert list(path.parent.iterdir()) == [path]


def test_map_of_0_and_1_from_unsal_is_not_scaled(tmp_path):
    write_png(tmp_path / "a.png", GREY % 2)
    assert read_saliency_map(tmp_path / "a.png").max() == 1


def test_png_from_another_program_is_not_overwritten(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.png")
    with pytest.raises(InputError, match="did not write it"):
        write_png(path, GREY)
    np.testing.assert_array_equal(read_photo(path), PHOTO, strict=True)
