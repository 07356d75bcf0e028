"""One server and one workspace. Each deployed run costs seconds of imports, so each is a fixture that runs once."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from uuid import UUID

import httpx
import psutil
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from prefect import get_client, settings
from safetensors.torch import load_file

from unsal.flows.config.settings import Settings, resolve_settings
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.orchestration import flows, workspace_queue
from unsal.flows.orchestration.deployments import register_deployments
from unsal.flows.orchestration.links import update_mlflow_links
from unsal.flows.orchestration.observer import _format_code_span
from unsal.learner.weights import read_metadata, write_tensors
from unsal.storage.errors import InputError
from unsal.storage.run_records import load_run_records
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.layout import SHARD_SIZE
from unsal.storage.workspace import Workspace

PREFECT = str(Path(sys.executable).with_name("prefect"))
CHECKOUT = Path(__file__).parents[3]
MARKUP_NAME = "<b>{x} [i]%s & *a_b*"
EPOCH_COUNT = 8  # enough time to cancel
TINY_SETTINGS = {"backbone": "resnet18.a1_in1k", "size": 48, "output_stride": 16, "rounds": 1, "epochs": 1, "batch": 4}
TINY_SETTINGS |= {"workers": 1, "ucf_size": 32, "ucf_views": 4, "ucf_width": 0.125}
KILLED_FLOW = """
import os, sys
from unsal.flows.runtime.observer import get_observer
from unsal.flows.orchestration.flows import create_flow
from unsal.storage.workspace import Workspace

def kill_process(workspace: str):
    workspace = Workspace.from_path(workspace)
    with get_observer().open_workspace(workspace), get_observer().track_workspace(workspace.root):
        os.kill(os.getpid(), 9)

