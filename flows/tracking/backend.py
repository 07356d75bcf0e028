"""The MLflow tracking store of a workspace: its SQLite database, or an external store at MLFLOW_TRACKING_URI."""

import os
import re
import sqlite3
from contextlib import closing
from urllib.parse import unquote

from mlflow import MlflowClient

from unsal.flows.tracking.failures import reset_failures, tolerate_failure
from unsal.flows.tracking.schema import check_schema, get_sqlite_path, get_sqlite_uri, upgrade_database
from unsal.storage.workspace import Workspace

DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def get_tracking_uri(workspace: Workspace) -> str:
    """Return the external store's URI if there is one, or else that of the workspace's database."""
    return get_external_uri() or get_sqlite_uri(workspace.mlflow_database)


def get_external_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI. Its credentials are moved to other variables, since MLflow prints it in errors."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if match := re.fullmatch(r"(https?://)([^:/@]*)(?::(.*))?@(.*)", uri or ""):
        scheme, user, password, host_and_path = match.groups()
        os.environ.update(MLFLOW_TRACKING_USERNAME=unquote(user), MLFLOW_TRACKING_PASSWORD=unquote(password or ""))
        os.environ["MLFLOW_TRACKING_URI"] = uri = scheme + host_and_path
    return uri


def get_experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "unsal"


def get_artifact_location(workspace: Workspace) -> str | None:
    """Return the location for a new experiment, or None if the store chooses. A database would choose `./mlruns`."""
    uri = get_tracking_uri(workspace)
    if get_external_uri() and (database := get_sqlite_path(uri)):  # several workspaces may share it
        return database.with_name(workspace.mlflow_artifacts.name).as_uri()
    return workspace.mlflow_artifacts.as_uri() if is_database_uri(uri) else None


def is_database_uri(uri: str) -> bool:
    return re.split("[+:]", uri)[0] in DATABASE_SCHEMES


def create_client(uri: str) -> MlflowClient:
    """Return a client for `uri`. Raises InputError for a database with another schema."""
    if is_database_uri(uri):
        check_schema(uri)
    return MlflowClient(uri)


def check_tracking() -> None:
    """Probe the external store at the start of a job, so that a failure is reported before labelling."""
    reset_failures()
    if uri := get_external_uri():
        _probe_store(uri)


@tolerate_failure
def _probe_store(uri: str) -> None:
    create_client(uri).get_experiment_by_name(get_experiment_name())


def open_tracking_store(workspace: Workspace) -> MlflowClient:
    """Return a client. This may create, migrate or repair the workspace's database, so hold the workspace's lock."""
    if not (uri := get_external_uri()):
        return open_workspace_database(workspace)
    client = create_client(uri)
    if get_sqlite_path(uri) == workspace.mlflow_database.resolve():
        update_artifact_locations(workspace)
    return client


def open_workspace_database(workspace: Workspace) -> MlflowClient:
    """Return a client for the workspace's own database, whatever MLFLOW_TRACKING_URI is. Hold the workspace's lock."""
    upgrade_database(workspace.mlflow_database)
    client = create_client(get_sqlite_uri(workspace.mlflow_database))
    update_artifact_locations(workspace)
    return client


def update_artifact_locations(workspace: Workspace) -> None:
    """Rewrite MLflow's absolute artifact paths, or a moved or copied workspace would write into the original."""
    current_uri = workspace.mlflow_artifacts.as_uri()
    query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location GLOB ?"
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=30)) as database, database:
        for (previous_uri,) in database.execute(query, (f"file:*/{workspace.mlflow_artifacts.name}",)).fetchall():
            if previous_uri != current_uri:
                for table, column in ARTIFACT_COLUMNS.items():
                    database.execute(
                        f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (previous_uri, current_uri)
                    )
