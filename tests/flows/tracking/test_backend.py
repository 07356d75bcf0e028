"""Where runs and artifacts are stored: workspace paths, moves and external stores."""

import os
import sys

import numpy as np
import pytest
from mlflow import MlflowClient

from unsal.flows.runtime import console
from unsal.flows.tracking.artifacts import ROUND_IMAGE_NAME
from unsal.flows.tracking.backend import get_tracking_uri
from unsal.storage.store.layout import open_or_create_store, open_store
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration


def test_tracking_stays_inside_a_workspace_with_special_characters(tracked, assert_complete_log):
    root = tracked.workspace.root
    assert_complete_log(get_tracking_uri(tracked.workspace))
    assert len(list(root.rglob(ROUND_IMAGE_NAME))) == 2
    assert [list(parent.iterdir()) for parent in root.parents[:2]] == [[root], [root.parent]]


@pytest.mark.parametrize("name", ["set #2", "a?b=c", "a\tb", "a::b", "100% %20 'x' \"y\" [z]* é"])
def test_store_stays_inside_a_workspace_with_special_characters(tmp_path, name):
    workspace = Workspace.from_path(tmp_path / "parent" / name / "workspace")
    open_or_create_store(str(workspace.store)).create_array("values", data=np.arange(3))
    assert open_store(workspace.store)["values"][:].tolist() == [0, 1, 2]
    assert os.listdir(tmp_path / "parent") == [name]  # noqa: PTH208


def test_named_experiment_and_registered_model_follow_a_move(
    copied_workspace, tmp_path, monkeypatch, track_job, assert_complete_log
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "Ann's cats")
    tracker = track_job(copied_workspace)
    (model,) = tracker.client.search_logged_models([tracker.experiment_id])
    tracker.client.create_registered_model("cats")
    tracker.client.create_model_version("cats", model.artifact_location)
    assert_complete_log(get_tracking_uri(copied_workspace), "Ann's cats")

    moved = Workspace.from_path(copied_workspace.root.rename(tmp_path / "moved"))
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    client = track_job(moved).client
    assert_complete_log(get_tracking_uri(moved), "Ann's cats")
    assert client.get_model_version_download_uri("cats", "1").startswith(moved.mlflow_artifacts.as_uri())
    assert not copied_workspace.root.exists()


@pytest.mark.parametrize("template", ["sqlite:///{}/shared.db", "{}/mlruns"])
def test_external_local_store_holds_the_artifacts(
    workspace, tmp_path, monkeypatch, template, track_job, assert_complete_log
):
    """Otherwise a second workspace would write into the one that created the experiment."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := template.format(tmp_path / "shared"))
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    track_job(workspace)
    assert_complete_log(uri)
    assert len(list((tmp_path / "shared").rglob(ROUND_IMAGE_NAME))) == 2
    assert not workspace.mlflow_artifacts.exists() and not workspace.mlflow_database.exists()


def test_experiment_without_boto3_still_gets_metrics(copied_workspace, monkeypatch, track_job):
    client = MlflowClient(uri := get_tracking_uri(copied_workspace))
    experiment_id = client.create_experiment("on S3", "s3://bucket/artifacts")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_id)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", "invalid")  # no request, should the import succeed
    monkeypatch.setitem(sys.modules, "boto3", None)
    track_job(copied_workspace)
    assert len(console.skip_reasons) == 1 and "boto3" in console.skip_reasons[0]
    runs = client.search_runs([experiment_id])
    assert sorted((run.info.status, run.data.metrics["loss"]) for run in runs) == [
        ("FINISHED", loss) for loss in (0.25, 0.25, 0.5)
    ]
