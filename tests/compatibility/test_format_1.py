"""A workspace of release 0.1.0 opens whole. make_fixture.py describes it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
import xarray
from matplotlib import pyplot
from PIL import Image
from pycocotools.coco import COCO

from unsal import open_store, plot_photo

CHECKOUT = Path(__file__).parents[2]
RUN_NAMES = json.loads(Path(__file__).with_name("run-names.json").read_bytes())
RUNS = {"rounds": "default-rounds-a7c67c20", "supervised": "paper-bl3-dc316313"}
CORRECTED_MASK = f"unsal-workspace/masks/{RUNS['rounds']}/images/1.png"
CORRECTED_BOX = [10, 20, 30, 40]
MAP_TOLERANCE = 0.005  # mean absolute difference: the fixture was made in fp32, and some processors use bf16


@pytest.fixture
def run_command(unsal, release_directory):
    def run(command, **options):
        result = unsal(*command.split(), cwd=release_directory, **options)
        assert result.returncode == 0, result.stderr
        return result

    return run


def read_png(path):
    return np.asarray(Image.open(path)) / 255


def snapshot_results(directory):
    """The inode and modification time of annotation stored map, model and mask, which any rewrite changes."""
    patterns = ["store.zarr/labels/noisy/**/*", "store.zarr/runs/*/prediction/**/*", "runs/*/*.safetensors"]
    paths = [path for pattern in (*patterns, "masks/**/*.png") for path in directory.glob(f"unsal-workspace/{pattern}")]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths if path.is_file()}


def test_run_names_are_those_of_the_release(release_directory, compute_run_name, tmp_path):
    actual = {key: compute_run_name(release_directory / "photos", tmp_path, *key.split()) for key in RUN_NAMES}
    assert actual == RUN_NAMES and len(actual) == 15


@pytest.mark.parametrize(
    ("kind", "options"), [("rounds", "--quality fast"), ("supervised", f"--model {RUNS['supervised']}")]
)
def test_predict_gives_the_masks_of_the_release(run_command, release_directory, kind, options):
    run_command(f"predict photos --out actual/{kind} {options}")
    for index in range(5):
        actual, expected = (
            read_png(release_directory / side / kind / f"images/{index}.png") for side in ("actual", "expected")
        )
        assert np.abs(expected - 0.5).mean() > 0.1  # an untrained network predicts 0.5
        assert np.abs(actual - expected).mean() < MAP_TOLERANCE


def test_report_is_written_again(run_command, release_directory):
    shutil.rmtree(release_directory / "unsal-workspace/report")
    page = Path(run_command("report").stdout.strip())
    assert page.name == f"{RUNS['rounds']}.html" and "images/3.jpg" in page.read_text()
    assert len(list(page.with_suffix("").glob("*.jpg"))) == 5


def test_exports_hold_the_stored_maps_and_the_correction(run_command, release_directory):
    run_command("export coco --out coco.json")
    coco = COCO(release_directory / "coco.json")
    boxes = {coco.imgs[annotation["image_id"]]["file_name"]: annotation["bbox"] for annotation in coco.anns.values()}
    assert len(boxes) == 5 and boxes["images/1.jpg"] == CORRECTED_BOX
    for name, options in (("rbd", "--labeller rbd"), ("round", "--round 2")):
        run_command(f"export labels --out {name} {options}")
        truth = read_png(release_directory / "photos/masks/0.png")
        assert np.abs(read_png(release_directory / name / "images/0.png") - truth).mean() < 0.05


def test_open_store_adds_coordinates_and_attributes_without_writing(release_directory):
    workspace = release_directory / "unsal-workspace"
    store = open_store(workspace)
    assert store.attrs["default_run"] == RUNS["rounds"]
    for name in RUNS.values():
        attributes = store["runs"][name].attrs
        assert (attributes["version"], attributes["seed"]) == ("0.1.0", 0)
        assert attributes["settings"]["size"] and attributes["date"] and attributes["final_round"]
    for array in (store["labels"].noisy, store["runs"][RUNS["rounds"]].variance):
        assert (array.y.values[0], array.y.values[-1]) == (335, 0) and array.long_name
    assert not (workspace / "store.zarr/labels/y").exists()


@pytest.mark.parametrize(
    ("image", "kind", "panel_count"), [("0", "rounds", 5 + 3 * 3), ("0", "supervised", 5 + 1), ("4", "rounds", 5)]
)
def test_photos_are_plotted(release_directory, image, kind, panel_count):
    figure = plot_photo(release_directory / "unsal-workspace", f"images/{image}.jpg", RUNS[kind])
    assert sum(bool(axes.images) for axes in figure.axes) == panel_count
    pyplot.close(figure)


def test_runs_are_listed_selected_and_removed(run_command, release_directory, tmp_path):
    original = release_directory / "unsal-workspace"
    workspace, original_paths = shutil.copytree(original, tmp_path / "copy"), set(original.rglob("*"))
    table = run_command(f"runs -w {workspace}").stdout
    assert f"* {RUNS['rounds']}" in table and RUNS["supervised"] in table and "test split: F " in table

    run_command(f"runs use {RUNS['rounds']} -w {workspace}")
    correction = (release_directory / CORRECTED_MASK).read_bytes()
    assert (workspace / "masks/latest/images/1.png").read_bytes() == correction

    assert "Kept" not in run_command(f"runs remove {RUNS['rounds']} -w {workspace}").stdout
    assert not list(workspace.rglob(f"{RUNS['rounds']}*")) and not list(workspace.glob("masks/*"))
    assert [path.read_bytes() for path in workspace.glob("unsal-corrections/*/*.png")] == [correction]
    assert list(open_store(workspace)["runs"].children) == [RUNS["supervised"]]
    assert len(list(workspace.glob("mlartifacts/models/*"))) == 1
    assert set(original.rglob("*")) == original_paths


def test_ui_lists_the_runs(release_directory):
    command = [Path(sys.executable).with_name("unsal"), "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=release_directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = httpx.URL(re.search(r"http://\S+", server.stdout.readline())[0])
            with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as client:
                client.get(url).raise_for_status()
                search = url.join("/api/2.0/mlflow/runs/search")
                runs = client.post(search, json={"experiment_ids": ["1"], "max_results": 100}).json()["runs"]
        finally:
            server.kill()
    assert {run["info"]["run_name"] for run in runs} == {*RUNS.values(), "round 1", "round 2", "round 3"}


@pytest.mark.parametrize("imports", ["mlflow", "unsal, mlflow"])
def test_logged_models_load(release_directory, imports):
    """A model uses its own copy of unsal unless one is imported already. That one needs the release's quality."""
    script = f"""
import functools, glob, {imports}
if "unsal" in globals():
    unsal.Predictor.predict = functools.partialmethod(unsal.Predictor.predict, quality="fast")
for directory in glob.glob("unsal-workspace/mlartifacts/models/*/artifacts"):
    print(mlflow.pyfunc.load_model(directory).predict("photos/images/0.jpg").mean())
"""
    command = [sys.executable, "-B", "-c", script]
    result = subprocess.run(command, cwd=release_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    expected = sorted(read_png(release_directory / f"expected/{kind}/images/0.png").mean() for kind in RUNS)
    assert sorted(map(float, result.stdout.split())) == pytest.approx(expected, abs=MAP_TOLERANCE)


def test_original_commands_redo_nothing_after_source_edits(run_command, release_directory, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "*-workspace", "tests"))
    with (source / "handcrafted/rbd.py").open("a") as file:
        file.write("# An edited comment.\n")
    (settings,) = (path for path in source.glob("flows/**/*.py") if "\nclass Settings(" in path.read_text())
    settings.write_text(settings.read_text().replace("\n    seed: ", "\n    new_setting: int = 0\n    seed: ", 1))
    environment = os.environ | {"PYTHONPATH": str(source)}

    before, correction = snapshot_results(release_directory), (release_directory / CORRECTED_MASK).read_bytes()
    for kind, command in json.loads((release_directory / "commands.json").read_bytes()).items():
        result = run_command(f"{command} --set new_setting=0", env=environment)
        assert RUNS[kind] in result.stdout
        assert not re.search("Labelling|training", result.stderr)
    assert snapshot_results(release_directory) == before
    assert (release_directory / CORRECTED_MASK).read_bytes() == correction
    store = xarray.open_datatree(release_directory / "unsal-workspace/store.zarr", engine="zarr", consolidated=False)
    assert set(store["runs"].children) == set(RUNS.values())
    assert all(store[f"evaluation/{name}/training"].adaptive_f.notnull().all() for name in RUNS.values())
    assert (release_directory / "unsal-workspace/masks/latest").readlink() == Path(RUNS["rounds"])
