import csv
import json

import numpy as np
import pytest
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from unsal.storage.errors import InputError
from unsal.storage.images.files import read_image_size
from unsal.storage.images.png import write_png
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def read_coco_masks(path, segmentation_type=list):
    """Return each image's mask as pycocotools decodes it, after checking its box and area."""
    coco, masks = COCO(path), {}
    for image_id, image in coco.imgs.items():
        mask = np.zeros((image["height"], image["width"]), bool)
        for annotation in coco.imgToAnns[image_id]:
            mask |= coco.annToMask(annotation).astype(bool)
            assert annotation["area"] == rle.area(coco.annToRLE(annotation)) > 0
            assert annotation["bbox"] == rle.toBbox(coco.annToRLE(annotation)).tolist()
            assert (annotation["iscrowd"], type(annotation["segmentation"])) == (0, segmentation_type)
            assert annotation["category_id"] in coco.cats
        masks[image["file_name"]] = mask
    return masks


@pytest.mark.parametrize(("segmentation", "expected_type"), [("polygons", list), ("rle", dict)])
@pytest.mark.parametrize(("options", "annotation_count"), [((), 6), (("--per-object",), 9)])
def test_coco_is_exact(shapes, tmp_path, segmentation, expected_type, options, annotation_count):
    shapes.run_command("export", "coco", "--out", path := tmp_path / "a.json", "--segmentation", segmentation, *options)
    np.testing.assert_equal(read_coco_masks(path, expected_type), shapes.masks)
    assert len(COCO(path).anns) == annotation_count


def test_label_studio_converts_the_polygons(shapes, tmp_path):
    shapes.run_command("export", "coco", "--out", path := tmp_path / "coco.json")
    convert_coco_to_ls(str(path), str(tmp_path / "tasks.json"))
    assert len(json.loads((tmp_path / "tasks.json").read_text())) == len(shapes.masks)


@pytest.mark.integration
def test_coco_decodes_to_the_masks_above_min_confidence(export, mask_directory):
    mask_names = {"=1+1.jpg": "=1+1.png", "a.webp": "a.webp.png", "deep/é.jpg": "deep/é.png"}
    expected = {name: read_saliency_map(mask_directory / mask_name) > 127 for name, mask_name in mask_names.items()}
    masks = read_coco_masks(export("coco --min-confidence 0.7"))
    assert list(masks) == ["=1+1.jpg", "a.webp", "deep/é.jpg"]
    assert all(mask.any() and np.array_equal(mask, expected[name]) for name, mask in masks.items())


@pytest.mark.integration
def test_coco_applies_corrected_and_deleted_masks(export, mask_directory):
    (mask_directory / "a.jpg.png").unlink()
    Image.new("RGB", (48, 22), "red").save(mask_directory / "a.webp.png")
    write_png(mask_directory / "=1+1.png", np.ones((20, 50), np.uint8))  # low levels, not a 0/1 mask
    masks = read_coco_masks(export("coco"))
    assert "a.jpg" not in masks
    assert masks["a.webp"].all()
    assert not masks["=1+1.jpg"].any()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
@pytest.mark.integration
def test_low_levels_of_an_erased_map_are_background(export, mask_directory, mode):
    levels = np.random.default_rng(0).integers(0, 3, (22, 48), dtype=np.uint8)
    Image.fromarray(levels).convert(mode).save(mask_directory / "a.webp.png")
    assert not read_coco_masks(export("coco"))["a.webp"].any()


@pytest.mark.integration
def test_coco_rejects_a_mask_of_another_size(export, mask_directory):
    Image.new("L", (5, 5)).save(mask_directory / "a.webp.png")
    with pytest.raises(InputError, match="48 x 22"):
        export("coco")


@pytest.mark.integration
def test_coco_reads_a_table_that_a_spreadsheet_saved(export, mask_directory):
    (mask_directory / "a.jpg.png").rename(mask_directory / "'-a.png")
    table = "note;confidence;mask;image\nok;0,9;=1+1.png;=1+1.jpg\n;;;\n;1;'-a.png;'-a.jpg\n"
    (mask_directory / "confidence.csv").write_text(table)
    assert list(read_coco_masks(export("coco"))) == ["'-a.jpg", "=1+1.jpg"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"", "lists no mask"),
        (b"image,mask\na.jpg,a.jpg.png", "no column 'confidence'"),
        (b"image,mask,confidence\na.jpg,a.jpg.png", "needs a number"),
        (b"image,mask,confidence\na.jpg,a.jpg.png,nan", "needs a number"),
        (b"image,mask,confidence\na.jpg,a.jpg.png,9.123", "range 0 to 1"),
        (b"image,mask,confidence\na.jpg,a.jpg.png,0\na.jpg,a.jpg.png,1", "second row"),
        (b"image,mask,confidence\n\x81.jpg,\x81.png,1", "UTF-8"),
    ],
)
@pytest.mark.integration
def test_coco_rejects_an_invalid_table(export, mask_directory, table, message):
    (mask_directory / "confidence.csv").write_bytes(table)
    with pytest.raises(InputError, match=message):
        export("coco")


def test_command_exports_a_real_run(unsal, finished, tmp_path):
    record = find_finished_run(Workspace.from_path(finished))
    mask_directory, round_number = finished / "masks" / record.name, record.kept_rounds[-1].number
    for arguments in (("coco", "--out", "coco.json"), ("labels", "--round", round_number, "--out", "labels")):
        result = unsal("export", *arguments, "-w", finished, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    masks = read_coco_masks(tmp_path / "coco.json")
    assert json.loads((tmp_path / "coco.json").read_text())["annotations"]
    for row in csv.DictReader((mask_directory / "confidence.csv").read_text("utf-8-sig").splitlines()):
        mask = read_saliency_map(mask_directory / row["mask"].removeprefix("'")) > 127
        assert np.array_equal(masks.pop(row["image"].removeprefix("'")), mask)
    assert not masks
    label_paths = list((tmp_path / "labels").iterdir())
    assert label_paths
    assert all(read_image_size(file) == read_image_size(mask_directory / file.name) for file in label_paths)
