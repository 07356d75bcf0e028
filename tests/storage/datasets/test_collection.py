import io
import os
from functools import cache

import numpy as np
import pytest
from PIL import Image

from unsal.storage.datasets.collection import find_true_masks, scan_collection
from unsal.storage.datasets.listing import list_images
from unsal.storage.errors import InputError
from unsal.storage.images.png import write_png

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8) | np.uint8([128, 0, 0])
GREY = np.tri(12, 16, dtype=np.uint8) * 255


@cache
def encode_image(suffix, is_grey):
    file = io.BytesIO()
    Image.fromarray(GREY if is_grey else COLOUR).save(file, Image.registered_extensions()[suffix.lower()])
    return file.getvalue()


def write_files(root, colour=(), grey=(), empty=()):
    for name in (*colour, *grey, *empty):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"" if name in empty else encode_image(path.suffix, name in grey))
    return root


def scan_pairs(root):
    photos = scan_collection(root).photos
    return {photo.name: photo.mask_path and photo.mask_path.relative_to(root).as_posix() for photo in photos}


def scan_splits(root):
    return {photo.name: photo.split for photo in scan_collection(root).photos}


@pytest.mark.parametrize(
    "layout",
    [
        {"image/a.b.jpg": "annotation/a.b.png"},
        {"Imgs/a.JPG": "GT/a.PNG"},
        {"images/a.png": "masks/a.png"},
        {"images/a.jpg": "masks/a.jpg"},
        {"images/a.jpg": "ground_truth_mask/a.bmp"},
        {"JPEGImages/a.jpg": "SegmentationClass/a.png"},
        {"images/a.jpg": "masks/a_mask.png"},
        {"a.jpg": "a.png", "sub/a.jpg": "sub/a.png"},
        {"a.jpg": "masks/a.png", "sub/a.jpg": "masks/sub/a.png"},
        {"shoes/a.jpg": "masks/a.png"},
        {"images/x/a.jpg": "masks/x/a.png", "images/y/a.jpg": "masks/y/a.png"},
        {"images/a.jpg": "masks/a.jpg.png", "images/a.webp": "masks/a.webp.png"},
        {"TR-Image/a.jpg": "TR-Mask/a.png", "TE-Image/a.jpg": "TE-Mask/a.png"},
        {"one/images/a.jpg": "one/masks/a.png", "two/images/a.jpg": "two/masks/a.png"},
        {"face masks/images/a.png": "face masks/GT/a.png"},
    ],
)
def test_masks_are_paired_in_common_layouts(tmp_path, layout):
    assert scan_pairs(write_files(tmp_path, colour=layout, grey=layout.values())) == layout
    assert scan_collection(tmp_path).skipped == ()


@pytest.mark.parametrize(
    "photos",
    [
        ["face masks/1.jpg", "hats/1.jpg"],
        ["masks/1.jpg", "photos/1.jpg", "1.jpg"],
        ["masks/1.png", "hats/1.png"],
        ["masks/1.png"],
        ["a.jpg", "a.png"],
        ["x/é 猫.v2.JPEG", "y/é 猫.v2.JPEG"],
    ],
)
def test_colour_photos_are_not_masks(tmp_path, photos):
    assert scan_pairs(write_files(tmp_path, colour=photos)) == dict.fromkeys(photos)


def test_grey_photos_are_not_masks(tmp_path):
    photos = ["1.png", "masks/venice.jpg", "mask-study/images/2.png"]
    assert scan_pairs(write_files(tmp_path / "masks", grey=photos)) == dict.fromkeys(photos)


def test_grey_png_of_another_size_is_reported_as_a_photo(tmp_path):
    Image.new("L", (5, 5)).save(write_files(tmp_path, colour=["a.jpg"]) / "a.png")
    assert scan_pairs(tmp_path) == {"a.jpg": None, "a.png": None}
    assert "read as a photo since not grey or not of its size: 1 (a.png)" in scan_collection(tmp_path).format_summary()


