import csv
import json
import os

import numpy as np
import pytest
from PIL import Image

import unsal as interface
from unsal.storage.workspace import Workspace


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "nowhere"], "nowhere"),
        (["run", "--preset", "fast"], "quick, default, paper"),
        (["run", "--set", "sead=1"], "did you mean seed"),
        (["run", "--config", "missing.yaml"], "missing.yaml"),
        (["run", "--test", "nowhere"], "nowhere"),
        (["train"], "name a directory of photos"),
        (["train", "--method", "bl9"], "bl3"),
        (["predict", "."], "--out"),
        (["report"], "no finished"),
        (["evaluate", "nowhere", "--truth", "."], "no true masks"),
        (["evaluate", ".", "--truth", "s3://key:secret@bucket"], "s3://***@bucket is not on this machine"),
        (["run", "--set", "weights=https://key:secret@127.0.0.1/w"], "https://***@127.0.0.1/w is not on"),
        (["export", "coco", "--out", "s3://bucket/a.json"], "not on this machine"),
    ],
)
def test_invalid_input_prints_one_line_and_creates_no_file(unsal, tmp_path, arguments, expected):
    result = unsal(*arguments, cwd=tmp_path)
    assert result.returncode != 0 and result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert expected in line
    assert not list(tmp_path.iterdir())


def test_a_finished_command_writes_the_result_cache(finished):
    assert Workspace.from_path(finished).result_cache.exists()


def test_the_sample_never_replaces_stored_photos(unsal, workspace_copy):
    result = unsal("run", "-w", workspace_copy)
    assert result.returncode == 1 and "name that directory" in result.stderr
    assert not (workspace_copy / "sample").exists()


def test_predict_and_the_python_interface_reproduce_the_masks_of_run(unsal, finished, tmp_path):
    photos, (masks,) = finished.parent / "photos", (finished / "masks").glob("*-rounds-*")
    assert unsal("predict", photos, "--out", tmp_path, "-w", finished).returncode == 0
    assert len(list(masks.glob("*.png"))) == len(list(photos.iterdir()))
    for mask in masks.glob("*.png"):
        assert np.abs(np.asarray(Image.open(mask), int) - Image.open(tmp_path / mask.name)).mean() < 0.1

    model = interface.load(finished)
    saliency_map = model.predict(photos / "coffee.png")
    assert saliency_map.dtype == np.float32 and saliency_map.shape == Image.open(photos / "coffee.png").size[::-1]
    assert np.abs(saliency_map * 255 - np.asarray(Image.open(tmp_path / "coffee.png"))).mean() < 0.1

    with (tmp_path / "confidence.csv").open(encoding="utf-8-sig") as table:
        rows = {row["image"]: float(row["confidence"]) for row in csv.DictReader(table)}
    assert list(rows.values()) == sorted(rows.values())
    assert {"'=1+1.jpg", "<img src=x onerror=alert(1)>.jpg"} < rows.keys()
    assert rows["coffee.png"] == pytest.approx(model.confidence(photos / "coffee.png"), abs=2e-3)


def test_predict_writes_a_cutout_of_one_photo_but_never_overwrites_it(unsal, finished, tmp_path):
    photo = tmp_path / "coffee.png"
    photo.write_bytes(original := (finished.parent / "photos" / "coffee.png").read_bytes())
    result = unsal("predict", photo, "--out", tmp_path, "-w", finished)
    assert result.returncode == 1 and "coffee.png exists" in result.stderr and photo.read_bytes() == original

    assert unsal("predict", photo, "--out", tmp_path / "out", "--kind", "cutout", "-w", finished).returncode == 0
    cutout, pixels = np.asarray(Image.open(tmp_path / "out" / "coffee.png")), np.asarray(Image.open(photo))
    visible = cutout[..., 3] > 0
    assert 0.05 < visible.mean() < 0.95
    opaque = cutout[..., 3] == 255
    assert (cutout[opaque, :3] == pixels[opaque]).all() and not cutout[~visible].any()


def test_evaluate_prints_json_and_writes_curves(unsal, make_shapes, tmp_path):
    shapes = make_shapes(tmp_path, 2)
    result = unsal("evaluate", shapes / "masks", "--truth", shapes, "--json", "--curves", tmp_path / "curves.csv")
    (scores,) = json.loads(result.stdout)
    assert (scores["images"], scores["mae"], scores["iou"]) == (2, 0, 1)
    assert scores == interface.evaluate(shapes / "masks", shapes)
    assert len((tmp_path / "curves.csv").read_text(encoding="utf-8-sig").splitlines()) == 257


def test_a_second_writer_is_refused(unsal, make_shapes, tmp_path):
    with Workspace.from_path(tmp_path / "workspace").open_for_writing():
        result = unsal("label", make_shapes(tmp_path / "shapes", 1), "-w", tmp_path / "workspace")
    assert result.returncode == 1 and result.stderr.startswith("Error: Another unsal job is writing")


def test_truncated_tiff_prints_no_library_warning(unsal, model_path, tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "photo.tif", compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[:20])
    result = unsal("predict", path, "--out", tmp_path / "out", "--model", model_path, cwd=tmp_path)
    assert "cannot read" in result.stderr and "Warning" not in result.stderr


def test_version_is_printed(unsal):
    result = unsal("--version")
    assert (result.returncode, result.stdout.split()[0], result.stderr) == (0, "unsal", "")


@pytest.mark.parametrize(
    ("arguments", "unexpected_modules"),
    [
        (["--help"], {"numpy", "pydantic", "filelock"}),
        (["run", "--set", "sead=1"], {"dask", "zarr"}),
        (["run", "nowhere"], set()),
        (["train", "nowhere", "--method", "ucf"], set()),
        (["study", "nowhere"], set()),
        (["export", "onnx", "--out", "model.onnx"], set()),
    ],
)
def test_help_and_invalid_input_import_no_slow_library(unsal, tmp_path, arguments, unexpected_modules):
    result = unsal(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and "Traceback" not in result.stderr
    assert not imported & {"torch", "mlflow", "prefect", *unexpected_modules}