create_flow("killed", kill_process)(sys.argv[1])
"""


def wait_until(condition, interval=0.2):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(interval)
    return result


class PrefectServer:
    """A server, with methods that call its API and run `prefect` commands against it."""

    def __init__(self, directory, stack, start_process):
        self.stack, self.start_process, password = stack, start_process, os.urandom(8).hex()
        environment = os.environ | {
            "PREFECT_HOME": str(directory / "home"),
            "PREFECT_LOGGING_TO_API_ENABLED": "true",
            "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.5",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(directory / "ui"),
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_SERVER_API_AUTH_STRING": f"unsal:{password}",
            "PREFECT_API_AUTH_STRING": f"unsal:{password}",
        }
        self.options = {"env": environment, "cwd": directory}
        port = self.start_command("server", "start", "--host", "127.0.0.1", "--port", "0").wait_for_port()
        environment["PREFECT_API_URL"] = url = f"http://127.0.0.1:{port}/api"
        client = httpx.Client(base_url=url, auth=("unsal", password), trust_env=False, timeout=300)
        self.api = stack.enter_context(client)

    def start_command(self, *arguments):
        return self.stack.enter_context(self.start_process("prefect", *arguments, **self.options))

    def run_command(self, *arguments):
        subprocess.run([PREFECT, "--no-prompt", *arguments], check=True, timeout=600, **self.options)

    @contextmanager
    def configure_client(self):
        """Connect Prefect's client in this process to the server."""
        variables = {name: self.options["env"][name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        values = {getattr(settings, name): value for name, value in variables.items()}
        with patch.dict(os.environ, variables), settings.temporary_settings(values):
            yield

    def send_request(self, method, path, body=None):
        while (response := self.api.request(method, path, json=body)).status_code == 503:  # its SQLite is busy
            time.sleep(1)
        return response.json() if response.raise_for_status().content else None

    def post(self, path, **body):
        return self.send_request("POST", path, body)

    def read_deployments(self):
        return {deployment["name"]: deployment for deployment in self.post("deployments/filter")}

    def submit_run(self, name, state="SCHEDULED", **parameters):
        path = f"deployments/{self.read_deployments()[name]['id']}/create_flow_run"
        return self.post(path, parameters=parameters, state={"type": state})["id"]

    def submit_form(self, name, preset, texts):
        """Fill in a deployment's form in a browser. Return the new flow run's id, and the form's text."""
        if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
            pytest.skip("needs chromium on PATH")
        url = self.api.base_url.join(f"/v2/deployments/deployment/{self.read_deployments()[name]['id']}/run")
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=chromium).new_page()
            page.set_default_timeout(300_000)
            page.goto(str(url))
            page.locator("input[type=password]").fill(self.options["env"]["PREFECT_API_AUTH_STRING"])
            page.keyboard.press("Enter")
            page.get_by_label("Select preset").click()
            page.get_by_role("option", name=preset).click()
            for label, text in texts.items():  # a label is not associated with an input that is inside a tab
                field = page.locator(f"div.group:has(> div > div > label:text-matches('^{label}( |$)'))")
                field.locator("input, textarea").fill(text)
            form_text = page.locator("main").inner_text()
            with page.expect_response("**/create_flow_run") as response:
                page.get_by_role("button", name="Submit").click()
            return response.value.json()["id"], form_text

    def set_state(self, run_id, state):
        self.post(f"flow_runs/{run_id}/set_state", state={"type": state})

    def read_run(self, run_id):
        return self.send_request("GET", f"flow_runs/{run_id}")

    def wait_for_final_state(self, run_id):
        wait_until(lambda: self.read_run(run_id)["state_name"] in ("Completed", "Failed", "Crashed", "Cancelled"))
        return self.read_run(run_id)["state_name"]

    def run_deployment(self, name, **parameters):
        run_id = self.submit_run(name, **parameters)
        assert self.wait_for_final_state(run_id) == "Completed"
        return run_id

    def list_artifacts(self, run_id, kind):
        return self.post("artifacts/filter", artifacts={"flow_run_id": {"any_": [run_id]}, "type": {"any_": [kind]}})

    def read_log(self, run_id):
        return "\n".join(line["message"] for line in self.post("logs/filter", logs={"flow_run_id": {"any_": [run_id]}}))


@pytest.fixture(scope="module")
def prefect(tmp_path_factory, start_process, unsal):
    """A server after `unsal deploy`. It keeps what that and prefect.yaml register, each without prior deployments."""
    directory = tmp_path_factory.mktemp("deployed")
    with ExitStack() as stack:
        prefect = PrefectServer(directory, stack, start_process)
        result = unsal("deploy", **prefect.options)
        assert (result.returncode, result.stderr) == (0, "")
        prefect.command_deployments = prefect.read_deployments()
        for deployment in prefect.command_deployments.values():
            prefect.send_request("DELETE", f"deployments/{deployment['id']}")
        shutil.copy(CHECKOUT / "prefect.yaml", directory)
        prefect.run_command("deploy", "--all")
        prefect.yaml_deployments = prefect.read_deployments()
        with prefect.configure_client():
            register_deployments()
        yield prefect


@pytest.fixture(scope="module")
def job(tmp_path_factory, make_shapes):
    root = tmp_path_factory.mktemp("job")
    photos, test_directory = make_shapes(root / MARKUP_NAME, 4), make_shapes(root / f"test {MARKUP_NAME}", 2, seed=1)
    workspace = Workspace.from_path(root / f"workspace {MARKUP_NAME}")
    shared = {"workspace": str(workspace.root), "photos": str(photos), "preset": "paper", "settings": TINY_SETTINGS}
    short = shared | {"test": [str(test_directory)]}
    long = short | {"settings": TINY_SETTINGS | {"epochs": EPOCH_COUNT}}
    return SimpleNamespace(workspace=workspace, test_directory=test_directory, label=shared, short=short, long=long)


def read_mlflow_statuses(workspace):
    """Return the status of each MLflow run, by SQL: unsal's client would close the runs that are left running."""
    with closing(sqlite3.connect(workspace.mlflow_database)) as database:
        return dict(database.execute("SELECT run_uuid, status FROM runs"))


@pytest.fixture(scope="module")
def labelled(prefect, job, start_process, make_shapes, tmp_path_factory):
    """Three `label` runs by a worker of the queue `labelling`, which ignores the training that was submitted first.

    Two find their workspace locked, and one of those is cancelled. The third comes from the form.
    """
    directory = tmp_path_factory.mktemp("two-shards")
    photos = make_shapes(directory / "photos", SHARD_SIZE + 1)
    training_run_id = prefect.submit_run("rounds", **job.long)
    texts = {"workspace": str(directory / "workspace"), "photos": str(photos), "seed": "3"}
    form_run_id, form_text = prefect.submit_form("label", "quick", texts)
    with start_process("prefect", "worker", "start", "--pool", "unsal", "--work-queue", "labelling", **prefect.options):
        with job.workspace.open_for_writing():
            cancelled_run_id, run_id = (prefect.submit_run("label", **job.label) for _ in range(2))
            wait_until(lambda: {prefect.read_run(id)["state_name"] for id in (cancelled_run_id, run_id)} == {"Waiting"})
            prefect.set_state(cancelled_run_id, "CANCELLING")
            wait_until(lambda: prefect.read_run(cancelled_run_id)["state_name"] not in ("Cancelling", "Crashed"))
            assert prefect.wait_for_final_state(form_run_id) == "Completed"
        assert prefect.wait_for_final_state(run_id) == "Completed"
        wait_until(lambda: "Noisy maps" in prefect.read_log(run_id))  # logs are sent in batches, after the state
    state = prefect.read_run(training_run_id)["state_type"]
    return SimpleNamespace(
        run_id=run_id,
        cancelled_run_id=cancelled_run_id,
        form_run_id=form_run_id,
        form_text=form_text,
        training_run_id=training_run_id,
        state=state,
        two_shard_store=directory / "workspace" / "store.zarr",
    )


@pytest.fixture(scope="module")
def cancelled(prefect, job, labelled):
    """The state that a `rounds` run leaves when it is cancelled after its first epoch."""
    worker = psutil.Process(prefect.start_command("worker", "start", "--pool", "unsal", "--work-queue", "training").pid)
    run_id = labelled.training_run_id
    wait_until(lambda: list(job.workspace.runs.glob("*/round-1.checkpoint")), interval=0.01)
    processes = worker.children(recursive=True)
    for process in processes:  # so that the training does not end while the command starts
        process.suspend()
    prefect.run_command("flow-run", "cancel", run_id)
    for process in processes:
        process.resume()
    prefect.wait_for_final_state(run_id)
    _, alive = psutil.wait_procs(processes, timeout=60)
    wait_until(lambda: prefect.read_run(run_id)["state_name"] != "Crashed")  # a transient state if it exits slowly
    state = prefect.wait_for_final_state(run_id)
    with job.workspace.lock():
        (record,) = load_run_records(job.workspace).values()
    return SimpleNamespace(
        state=state, processes=processes, alive=alive, record=record, mlflow=read_mlflow_statuses(job.workspace)
    )


@pytest.fixture(scope="module")
def resumed(prefect, job, cancelled):
    """The id of the resumed run. The first epoch's loss is set to a sentinel, to show that it is not repeated."""
    (checkpoint,) = job.workspace.runs.glob("*/round-1.checkpoint")
    history = json.loads(read_metadata(checkpoint)["history"])
    history[0]["loss"] = 123.0
    write_tensors(checkpoint, load_file(checkpoint), {"history": json.dumps(history)})
    return prefect.run_deployment("rounds", **job.long)


def test_each_flow_is_deployed_to_its_queue(prefect):
    queues = {deployment["name"]: deployment["work_queue_name"] for deployment in prefect.post("deployments/filter")}
    training = dict.fromkeys(("run", "rounds", "supervised", "update", "study", "predict"), "training")
    assert queues == {"label": "labelling", **training}


def test_the_command_registers_the_same_deployments_as_the_yaml_file(prefect):
    def select_fields(deployments):
        generated = {"id", "created", "updated", "labels", "version", "version_info", "version_id"}
        return {name: {key: fields[key] for key in fields.keys() - generated} for name, fields in deployments.items()}

    assert select_fields(prefect.command_deployments) == select_fields(prefect.yaml_deployments)


def test_deploying_again_restores_the_entry_point_and_keeps_what_the_user_added(prefect):
    path = f"deployments/{prefect.read_deployments()['predict']['id']}"
    changes = {"parameters": {"overwrite": False}, "job_variables": {"env": {"OWN": "1"}}, "tags": ["own"]}
    changes["schedules"] = [{"schedule": {"cron": "0 0 1 1 *"}, "active": False}]
    changes |= {"work_pool_name": "unsal", "work_queue_name": "default"}
    prefect.send_request("PATCH", path, changes | {"entrypoint": "flows.main.predict"})
    with prefect.configure_client():
        register_deployments()
    deployment, original = prefect.send_request("GET", path), prefect.yaml_deployments["predict"]
    prefect.send_request("PATCH", path, {"work_pool_name": "unsal", "work_queue_name": "training"})
    assert deployment["work_queue_name"] == "default"
    assert deployment["entrypoint"] == original["entrypoint"]
    assert deployment["job_variables"]["env"] == original["job_variables"]["env"] | {"OWN": "1"}
    assert (deployment["parameters"], deployment["tags"]) == (changes["parameters"], changes["tags"])
    assert len(deployment["schedules"]) == 1


def test_each_parameter_is_described(prefect):
    deployments = prefect.read_deployments().items()
    schemas = {name: deployment["parameter_openapi_schema"]["properties"] for name, deployment in deployments}
    assert all(field["description"] for fields in schemas.values() for field in fields.values())
    assert {name for name, fields in schemas.items() if "seeds" in fields} == {"rounds", "supervised", "study"}


def test_the_form_shows_each_setting_and_submits_only_those_that_are_filled_in(prefect, labelled):
    for name, field in Settings.model_fields.items():
        assert f"{name} (Optional)" in labelled.form_text and (
            name == "preset" or field.description in labelled.form_text
        )
    assert "Default: 336; quick: 280; paper: 425" in labelled.form_text
    parameters = prefect.read_run(labelled.form_run_id)["parameters"]
    assert (parameters["preset"], parameters["settings"]) == ("quick", {"seed": 3})


@pytest.mark.parametrize(
    "overrides",
    [
        None,
        {"size": 336, "max_photos": None, "workers": None},
        {"without": "snap,paste", "ucf_scales": "0.75,1", "own_labellers": "/a.py:f,/maps"},
        {"preset": "paper", "seed": "1", "ucf_scales": 1, "keep_cache": "true"},
    ],
)
def test_settings_in_any_accepted_spelling_reach_the_pipeline_unchanged(prefect, overrides):
    resolve_settings("quick", overrides)
    run_id = prefect.submit_run("run", "CANCELLED", workspace="/unused", photos=None, test=None, settings=overrides)
    assert flows.run.validate_parameters(prefect.read_run(run_id)["parameters"])["settings"] == overrides


@pytest.mark.parametrize("parameters", [{"settings": "seed=1"}, {"preset": "fast"}, {"workspace": None}])
def test_a_parameter_of_the_wrong_type_is_rejected_at_submission(prefect, parameters):
    with pytest.raises(httpx.HTTPStatusError, match=r"409|422"):
        prefect.submit_run("run", "CANCELLED", **{"workspace": "/unused"} | parameters)


def test_a_run_on_a_locked_workspace_waits_and_can_be_cancelled(prefect, job, labelled):
    states = prefect.send_request("GET", f"flow_run_states/?flow_run_id={labelled.run_id}")
    assert [state["name"] for state in states][-4:] == ["Running", "Waiting", "Running", "Completed"]
    assert f"Waiting for another job to finish with {job.workspace.root}" in prefect.read_log(labelled.run_id)
    assert prefect.read_run(labelled.cancelled_run_id)["state_name"] == "Cancelled"


def test_runs_with_equal_parameters_have_different_names(prefect, labelled):
    for run_id in (labelled.run_id, labelled.cancelled_run_id):
        assert prefect.read_run(run_id)["name"].endswith(f" ({run_id[-4:]})")


def test_a_run_yields_to_earlier_live_runs_on_its_workspace(prefect, monkeypatch):
    submissions = [("predict", "/queue"), ("run", "/other"), ("label", "/queue"), ("rounds", "/queue/")]
    parameters = {"predict": {"photos": "/photos", "out": "/out"}, "label": {"photos": "/photos"}}
    run_ids = [
        UUID(prefect.submit_run(name, "PENDING", workspace=workspace, **parameters.get(name, {})))
        for name, workspace in submissions
    ]
    with prefect.configure_client(), get_client(sync_client=True) as client:
        assert [workspace_queue.has_predecessor(client, run_id) for run_id in run_ids] == [False, False, False, True]
        previous_update = client.read_flow_run(run_ids[-1]).updated
        monkeypatch.setattr(workspace_queue, "STALE_AFTER", timedelta(0))
        assert not workspace_queue.has_predecessor(client, run_ids[-1])
        last_update = client.read_flow_run(run_ids[-1]).updated
        assert last_update > previous_update
        monkeypatch.setattr(workspace_queue, "HEARTBEAT_SECONDS", 0.1)
        with workspace_queue.send_heartbeats(run_ids[-1]):
            wait_until(lambda: client.read_flow_run(run_ids[-1]).updated > last_update)


def test_a_worker_polls_only_its_queue(prefect, labelled):
    assert labelled.state == "SCHEDULED"
    assert "Noisy maps: 4 photos" in prefect.read_log(labelled.run_id)


def test_a_deployed_flow_starts_worker_processes(labelled):
    assert len(LabelStore(labelled.two_shard_store).read_finished_entries()) == SHARD_SIZE + 1


def test_a_relative_workspace_is_rejected(job):
    """It would be deleted with the worker's temporary directory."""
    with pytest.raises(InputError, match="workspace must be an absolute path"):
        label_directory(**job.label | {"workspace": "workspace"})


def test_a_cancelled_run_stops_cleanly(cancelled):
    assert cancelled.state == "Cancelled"
    assert cancelled.processes and not cancelled.alive
    assert not cancelled.record.rounds
    assert list(cancelled.mlflow.values()) == ["KILLED"]


def test_a_cancelled_run_resumes(prefect, job, cancelled, resumed):
    record = load_run_records(job.workspace)[cancelled.record.name]
    assert record.finished and record.id == cancelled.record.id
    assert record.rounds[0].losses[0] == 123 and len(record.rounds[0].losses) > 1
    assert [read_mlflow_statuses(job.workspace)[run_id] for run_id in cancelled.mlflow] == ["FINISHED"]


def test_a_flow_run_shows_its_name_log_progress_scores_and_link(prefect, job, cancelled, resumed):
    record = load_run_records(job.workspace)[cancelled.record.name]
    assert prefect.read_run(resumed)["name"] == (
        "rounds on _b_{x} _i__s _ *a_b*, paper, backbone=resnet18.a1_in1k, size=48, output_stride=16, rounds=1, "
        f"epochs=8, batch=… ({resumed[-4:]})"
    )
    wait_until(lambda: f"Run {record.name}: 4 photos to train on" in prefect.read_log(resumed))
    assert f"Photos: 4 in {job.label['photos']}" in prefect.read_log(resumed)
    (progress,) = prefect.list_artifacts(resumed, "progress")
    assert (progress["data"], progress["description"]) == (100, "Done")
    (table,) = prefect.list_artifacts(resumed, "table")
    rows = json.loads(table["data"])
    assert [(row["set"], row["method"]) for row in rows] == [
        (job.test_directory.name, method) for method in ("RBD", "DSR", "MC", "HS", "round 1")
    ]
    assert rows[-1]["mae"] == round(record.sets[job.test_directory.name].rounds[1].metrics["mae"], 4)
    (link,), (mlflow_run,) = prefect.list_artifacts(resumed, "markdown"), cancelled.mlflow
    assert link["data"].startswith(f"[{record.name} in MLflow](http://127.0.0.1:5000/#/experiments/1/runs/{mlflow_run}")


def test_links_follow_the_ui_of_their_workspace_to_another_port(prefect, job, resumed, tmp_path):
    (original,) = prefect.list_artifacts(resumed, "markdown")
    with prefect.configure_client():
        update_mlflow_links(job.workspace.root, "http://127.0.0.1:5001")
        update_mlflow_links(tmp_path, "http://127.0.0.1:5002")
        (link,) = prefect.list_artifacts(resumed, "markdown")
        update_mlflow_links(job.workspace.root, "http://127.0.0.1:5000")
    assert link["data"] == original["data"].replace(":5000/", ":5001/") != original["data"]


def test_an_unreachable_server_is_only_a_warning_for_links(closed_port, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PREFECT_API_URL", url := f"http://127.0.0.1:{closed_port}/api")
    with settings.temporary_settings({settings.PREFECT_API_URL: url}):
        update_mlflow_links(tmp_path, "http://127.0.0.1:5001")
    assert "The links in Prefect are not updated" in capsys.readouterr().err


def test_stages_are_tasks(prefect, resumed):
    def get_task_names():
        task_runs = prefect.post("task_runs/filter", task_runs={"flow_run_id": {"any_": [resumed]}})
        return {re.sub(r"-\w+$", "", task_run["name"]) for task_run in task_runs}

    expected = {"label_photos", "start round 1", "train round 1", "predict and update variance 1", "score round 1"}
    wait_until(lambda: len(get_task_names()) > len(expected))  # task runs are recorded asynchronously
    assert get_task_names() == expected | {"finish"}


def test_progress_stays_where_a_run_was_cancelled(prefect, labelled, cancelled):
    (progress,) = prefect.list_artifacts(labelled.training_run_id, "progress")
    completed = int(re.fullmatch(rf"` Round 1: training: (\d+) of {4 * EPOCH_COUNT} `", progress["description"])[1])
    assert progress["data"] == 100 * completed // (4 * EPOCH_COUNT) < 100


@pytest.mark.parametrize("name", [MARKUP_NAME, "`a`` ![b](c) &amp; \\", "www.example.invalid"])
def test_a_name_is_literal_text_in_markdown(name):
    (span,) = MarkdownIt().parseInline(_format_code_span(name))[0].children
    assert (span.type, span.content) == ("code_inline", name)


def test_run_completes_under_the_name_that_the_user_chose(prefect, job, cancelled, resumed):
    parameters = json.dumps(job.long)
    prefect.run_command("deployment", "run", "run/run", "--params", parameters, "--flow-run-name", "my run", "--watch")
    (flow_run,) = prefect.post("flow_runs/filter", flow_runs={"name": {"any_": ["my run"]}})
    assert flow_run["state_name"] == "Completed"
    assert len(list((job.workspace.masks / cancelled.record.name).rglob("*.png"))) == 4


def test_predict_completes(prefect, job, resumed, tmp_path):
    prefect.run_deployment(
        "predict", workspace=job.label["workspace"], photos=str(job.test_directory), out=str(tmp_path / MARKUP_NAME)
    )
    assert len(list((tmp_path / MARKUP_NAME).rglob("*.png"))) == 2


def test_supervised_completes_and_marks_a_killed_run_as_crashed(prefect, job, resumed):
    """The killed run first waits for the lock itself, as a run does if a command acquires it during its imports."""

    def read_killed_runs():
        return prefect.post("flow_runs/filter", flows={"name": {"any_": ["killed"]}})

    with job.workspace.lock():
        process = subprocess.Popen([sys.executable, "-c", KILLED_FLOW, job.workspace.root], **prefect.options)
        wait_until(lambda: [run["state_name"] for run in read_killed_runs()] == ["Waiting"])
    assert process.wait(300) == -9
    (killed,) = read_killed_runs()
    assert killed["state_name"] == "Running"
    run_id = prefect.run_deployment("supervised", **job.short)
    assert prefect.read_run(killed["id"])["state_name"] == "Crashed"
    assert ", paper, bl3, " in prefect.read_run(run_id)["name"]
    assert any(record.method == "bl3" and record.finished for record in load_run_records(job.workspace).values())


def test_study_completes(prefect, job, resumed):
    run_id = prefect.run_deployment("study", **job.short)
    assert len(list(job.workspace.report.glob("*study*.html"))) == 1
    assert len(prefect.list_artifacts(run_id, "markdown")) == 5
    methods = {f"Scores of {record.name}": record.method for record in load_run_records(job.workspace).values()}
    scored_methods = {methods[table["description"]] for table in prefect.list_artifacts(run_id, "table")}
    assert scored_methods - {"ucf"} == {"rounds", "bl1", "bl2", "bl3"}  # a UCF this small may collapse
    unfinished = [status for status in read_mlflow_statuses(job.workspace).values() if status != "FINISHED"]
    assert unfinished == ([] if "ucf" in scored_methods else ["FAILED"])
