"""`unsal update` on a real run: what it learns from, what it stores, and when it becomes the default."""

import shutil

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image

from unsal.flows.export.coco import export_coco
from unsal.flows.pipelines.commands import update_model
from unsal.flows.runtime.console import logger
from unsal.flows.tracking.schema import get_sqlite_uri
from unsal.learner import adaptation
from unsal.learner.model import Model
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.png import encode_png
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace


@pytest.fixture
def workspace(workspace_copy, monkeypatch):
    monkeypatch.setattr(adaptation, "VIEWS_PER_CORRECTION", 4)
    return Workspace.from_path(workspace_copy)


@pytest.fixture
def photo_directory(finished, tmp_path):
    """Two of the run's photos, and the three of its test set."""
    directory = shutil.copytree(finished.parent / "shapes" / "images", tmp_path / "photos")
    for name in ("coffee.png", "astronaut.png"):
        shutil.copy(finished.parent / "photos" / name, directory)
    return directory


def correct_photo(workspace, path, shape=None):
    """Save the left half of the photo as its mask, and return the PNG."""
    mask = np.zeros(shape or Image.open(path).size[::-1], np.uint8)
    mask[:, : mask.shape[1] // 2] = 255
    CorrectionStore(workspace.corrections).save_mask(compute_file_digest(path), path.name, encode_png(mask), "edited")
    return encode_png(mask)


def test_an_update_learns_corrections_and_then_only_predicts_new_photos(
    workspace, photo_directory, finished, monkeypatch, unsal
):
    monkeypatch.setattr(adaptation.Validation, "is_worse", False)
    parent = find_finished_run(workspace)
    corrections = {name: correct_photo(workspace, photo_directory / name) for name in ("coffee.png", "000.jpg")}
    CorrectionStore(workspace.corrections).reject_mask(compute_file_digest(photo_directory / "001.jpg"), "001.jpg")

    name = update_model(str(workspace.root), str(photo_directory), [str(finished.parent / "shapes")])

    record, store = find_finished_run(workspace), RoundStore(workspace.store, name)
    assert (record.name, record.get_lineage()) == (name, {"parent": parent.name, "corrections": 2})
    assert record.sets["shapes"].rounds[2].metrics["images"] == 2  # without the corrected one
    images = store.read_column("image")
    assert images == ["000.jpg", "002.jpg", "astronaut.png", "coffee.png"]
    for round_number in (1, 2):
        label = store.read_rows("refined", round_number, [0])[0]
        assert (label[:, :160] == 1).all() and (label[:, 176:] == 0).all()
        assert store.read_rows("trust", round_number, [0, 3]).tolist() == [1, 1]
    np.testing.assert_allclose(store.read_rows("refined", 2, [1]), store.read_rows("prediction", 1, [1]), atol=0.01)
    assert (workspace.latest_masks / "coffee.png").read_bytes() == corrections["coffee.png"]
    assert not (workspace.latest_masks / "001.png").exists()
    assert "not label-free" in workspace.get_page_path(name).read_text()
    client = MlflowClient(get_sqlite_uri(workspace.mlflow_database))
    runs = client.search_runs([item.experiment_id for item in client.search_experiments()], "params.corrections = '2'")
    assert [run.data.params["parent"] for run in runs] == [parent.name] * 3
    assert update_model(str(workspace.root)) == name

    shutil.copy(finished.parent / "photos" / "rocket.jpg", photo_directory)
    (photo_directory / "val.txt").write_text("rocket.jpg")  # so the run has no photo in the train split
    calls, predict = [], Model.predict
    monkeypatch.setattr(Model, "predict", lambda *arguments: calls.append(1) or predict(*arguments))
    child = update_model(str(workspace.root))

    assert find_finished_run(workspace).get_lineage() == {"parent": name, "corrections": 2}
    assert workspace.get_model_path(child).read_bytes() == workspace.get_model_path(name).read_bytes()
    store = RoundStore(workspace.store, child)
    assert (store.read_column("image"), store.read_column("split")) == (["rocket.jpg"], ["valid"])
    assert len(calls) == 1 + len(corrections)  # which need the model's confidence
    assert len(list(workspace.latest_masks.glob("*.png"))) == 5
    assert f"parent={name}" in unsal("runs", "-w", workspace.root).stdout

    moved_directory = photo_directory.rename(photo_directory.with_name("moved"))
    with pytest.raises(InputError, match=r"no longer in .*photos: run 'unsal update PHOTOS'"):
        update_model(str(workspace.root))
    (moved_directory / "002.jpg").unlink()
    messages = []
    monkeypatch.setattr(logger, "info", messages.append)
    assert update_model(str(workspace.root), str(moved_directory)) == child
    assert find_finished_run(workspace).photo_directory == str(moved_directory)
    assert f"1 photos of {child}, such as 002.jpg" in "\n".join(messages)

    Image.new("L", (10, 10)).save(workspace.latest_masks / "astronaut.png")  # a photo outside the run's round
    with pytest.raises(InputError, match=r"astronaut\.png is not of its photo's size"):
        export_coco(workspace, workspace.root / "coco.json")


def test_a_worse_update_does_not_become_the_default(workspace, photo_directory, monkeypatch, unsal):
    def erase_object(network, *arguments, **options):
        network.probe.bias.data.fill_(-1000)
        return []

    monkeypatch.setattr(adaptation, "train_network", erase_object)
    parent = find_finished_run(workspace)
    corrections = {name: correct_photo(workspace, photo_directory / name) for name in ("coffee.png", "astronaut.png")}

    name = update_model(str(workspace.root), str(photo_directory))

    assert name != parent.name == find_finished_run(workspace).name == workspace.latest_masks.resolve().name
    assert (workspace.latest_masks / "coffee.png").read_bytes() == corrections["coffee.png"]
    assert (workspace.latest_masks / "000.png").exists()  # of a new photo
    result = unsal("update", photo_directory, "-w", workspace.root)
    assert result.returncode == 0 and name in result.stdout, result.stderr
    assert "On 1 held out of training, its IoU is 0.00" in result.stdout and "not become the default" in result.stdout


def test_a_correction_of_another_shape_is_refused(workspace, finished):
    correct_photo(workspace, finished.parent / "photos" / "coffee.png", shape=(50, 10))
    with pytest.raises(InputError, match=r"mask of coffee\.png has 10 x 50 pixels"):
        update_model(str(workspace.root))


def test_an_update_needs_a_run_and_keeps_its_settings(tmp_path):
    with pytest.raises(InputError, match="make one with 'unsal run'"):
        update_model(str(tmp_path))
    with pytest.raises(InputError, match="cannot change the setting size"):
        update_model(str(tmp_path), settings={"size": 140})
