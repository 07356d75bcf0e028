import numpy as np
import pytest

from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.rendering import render_prediction
from unsal.learner.model import Prediction
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import DecodedPhoto


def render(pixels, saliency_map, kind=None, **options):
    resolved = OutputOptions(kind, **options).resolve("saliency")
    return render_prediction(DecodedPhoto(pixels, pixels), Prediction(saliency_map, 1.0), resolved)


def test_pixel_values_of_each_kind():
    inputs = np.full((1, 3, 3), 100, np.uint8), np.float32([[0, 0.4, 1]])
    assert render(*inputs, "map").tolist() == [[0, 102, 255]]
    assert render(*inputs, "binary").tolist() == [[0, 0, 255]]
    cutout = render(*inputs, "cutout", quality="fast")
    assert cutout.tolist() == [[[0, 0, 0, 0], [100, 100, 100, 102], [100, 100, 100, 255]]]
    assert render(*inputs, "overlay")[0, ::2].tolist() == [[100, 100, 100], [177, 50, 98]]


@pytest.fixture
def square():
    """A red square on blue, and its map."""
    pixels, saliency_map = np.full((60, 80, 3), (0, 0, 200), np.uint8), np.zeros((60, 80), np.float32)
    pixels[10:30, 30:70], saliency_map[10:30, 30:70] = (200, 0, 0), 1
    return pixels, saliency_map


def test_threshold_makes_the_mask_and_the_alpha_binary():
    inputs = np.full((1, 3, 3), 100, np.uint8), np.float32([[0.2, 0.4, 0.8]])
    assert render(*inputs, threshold=0.3).tolist() == [[0, 255, 255]]
    assert render(*inputs, "cutout", threshold=0.7)[..., 3].tolist() == [[0, 0, 255]]


@pytest.mark.parametrize("kind", ["map", "binary", "cutout", "overlay"])
@pytest.mark.parametrize(("margin", "expected"), [(None, (20, 40)), (3, (26, 46)), ("10%", (28, 48)), ("15", (45, 65))])
def test_crop_adds_the_margin_within_the_photo(square, kind, margin, expected):
    assert render(*square, kind, crop=margin is None, margin=margin).shape[:2] == expected


def test_empty_mask_is_not_cropped(square):
    assert render(square[0], 0 * square[1], "cutout", crop=True).shape == (60, 80, 4)


@pytest.mark.parametrize("colour", ["lime", "#0F0", "00ff00", "0, 255, 0", "rgb(0,255,0)"])
def test_background_colour(square, colour):
    output = render(*square, background=colour)
    assert (output[0, 0].tolist(), output[20, 50].tolist()) == ([0, 255, 0], [200, 0, 0])


def test_background_image_covers_the_photo_without_distortion(square):
    image = np.zeros((30, 120, 3), np.uint8)
    image[:, 35:85] = 99
    assert (render(*square, background=DecodedPhoto(image, image))[40:] == 99).all()


def test_blurred_background_has_no_halo_of_the_foreground(square):
    square[0][45:, ::2, 2] = 100
    output = render(*square, background="blur")
    assert output[square[1] == 0, 0].max() <= 2
    assert np.ptp(output[55, 5:-5, 2]) < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": "high"}, "Unknown quality 'high'"),
        ({"format": "gif"}, "Unknown format"),
        ({"threshold": 128}, "threshold must be"),
        ({"threshold": float("nan")}, "threshold must be"),
        ({"margin": -1}, "margin must be"),
        ({"background": "photo.jpg"}, "neither blur nor a colour"),
        ({"background": "300,0,0"}, "neither blur nor a colour"),
        ({"background": "white", "kind": "map"}, "needs kind cutout"),
        ({"kind": "classes", "format": "jpeg"}, "needs format png"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        OutputOptions(**options).resolve("segmentation")
