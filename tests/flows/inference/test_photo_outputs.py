"""The metadata and alpha that cut-outs and overlays inherit from their photos, and PIL images as input."""

import io
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from pillow_heif import register_heif_opener
from skimage.data import chelsea

import unsal
from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.run_masks import is_outdated
from unsal.flows.jobs.inventory import Inventory
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images.files import UnreadableImage
from unsal.storage.store.labels import LabelStore, PhotoEntry
from unsal.storage.workspace import Workspace

register_heif_opener()  # to write HEIC files

PIXELS = chelsea()[60:108, 140:204].copy()
PHOTO = Image.fromarray(PIXELS)
GREY = np.array(PHOTO.convert("L"))
ALPHA = np.tile(np.arange(64, dtype=np.uint8) * 4, (48, 1))
RGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A model with a random head, so that the map depends on the pixels."""
    torch.manual_seed(0)
    network = build_network(NetworkConfig("deeplab", "test_resnet", 64))
    torch.nn.init.normal_(network.pyramid[0].weight, std=0.05)
    Model(network, 64).save(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


@pytest.fixture(scope="module")
def predictor(model_path):
    predictor = unsal.load(model_path, device="cpu")
    assert not np.array_equal(predictor.predict(PIXELS), predictor.predict(PIXELS // 2))
    return predictor


@pytest.fixture
def predict_file(model_path, predictor, tmp_path):
    """A function that returns the written PNG, after checking that the Python interface returns the same pixels."""

    def predict_and_compare(path, kind):
        write_predictions(path, tmp_path / kind, Workspace(tmp_path), str(model_path), OutputOptions(kind), "cpu")
        output = Image.open(io.BytesIO((tmp_path / kind / f"{path.stem}.png").read_bytes()))
        np.testing.assert_array_equal(predictor.predict(path, kind), output)
        return output

    return predict_and_compare


def build_exif(**tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    exif[ExifTags.Base.Make] = "secret camera"
    return exif.tobytes()


def build_icc_profile(device_class, colour_space, connection_space, tag, data):
    """Return a version 2 ICC profile with one tag."""
    header = struct.pack(
        ">I4xI4s4s4s12x4s", 144 + len(data), 0x02100000, device_class, colour_space, connection_space, b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, tag, 144, len(data)) + data


@pytest.mark.parametrize("kind", ["cutout", "overlay"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_profile_and_rotated_dpi_are_kept_and_exif_is_not(predict_file, tmp_path, suffix, kind):
    exif = build_exif(Orientation=6, XResolution=300.0, YResolution=150.0, ResolutionUnit=2)
    PHOTO.save(path := tmp_path / f"a.{suffix}", icc_profile=RGB_PROFILE, exif=exif)
    output = predict_file(path, kind)
    assert output.size == (48, 64)
    assert output.info["icc_profile"] == RGB_PROFILE
    assert output.info["dpi"] == pytest.approx((150, 300), abs=0.02)
    assert not output.getexif()
    assert output.info["Kind"] == kind


def test_binary_mask_has_no_icc_profile(predict_file, tmp_path):
    PHOTO.save(path := tmp_path / "a.jpg", icc_profile=RGB_PROFILE)
    predict_file(path, "binary")
    assert "icc_profile" not in Image.open(tmp_path / "binary/a.png").info


def test_dpi_is_omitted_if_the_photo_has_none(predict_file, tmp_path):
    PHOTO.save(tmp_path / "a.jpg", exif=build_exif())
    PHOTO.save(tmp_path / "b.tif")
    assert not any("dpi" in predict_file(tmp_path / name, "cutout").info for name in ("a.jpg", "b.tif"))


def test_grey_profile_is_converted_to_srgb(predict_file, tmp_path):
    linear = build_icc_profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    (image := PHOTO.convert("L")).putpixel((30, 20), 128)
    image.save(path := tmp_path / "a.png", icc_profile=linear)
    output = predict_file(path, "cutout")
    assert "icc_profile" not in output.info
    assert output.getpixel((30, 20))[:3] == pytest.approx((188, 188, 188), abs=1)


def test_cmyk_profile_is_converted_to_srgb(predict_file, tmp_path):
    identity_matrix, curve = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16)), bytes(range(256))
    nodes = bytes([0 if index % 2 else 255, 128, 128][channel] for index in range(16) for channel in range(3))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity_matrix + curve * 4 + nodes + curve * 3  # only K prints
    profile = build_icc_profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", table)
    (image := Image.merge("CMYK", [*PHOTO.split(), PHOTO.convert("L")])).putpixel((30, 20), (255, 0, 0, 128))
    image.save(path := tmp_path / "a.tif", icc_profile=profile)
    output = predict_file(path, "cutout")
    assert "icc_profile" not in output.info
    assert output.getpixel((30, 20))[:3] == pytest.approx((118, 118, 118), abs=3)


@pytest.mark.parametrize(
    ("mode", "profile"),
    [("CMYK", RGB_PROFILE), ("RGB", b"junk"), ("L", bytes(16) + b"GRAY")],
    ids=["mismatched", "junk", "truncated"],
)
def test_invalid_profile_is_dropped(predict_file, tmp_path, mode, profile):
    PHOTO.convert(mode).save(path := tmp_path / "a.tif", icc_profile=profile)
    output = predict_file(path, "cutout")
    assert "icc_profile" not in output.info
    assert output.getpixel((30, 20))[:3] == PHOTO.convert(mode).convert("RGB").getpixel((30, 20))


def test_colour_chunks_and_nclx_are_kept(predict_file, tmp_path):
    chunks, display_p3 = PngImagePlugin.PngInfo(), bytes([12, 13, 0, 1])
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    chunks.add(b"cICP", display_p3)
    PHOTO.save(tmp_path / "a.png", pnginfo=chunks)
    PHOTO.save(tmp_path / "b.heic", color_primaries=12, transfer_characteristics=13, save_nclx_profile=True)
    assert predict_file(tmp_path / "a.png", "cutout").info["gamma"] == 1
    predict_file(tmp_path / "b.heic", "cutout")
    assert all(b"cICP" + display_p3 in (tmp_path / "cutout" / name).read_bytes() for name in ("a.png", "b.png"))


TRANSPARENT_IMAGES = {
    "rgba.png": (Image.fromarray(np.dstack([PIXELS, ALPHA])), {}),
    "rgba.tif": (Image.fromarray(np.dstack([PIXELS, ALPHA])), {}),
    "rgba.webp": (Image.fromarray(np.dstack([PIXELS, ALPHA])), {"lossless": True}),
    "la.png": (Image.fromarray(np.dstack([GREY, ALPHA])), {}),
    "palette.png": (PHOTO.quantize(64), {"transparency": bytes(range(0, 256, 4))}),
    "palette.gif": (PHOTO.quantize(8), {"transparency": 3}),
    "colour-key.png": (PHOTO, {"transparency": PHOTO.getpixel((30, 20))}),
}


@pytest.mark.parametrize("name", TRANSPARENT_IMAGES)
def test_alpha_never_exceeds_the_inputs_and_colours_are_not_blended(predict_file, tmp_path, name):
    image, options = TRANSPARENT_IMAGES[name]
    image.save(path := tmp_path / name, **options)
    source = np.array(Image.open(path).convert("RGBA"))
    cutout, overlay = (np.array(predict_file(path, kind)) for kind in ("cutout", "overlay"))
    visible = cutout[..., 3] > 0
    assert visible.mean() > 0.5
    assert (cutout[..., 3] <= source[..., 3]).all()
    unmatted = visible & (cutout[..., 3] == source[..., 3])
    assert np.median(np.abs(cutout[unmatted, :3] - source[unmatted, :3].astype(int))) == 0
    np.testing.assert_array_equal(overlay[..., 3], source[..., 3])
    assert not cutout[~visible].any()
    assert not overlay[source[..., 3] == 0].any()


def test_colour_key_of_16_bit_grey_stays_transparent(predict_file, tmp_path):
    Image.fromarray(GREY.astype("u2") * 257).save(path := tmp_path / "a.png", transparency=int(GREY[9, 9]) * 257)
    np.testing.assert_array_equal(np.array(predict_file(path, "overlay"))[..., 3] == 0, GREY[9, 9] == GREY)


def build_rotated_writer(image, **options):
    return lambda path: image.save(path, exif=build_exif(Orientation=6), **options)


WRITERS = {
    **{f"rgb.{suffix}": build_rotated_writer(PHOTO) for suffix in ("jpg", "png", "tif", "webp", "avif", "heic")},
    "palette.png": build_rotated_writer(PHOTO.quantize(), transparency=3),
    "rgba.png": build_rotated_writer(TRANSPARENT_IMAGES["rgba.png"][0]),
    "cmyk.jpg": build_rotated_writer(PHOTO.convert("CMYK")),
    "one-bit.png": build_rotated_writer(PHOTO.convert("1")),
    "grey-12.png": build_rotated_writer(Image.fromarray(GREY.astype("u2") << 4)),
    "grey-12.tif": build_rotated_writer(Image.fromarray(GREY.astype("u2") << 4)),
    "rgb-12.png": lambda path: cv2.imwrite(str(path), PIXELS.astype("u2") << 4),
    "rgb-12.tif": lambda path: tifffile.imwrite(path, PIXELS.astype("u2") << 4),
}


@pytest.mark.parametrize("name", WRITERS)
def test_prediction_of_a_pil_image_equals_that_of_its_path(predictor, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    expected = predictor.predict(path)
    with Image.open(path) as lazy, Image.open(path) as loaded, Image.open(path) as original:
        loaded.load()
        images = [lazy, loaded, Image.open(io.BytesIO(path.read_bytes()))]
        if not name.startswith("rgb-12"):  # a copy has neither the low bytes nor a file
            images += [ImageOps.exif_transpose(Image.open(path)), loaded.copy()]
        for image in images:
            np.testing.assert_array_equal(predictor.predict(image), expected)
        np.testing.assert_array_equal(predictor.predict(lazy, "cutout"), predictor.predict(path, "cutout"))
        assert predictor.confidence(lazy) == predictor.confidence(path)
        original.load()
        assert lazy == loaded == original


@pytest.mark.integration
def test_saliency_of_a_pil_image_equals_that_of_its_path(tmp_path):
    WRITERS["rgb.jpg"](path := tmp_path / "a.jpg")
    np.testing.assert_array_equal(
        unsal.saliency(Image.open(path), ["rbd"])["rbd"], unsal.saliency(path, ["rbd"])["rbd"]
    )


def test_modified_pil_image_is_not_reloaded_from_its_file(predictor, tmp_path):
    WRITERS["rgb-12.png"](path := tmp_path / "a.png")
    (image := Image.open(path)).paste((60, 0, 0), (0, 0, 30, 30))
    np.testing.assert_array_equal(predictor.predict(image), predictor.predict(np.array(image)))


def test_closed_pil_image_raises_an_error_with_its_file_name(predictor, tmp_path):
    PHOTO.save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        pass
    with pytest.raises(UnreadableImage, match=r"a\.jpg: it is empty, or was closed"):
        predictor.predict(image)


@pytest.fixture
def photo_directory(tmp_path):
    (directory := tmp_path / "photos").mkdir()
    PHOTO.save(directory / "plain.jpg")
    PHOTO.save(directory / "profile.jpg", icc_profile=RGB_PROFILE)
    TRANSPARENT_IMAGES["rgba.png"][0].save(directory / "transparent.png")
    tifffile.imwrite(directory / "grey-16.tif", GREY.astype("u2") * 257)
    tifffile.imwrite(directory / "rgb-16.tif", PIXELS.astype("u2") * 257)
    tifffile.imwrite(directory / "float.tif", GREY.astype("f4") / 255)
    for name in ("grey-12.tif", "rgb-12.png"):
        WRITERS[name](directory / name)
    return directory


def test_only_rescaled_photos_of_a_legacy_store_are_relabelled(photo_directory, tmp_path):
    entries = Inventory(scan_collection(photo_directory), ()).photos
    labels = LabelStore.open_or_create(tmp_path / "store", 8, ["rbd"], "version")
    legacy_entries = [
        PhotoEntry(entry.digest, entry.image, entry.split, entry.height, entry.width) for entry in entries
    ]
    labels.mark_done(list(labels.assign_rows(legacy_entries)))
    pending = labels.assign_rows(list(entries))
    assert sorted(entry.image for entry in pending.values()) == ["grey-12.tif", "rgb-12.png"]
    labels.mark_done(list(pending))
    assert not labels.assign_rows(list(Inventory(scan_collection(photo_directory), ()).photos))


def test_only_rescaled_masks_without_a_kind_chunk_are_outdated(photo_directory):
    photos = scan_collection(photo_directory).photos
    assert sorted(photo.path.stem for photo in photos if is_outdated({}, photo)) == ["grey-12", "rgb-12"]
    assert not any(is_outdated({"Kind": "map"}, photo) for photo in photos)


@pytest.mark.integration
def test_heic_is_decoded_by_pi_heif_and_pillows_global_state_is_unchanged(tmp_path):
    PHOTO.save(tmp_path / "a.heic")
    script = """
import sys, warnings
import numpy
from PIL import Image
sys.modules["pillow_heif"] = None
Image.init()
get_state = lambda: (Image.MAX_IMAGE_PIXELS, list(warnings.filters), dict(Image.OPEN), dict(Image.EXTENSION))
before = get_state()
from unsal.storage.images.decoding import read_photo
assert read_photo(sys.argv[1]).shape == (48, 64, 3)
assert get_state() == before
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "a.heic"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
