"""Layouts in which names alone do not distinguish masks from photos."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from unsal.storage.datasets.collection import find_true_masks, scan_collection
from unsal.storage.datasets.map_directories import find_method_maps
from unsal.storage.errors import InputError
from unsal.storage.images.colours import VOC_PALETTE


def draw_disc(mode, background, foreground, size=(64, 48)):
    image = Image.new(mode, size, background)
    ImageDraw.Draw(image).circle((30, 24), 14, foreground)
    if mode == "P":
        image.putpalette(VOC_PALETTE)
    return image


PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
IMAGES = {
    "photo": PHOTO,
    "grey_photo": PHOTO.convert("L"),
    "product": Image.composite(PHOTO.convert("L"), Image.new("L", PHOTO.size, 255), draw_disc("L", 0, 255)),
    "binary": draw_disc("L", 0, 255),
    "indices": draw_disc("L", 0, 2),
    "16_bit": draw_disc("I;16", 0, 4095),
    "palette": draw_disc("P", 0, 1),
    "rgb": draw_disc("RGB", "black", "white"),
    "red": draw_disc("RGB", "black", "red"),
    "red_on_blue": draw_disc("RGB", "blue", "red"),
    "barcode": draw_disc("L", 255, 0, size=(200, 48)),
}


def write_images(root, **names_by_kind):
    for kind, names in names_by_kind.items():
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            IMAGES[kind].save(root / name)
    return root


def scan_pairs(root):
    photos = scan_collection(root).photos
    return {photo.name: photo.mask_path and photo.mask_path.relative_to(root).as_posix() for photo in photos}


@pytest.mark.parametrize(
    ("photo", "mask", "kind"),
    [
        ("{}.jpg", "{}_mask.png", "binary"),
        ("{}.png", "{}-GT.png", "indices"),
        ("{}.tif", "{}_mask.tif", "16_bit"),
        ("{}.jpg", "{}_mask.jpg", "binary"),
        ("{}.jpg", "{}_segmentation.png", "red_on_blue"),
        ("img_{}.jpg", "mask_{}.png", "rgb"),
        ("{}/image.png", "{}/mask.png", "binary"),
        ("{}.jpg", "{}.png", "rgb"),
        ("{}.jpg", "{}.png", "palette"),
        ("{}.webp", "{}.png", "binary"),
        ("{}.jpg", "{}.jpg.png", "binary"),
        ("A{}.JPG", "a{}.png", "binary"),
        ("images/{}.jpg", "labels/{}.png", "binary"),
        ("images/{}.png", "labels/{}.png", "red_on_blue"),
        ("images/train/{}.jpg", "labels/train/{}.png", "palette"),
        ("{}.jpg", "seg/{}_seg.png", "indices"),
        ("Bilder/{}.jpg", "Masken/{}.png", "binary"),
        ("images/Cats/É{}.jpg", "masks/cats/e\u0301{}.png", "binary"),
        ("shoes/{}.jpg", "masks/{}.png", "red_on_blue"),
    ],
)
def test_masks_are_paired_and_excluded_from_photos(tmp_path, photo, mask, kind):
    expected = {photo.format(index): mask.format(index) for index in range(12)}
    write_images(tmp_path, photo=expected, **{kind: expected.values()})
    assert scan_pairs(tmp_path) == expected
    assert sorted(find_true_masks(tmp_path).values()) == sorted(tmp_path / name for name in expected.values())


@pytest.mark.parametrize(
    "files",
    [
        {"photo": ["girl.jpg", "girl_mask.jpg", "boy.png", "boy_mask.png"]},
        {"grey_photo": ["girl.png", "girl_mask.png"]},
        {"photo": ["images/1.jpg", "labels/1.png"]},
        {"photo": ["bottles/1.jpg"], "barcode": ["labels/1.png", "bottles/1_label.png"]},
        {"photo": ["colour/1.jpg"], "grey_photo": ["infrared/1.png"]},
        {"red": ["logo.jpg", "logo.png"]},
        {"binary": ["zero/1.png", "one/1.png"]},
        {"grey_photo": ["masks/venice.png", "hats/fedora.png"]},
        {"grey_photo": ["face masks/1.png", "hats/1.png"]},
        {"product": ["masks/1.png", "masks/2.png"]},
    ],
)
def test_photos_with_mask_like_names_stay_photos(tmp_path, files):
    expected = {name: None for names in files.values() for name in names}
    assert scan_pairs(write_images(tmp_path, **files)) == expected


@pytest.mark.parametrize(("name", "kind"), [("gone_mask.png", "binary"), ("SegmentationClass/gone.png", "palette")])
def test_mask_without_a_photo_is_skipped(tmp_path, name, kind):
    write_images(tmp_path, photo=["a.jpg"], rgb=["a_mask.png"], **{kind: [name]})
    assert scan_collection(tmp_path).skipped == ((name, "mask without a photo"),)


def test_identical_spelling_outranks_other_letter_case(tmp_path):
    expected = {"images/a.jpg": "masks/a.png", "images/A.jpg": "masks/A.png"}
    write_images(tmp_path, photo=expected, binary=expected.values())
    if len(list((tmp_path / "masks").iterdir())) == 1:
        pytest.skip("this file system ignores letter case")
    assert scan_pairs(tmp_path) == expected
    for masks in (["a", "A"], ["a"]):
        (method,) = find_method_maps(tmp_path / "masks", masks)
        assert method.map_paths == {name: tmp_path / f"masks/{name}.png" for name in masks}


@pytest.mark.parametrize(("kind", "suffix"), [("red", "png"), ("red_on_blue", "bmp"), ("red", "jpg")])
def test_directory_of_only_colour_masks_has_true_masks(tmp_path, kind, suffix):
    write_images(tmp_path, **{kind: [f"cats/1.{suffix}", f"dogs/1.{suffix}"]})
    assert find_true_masks(tmp_path) == {key: tmp_path / f"{key}.{suffix}" for key in ("cats/1", "dogs/1")}


def test_directory_of_only_colour_photos_has_no_true_masks(tmp_path):
    with pytest.raises(InputError, match="no true masks"):
        find_true_masks(write_images(tmp_path, photo=["1.png"]))


@pytest.mark.parametrize(
    ("map_name", "mask_key"),
    [("IMG_1.png", "img_1"), ("cafe\u0301_RBD.png", "CAFÉ_GT"), ("Cats/1.png", "cats/1"), ("1.png", "1_label")],
)
def test_map_matches_mask_in_any_letter_case_and_unicode_form(tmp_path, map_name, mask_key):
    (method,) = find_method_maps(write_images(tmp_path, binary=[map_name]), [mask_key])
    assert method.map_paths == {mask_key: tmp_path / map_name}
