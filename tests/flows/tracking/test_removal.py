"""Removing a run from MLflow."""

from pathlib import Path

import pytest

from unsal.flows.tracking.artifacts import list_artifact_directories
from unsal.flows.tracking.backend import get_tracking_uri
from unsal.flows.tracking.removal import remove_tracked_run
from unsal.flows.tracking.tracker import Tracker
from unsal.storage.run_records import load_run_records

pytestmark = pytest.mark.integration


def list_files(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


def test_removal_frees_the_artifacts_of_one_run_in_the_copy_only(
    tracked, copied_workspace, track_job, assert_complete_log
):
    original_files = list_files(tracked.workspace.mlflow_artifacts)
    record = load_run_records(copied_workspace)["tiny"]
    directories = list_artifact_directories(copied_workspace, record)
    assert len(directories) == 4
    record.model_copy(update={"id": "other"}).save(copied_workspace)
    tracker = track_job(copied_workspace)
    for _ in range(2):
        remove_tracked_run(copied_workspace, record)
    assert not any(map(Path.exists, directories))
    assert_complete_log(get_tracking_uri(copied_workspace))
    assert {run.data.tags["unsal.id"] for run in tracker.client.search_runs([tracker.experiment_id])} == {"other"}
    assert list_files(tracked.workspace.mlflow_artifacts) == original_files


def test_removal_keeps_a_registered_model_and_the_users_artifacts(copied_workspace):
    tracker = Tracker(copied_workspace, load_run_records(copied_workspace)["tiny"])
    (model,) = tracker.client.search_logged_models([tracker.experiment_id])
    tracker.client.create_registered_model("cats")
    tracker.client.create_model_version("cats", model.artifact_location)
    (copied_workspace.mlflow_artifacts / tracker.run_id / "artifacts/notes.txt").write_text("mine")
    remove_tracked_run(copied_workspace, tracker.record)
    assert tracker.client.search_runs([tracker.experiment_id]) == []
    assert Path.from_uri(model.artifact_location).joinpath("MLmodel").is_file()
    assert [path.name for path in list_files(copied_workspace.mlflow_artifacts / tracker.run_id)] == ["notes.txt"]


def test_removal_creates_no_database_and_reports_a_damaged_one(workspace, capsys):
    record = load_run_records(workspace)["tiny"]
    assert remove_tracked_run(workspace, record)
    assert list_artifact_directories(workspace, record) == [] and not workspace.mlflow_database.exists()
    workspace.mlflow_database.write_text("not SQLite" * 100)
    assert not remove_tracked_run(workspace, record)
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot be read" in line and list_artifact_directories(workspace, record) == []


def test_removal_leaves_an_external_store_unchanged(tracked, workspace, monkeypatch, assert_complete_log):
    uri = get_tracking_uri(tracked.workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert remove_tracked_run(workspace, load_run_records(tracked.workspace)["tiny"])
    assert_complete_log(uri)