@pytest.mark.parametrize("mode", ["1", "L", "P", "I;16"])
def test_size_comparison_applies_exif_orientation(tmp_path, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    assert scan_pairs(tmp_path) == {"a.jpg": "a.png"}


def test_mask_of_a_corrupt_photo_is_not_a_photo(tmp_path):
    assert scan_pairs(write_files(tmp_path, empty=["a.jpg"], grey=["a.png"])) == {"a.jpg": "a.png"}


@pytest.mark.parametrize("kind", ["grey", "colour", "empty"])
def test_masks_do_not_affect_photos_or_splits(tmp_path, kind):
    expected = scan_splits(write_files(tmp_path, colour=[f"images/{number}.jpg" for number in range(40)]))
    assert scan_splits(write_files(tmp_path, **{kind: [f"masks/{number}.png" for number in range(40)]})) == expected


def test_skipped_files_are_reported_with_reasons(tmp_path):
    masks = ["GT/a.png", "masks/a.png", "masks/b.png", "masks/lost.png"]
    write_files(tmp_path, colour=["images/a.jpg", "images/b.jpg", "images/b.webp"], grey=masks, empty=["images/c.CR2"])
    write_png(tmp_path / "images/b.png", GREY)
    assert dict(scan_collection(tmp_path).skipped) == {
        "images/b.png": "written by unsal",
        "images/c.CR2": "not a supported image",
        "masks/a.png": "second mask of a photo",
        "masks/b.png": "mask that fits several photos",
        "masks/lost.png": "mask without a photo",
    }
    assert "Skipped, mask without a photo: 1 (masks/lost.png)" in scan_collection(tmp_path).format_summary()


@pytest.mark.parametrize("workspace", ["work/", ""])
def test_system_files_and_workspaces_are_ignored(tmp_path, workspace):
    ignored_names = ["._a.jpg", ".DS_Store", "Thumbs.db", "__MACOSX/a.jpg", ".cache/a.jpg", "a.mat"]
    write_files(
        tmp_path, colour=["a.jpg", f"{workspace}report/a.jpg"], empty=[*ignored_names, f"{workspace}store.zarr/c/0"]
    )
    assert list_images(tmp_path) == [tmp_path / "a.jpg"]
    assert scan_collection(tmp_path).skipped == ()


def test_symbolic_links_are_followed_except_cycles(tmp_path):
    write_files(tmp_path, colour=["elsewhere/a.jpg", "photos/b.jpg"])
    (tmp_path / "photos/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/cycle").symlink_to(tmp_path / "photos")
    assert list(scan_pairs(tmp_path / "photos")) == ["b.jpg", "link/a.jpg"]


def test_non_utf8_name_is_skipped(tmp_path):
    write_files(tmp_path, colour=["a.jpg"])
    try:
        (tmp_path / os.fsdecode(b"caf\xe9.jpg")).touch()
    except OSError, UnicodeError:
        pytest.skip("this file system allows no such name")
    assert scan_collection(tmp_path).skipped == (("caf?.jpg", "name is not UTF-8"),)


def test_single_file_is_a_collection(tmp_path):
    collection = scan_collection(write_files(tmp_path, colour=["a.jpg", "b.jpg"]) / "a.jpg")
    assert collection.root == tmp_path
    assert [(photo.name, photo.path) for photo in collection.photos] == [("a.jpg", tmp_path / "a.jpg")]


@pytest.mark.parametrize(("name", "message"), [("nope", "does not exist"), ("", "no photos"), ("a.txt", "no photos")])
def test_path_without_photos_raises(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        scan_collection(write_files(tmp_path, empty=["a.txt"]) / name)


def test_data_set_and_its_mask_directory_have_the_same_true_masks(tmp_path):
    masks = ["SegmentationClass/x/a.b.png", "SegmentationObject/x/a.b.png"]
    write_files(tmp_path, colour=["JPEGImages/x/a.b.jpg"], grey=masks)
    write_png(tmp_path / "SegmentationClass/generated.png", GREY)
    assert (
        find_true_masks(tmp_path) == find_true_masks(tmp_path / "SegmentationClass") == {"x/a.b": tmp_path / masks[0]}
    )
    with pytest.raises(InputError, match="no true masks"):
        find_true_masks(tmp_path / "JPEGImages")


def test_duplicate_true_mask_keys_raise(tmp_path):
    with pytest.raises(InputError, match="two masks named a"):
        find_true_masks(write_files(tmp_path, grey=["one/GT/a.png", "two/GT/a.png"]))


@pytest.mark.parametrize(
    ("name", "photo_count", "mask_count"),
    [
        ("DUTS-TR", 3000, 3000),
        ("DUTS-TE", 500, 500),
        ("ECSSD", 1000, 1000),
        ("MSRA-B", 60, 0),
        ("MSRA10K", 18, 18),
        ("odd-masks", 6, 6),
        ("OSIE", 120, 0),
        ("VOC2012", 15, 15),
    ],
)
def test_public_data_sets_have_the_expected_counts(data, name, photo_count, mask_count):
    photos = scan_collection(data / name).photos
    mask_paths = {photo.path.stem: photo.mask_path for photo in photos if photo.mask_path}
    assert (len(photos), len(mask_paths)) == (photo_count, mask_count)
    if mask_count:
        assert find_true_masks(data / name) == mask_paths


@pytest.mark.parametrize(("photo_prefix", "mask_prefix"), [("image/", "annotation/"), ("", "")])
def test_msra_b_lists_assign_splits(data, tmp_path, photo_prefix, mask_prefix):
    expected = {"in.no.list": "test"}
    for split in ("train", "valid"):
        text = (data / f"MSRA-B/{split}_cvpr2013.txt").read_text()
        (tmp_path / f"{split}_cvpr2013.txt").write_text(text)
        stems = [entry.removesuffix(".png") for entry in text.splitlines()]
        expected |= dict.fromkeys(stems[::20] + [stem for stem in stems if "." in stem], split)
    write_files(
        tmp_path,
        colour=[f"{photo_prefix}{stem}.jpg" for stem in expected],
        grey=[f"{mask_prefix}{stem}.png" for stem in expected],
    )
    assert scan_splits(tmp_path) == {f"{photo_prefix}{stem}.jpg": split for stem, split in expected.items()}
    assert all(scan_pairs(tmp_path).values())
