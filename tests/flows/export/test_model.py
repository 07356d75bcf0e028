"""A run's model in other software: ONNX Runtime and MLflow."""

import subprocess
import sys

import mlflow
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from unsal.flows.tracking.backend import get_tracking_uri, update_artifact_locations
from unsal.flows.tracking.logged_model import log_model
from unsal.flows.tracking.tracker import Tracker
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.storage.run_records import find_finished_run, find_model_file
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)


@pytest.fixture
def model(workspace):
    network = build_network(NetworkConfig("deeplab", "test_resnet", 32))
    torch.nn.init.normal_(network.pyramid[0].weight, std=0.1, generator=torch.Generator().manual_seed(0))
    Model(network, 32).save(find_model_file(workspace))
    return Model.load(find_model_file(workspace))


def test_onnx_export_matches_the_model_of_the_latest_run(export, model):
    (saliency_map,) = onnxruntime.InferenceSession(export("onnx")).run(["map"], {"photo": PIXELS})
    assert np.abs(saliency_map - model.predict(PIXELS).map).mean() < 0.002


LOAD_SCRIPT = """
import pathlib, sys, mlflow, numpy, pandas, PIL.Image
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(f"runs:/{sys.argv[2]}/model")
assert pathlib.Path(sys.modules["unsal.learner"].__file__).parents[2].name == "code"
photo = numpy.asarray(PIL.Image.open("photo.png"))
batches = [["photo.png", photo], photo[None], pandas.DataFrame({"path": ["photo.png"]})]
maps = [model.predict("photo.png"), model.predict(photo), *(item for batch in batches for item in model.predict(batch))]
numpy.save("maps.npy", maps)
"""


def test_mlflow_model_loads_in_a_new_process_after_a_move(workspace, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracker = Tracker(workspace, find_finished_run(workspace))
    tracker.client.create_logged_model(tracker.experiment_id, "model", tracker.run_id)  # as after a SIGKILL
    for _ in range(2):
        log_model(tracker, find_model_file(workspace))
    assert [logged.status for logged in tracker.client.search_logged_models([tracker.experiment_id])] == ["READY"]
    assert mlflow.active_run() is None
    assert not mlflow.is_tracking_uri_set()
    assert list(tmp_path.iterdir()) == [workspace.root]
    assert not list(workspace.mlflow_artifacts.rglob("*.pkl"))
    assert "unsal" not in next(workspace.mlflow_artifacts.rglob("requirements.txt")).read_text()

    moved = Workspace.from_path(workspace.root.rename(tmp_path / "moved"))
    update_artifact_locations(moved)
    Image.fromarray(PIXELS).save("photo.png")
    subprocess.run([sys.executable, "-c", LOAD_SCRIPT, get_tracking_uri(moved), tracker.run_id], check=True)
    np.testing.assert_allclose(np.load("maps.npy"), [model.predict(PIXELS).map] * 6, atol=1e-5)
