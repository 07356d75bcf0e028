from pathlib import Path

import numpy as np
import pytest
import supervision
import yaml

from unsal.flows.export.yolo import format_label
from unsal.storage.errors import InputError

STEMS = {"cats/ring.jpg": "cats__ring", "small.png": "small.png", "small.webp": "small.webp"}


def test_supervision_reads_the_exact_masks_and_upright_photos(shapes, tmp_path):
    (shapes.photo_directory / "val.txt").write_text("rotated.jpg\n")
    (shapes.photo_directory / "train.txt").write_text("\n".join(set(shapes.masks) - {"rotated.jpg"}), encoding="utf-8")
    shapes.run_command("export", "yolo", "--out", root := tmp_path / "yolo")
    config = yaml.safe_load((root / "data.yaml").read_text())
    assert config == {"train": "images/train", "val": "images/val", "names": {0: "foreground"}}
    masks = {}
    for split in ("train", "val"):
        paths = root / "images" / split, root / "labels" / split, root / "data.yaml"
        for path, pixels, detections in supervision.DetectionDataset.from_yolo(*map(str, paths)):
            masks[Path(path).stem] = detections.mask.any(axis=0) if detections else np.zeros(pixels.shape[:2], bool)
    np.testing.assert_equal(masks, {STEMS.get(name, Path(name).stem): mask for name, mask in shapes.masks.items()})
    assert ((pixels[..., 2] > 170) == shapes.masks["rotated.jpg"]).mean() > 0.99  # the only photo in `val`
    assert (root / "images/train/ring.jpg").read_bytes() == (shapes.photo_directory / "ring.jpg").read_bytes()


def test_vertices_select_the_same_pixel_when_truncated_or_rounded():
    mask = np.zeros((3001, 3999), bool)
    mask[-3:, -3:] = True
    vertices = np.float32(format_label(mask).split()[1:]).reshape(-1, 2) * mask.shape[::-1]
    assert vertices.astype(int).tolist() == np.rint(vertices).tolist()
    assert vertices.astype(int).max(axis=0).tolist() == [3998, 3000]


def test_training_photos_replace_an_empty_validation_split(shapes, tmp_path):
    shapes.run_command("export", "yolo", "--out", tmp_path / "yolo")
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["val"] == "images/train"


def test_failed_export_leaves_no_directory(shapes, tmp_path):
    with pytest.raises(InputError, match="among the photos"):
        shapes.run_command("export", "yolo", "--out", shapes.photo_directory / "yolo")
    (shapes.workspace.masks / "run/rotated.png").write_text("not a PNG")
    with pytest.raises(InputError, match=r"rotated\.png"):
        shapes.run_command("export", "yolo", "--out", tmp_path / "exports/yolo")
    assert not list((tmp_path / "exports").iterdir())
