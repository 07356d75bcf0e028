"""The address of `unsal ui`: the port on which it last served a workspace, and the routes of MLflow's pages."""

from contextlib import suppress

from mlflow import MlflowClient

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.run_records import RunRecord, load_run_records
from unsal.storage.workspace import Workspace

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
PORT_FILE_NAME = ".ui-port"


def save_port(workspace: Workspace, port: int) -> None:
    """Record `port` for the links of later jobs, unless the workspace is missing or read-only."""
    if workspace.exists:
        with suppress(OSError), write_atomically(workspace.root / PORT_FILE_NAME) as temporary_path:
            temporary_path.write_text(str(port))


def read_origin(workspace: Workspace) -> str:
    """Return the origin at which `unsal ui` last served the workspace, or else its default one."""
    port = DEFAULT_PORT
    with suppress(OSError, ValueError):
        port = int((workspace.root / PORT_FILE_NAME).read_text())
    return f"http://{HOST}:{port}"


def format_run_route(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}"


def find_start_route(client: MlflowClient, workspace: Workspace, run_name: str | None = None) -> str:
    """Return the route of the charts of a run's rounds, or of the experiments if no round is logged yet.

    The default is the run last requested or selected, even if unfinished. Methods with a single round come last.
    Raises InputError if MLflow has no round of `run_name`.
    """
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    records: list[RunRecord] = []
    with suppress(InputError):  # MLflow's records are readable without them
        records = sorted(load_run_records(workspace).values(), key=_rank_record, reverse=True)
    for record in records:
        if record.kept_rounds and run_name in (None, record.name):
            query = f"tags.`unsal.id` = '{record.id}' and tags.`unsal.round` = '0'"
            for run in client.search_runs(experiment_ids, query):
                return f"{format_run_route(run.info.experiment_id, run.info.run_id)}/model-metrics"
    if run_name is not None:
        raise InputError(f"MLflow has no rounds of a run called {run_name!r}: 'unsal runs' lists the workspace's runs")
    return "#/experiments"


def _rank_record(record: RunRecord) -> tuple[bool, float]:
    dates = filter(None, (record.requested or record.finished, record.selected))
    return record.method == "rounds" or bool(record.selected), max((date.timestamp() for date in dates), default=0)
