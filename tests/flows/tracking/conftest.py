"""A tracked job on a real MLflow store, and `unsal ui` serving a copy of it."""

import re
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
import torch
from mlflow import MlflowClient

from unsal.flows.runtime import console
from unsal.flows.tracking.artifacts import ROUND_IMAGE_NAME
from unsal.flows.tracking.backend import check_tracking
from unsal.flows.tracking.logged_model import log_model
from unsal.flows.tracking.tracker import Tracker
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.storage.run_records import RoundRecord, RunRecord, load_run_records
from unsal.storage.workspace import Workspace

SPECIAL_NAME = "set #2?a=b 100% %20 'x' \"y\" [z]* é"
PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
COMPLETE_LOG = {
    "statuses": ["FINISHED"] * 3,
    "loss": [(1, 0.5), (2, 0.25)],
    "epoch_loss": [[(1, 0.9), (2, 0.5)], [(1, 0.9), (2, 0.25)]],
    "artifacts": [["report"], [ROUND_IMAGE_NAME], [ROUND_IMAGE_NAME]],
    "models": ["READY"],
}


@pytest.fixture(autouse=True)
def isolate_job(tmp_path, monkeypatch):
    """Fail the test if anything is written to the current directory."""
    (current_directory := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(current_directory)
    monkeypatch.setattr(console, "skip_reasons", [])
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    yield
    assert list(current_directory.iterdir()) == []
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    check_tracking()  # clears this test's failures


def create_workspace(root, weights):
    workspace = Workspace.from_path(root)
    workspace.store.mkdir(parents=True)
    record = RunRecord(
        name="tiny", method="rounds", settings={"seed": 0}, fingerprint="f00d", photo_directory="/cats/images"
    )
    common = {
        "stage": 0,
        "network": "deeplab",
        "verdict": "moving",
        "statistics": {},
        "valid_losses": [],
        "seconds": 90,
    }
    record.rounds = [RoundRecord(number=number, losses=[0.9, 0.5 / number], **common) for number in (1, 2)]
    record.save(workspace)
    shutil.copyfile(weights, workspace.get_model_path(record.name))
    workspace.report.mkdir()
    workspace.get_page_path(record.name).write_text("report")
    return workspace


def _track_job(workspace):
    """Make the calls that `unsal run` makes."""
    check_tracking()
    tracker = Tracker(workspace, record := load_run_records(workspace)["tiny"])
    with tracker.track_status():
        assert tracker.get_run_link()[0].startswith("http")
        for round_record in record.rounds:
            tracker.log_round(round_record, lambda round_number: PHOTO)
        tracker.log_labellers()
        log_model(tracker, workspace.get_model_path(record.name))
        tracker.log_report(workspace.get_page_path(record.name))
    return tracker


def _summarise_log(uri, experiment_name="unsal"):
    client = MlflowClient(uri)
    experiment_ids = [client.get_experiment_by_name(experiment_name).experiment_id]
    runs = sorted(client.search_runs(experiment_ids), key=lambda run: run.data.tags["unsal.round"])

    def get_history(run, key):
        return sorted({(metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key)})

    return {
        "statuses": [run.info.status for run in runs],
        "loss": get_history(runs[0], "loss"),
        "epoch_loss": [get_history(run, "epoch_loss") for run in runs[1:]],
        "artifacts": [[artifact.path for artifact in client.list_artifacts(run.info.run_id)] for run in runs],
        "models": [model.status for model in client.search_logged_models(experiment_ids)],
    }


@pytest.fixture(scope="session")
def track_job():
    return _track_job


@pytest.fixture(scope="session")
def assert_complete_log():
    """A function that checks what `track_job` has logged. Keyword arguments replace entries of COMPLETE_LOG."""

    def assert_log(uri, experiment_name="unsal", **expected):
        assert _summarise_log(uri, experiment_name) == COMPLETE_LOG | expected

    return assert_log


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    network = build_network(NetworkConfig("deeplab", "test_resnet", 32))
    torch.nn.init.normal_(network.pyramid[0].weight, std=0.1, generator=torch.Generator().manual_seed(0))
    Model(network, 32).save(file := tmp_path_factory.mktemp("weights") / "model.safetensors")
    return file


@pytest.fixture(scope="session")
def tracked(tmp_path_factory, weights):
    """A job that has finished in a workspace whose path has special characters."""
    workspace = create_workspace(tmp_path_factory.mktemp("tracked") / SPECIAL_NAME / "workspace", weights)
    return SimpleNamespace(workspace=workspace, run_id=_track_job(workspace).run_id)


@pytest.fixture
def workspace(tmp_path, weights):
    return create_workspace(tmp_path / "workspace", weights)


@pytest.fixture
def copied_workspace(tmp_path, tracked):
    return Workspace.from_path(shutil.copytree(tracked.workspace.root, tmp_path / "copy"))


SERVE_UI = """
import sys
from unsal.flows.tracking.ui import serve_ui
from unsal.storage.workspace import Workspace
serve_ui(Workspace.from_path(sys.argv[1]), 0)
"""


@pytest.fixture(scope="session")
def ui(tmp_path_factory, tracked):
    """`unsal ui` on a copy of the tracked workspace."""
    directory = tmp_path_factory.mktemp("ui")
    workspace = Workspace.from_path(shutil.copytree(tracked.workspace.root, directory / SPECIAL_NAME))
    command = [sys.executable, "-c", SERVE_UI, workspace.root]
    with psutil.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, origin, token = re.search(
                r"((http://[\d.:]+)/\?token=([\w-]+)\S*)", process.stdout.readline()
            ).groups()
            yield SimpleNamespace(process=process, workspace=workspace, url=url, origin=origin, token=token)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == 0
        finally:
            if process.poll() is None:
                process.kill()
    assert list(directory.iterdir()) == [workspace.root]


@pytest.fixture
def http_client(ui):
    with httpx.Client(base_url=ui.origin, trust_env=False, timeout=120) as client:
        yield client
