"""Removes a run from MLflow."""

import shutil
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from unsal.flows.runtime.console import logger
from unsal.flows.tracking import artifacts, backend
from unsal.flows.tracking.failures import describe_error
from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace


def remove_tracked_run(workspace: Workspace, record: RunRecord) -> bool:
    """Delete the runs, model and files of `record` from the workspace's MLflow store. Requires the workspace lock.

    A registered model, and artifacts that the user has logged, are kept. So is everything in an external store, which
    copies of the workspace share. Return False after logging a failure.
    """
    if not workspace.mlflow_database.exists():
        return True
    try:
        client = backend.open_workspace_database(workspace)
        experiment_ids = [experiment.experiment_id for experiment in client.search_experiments(ViewType.ALL)]
        for run in client.search_runs(experiment_ids, f"tags.`unsal.id` = '{record.id}'", ViewType.ALL):
            _delete_artifacts(workspace, record, run.info.run_id)
            client.delete_run(run.info.run_id)
            _delete_model(client, workspace, run)
    except Exception as error:
        logger.warning(f"Run {record.name} is not completely removed from MLflow: {describe_error(error)}")
        return False
    return True


def _delete_model(client: MlflowClient, workspace: Workspace, run: Run) -> None:
    query = f"source_run_id = '{run.info.run_id}' AND name = '{artifacts.MODEL_NAME}'"
    for model in client.search_logged_models([run.info.experiment_id], query):
        versions = client.search_model_versions()
        if any(model.model_id in (version.source or "") or version.run_id == run.info.run_id for version in versions):
            logger.info(f"MLflow's model {model.model_id} is kept, since it has a registered version")
        else:
            shutil.rmtree(workspace.mlflow_artifacts / "models" / model.model_id, ignore_errors=True)
            client.delete_logged_model(model.model_id)


def _delete_artifacts(workspace: Workspace, record: RunRecord, run_id: str) -> None:
    """Delete the files that `Tracker` logs, and the directories that are then empty."""
    directory = workspace.mlflow_artifacts / run_id / "artifacts"
    report = directory / artifacts.REPORT_DIRECTORY
    page_name = workspace.get_page_path(record.name).name
    for path in (directory / artifacts.ROUND_IMAGE_NAME, report / page_name, report / artifacts.PICTURES_NAME):
        path.unlink(missing_ok=True)
    for path in (report, directory, directory.parent):
        with suppress(OSError):
            path.rmdir()
