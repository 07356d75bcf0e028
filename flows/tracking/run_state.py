"""What an MLflow SQLite database holds of one run. This does not import MLflow, which takes seconds."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from unsal.storage.locations import read_file_signatures
from unsal.storage.workspace import Workspace

# Each row ends with an artifact URI. A RUNNING run of any record is included, since the next job marks it as killed.
QUERY = """
WITH own_runs AS (SELECT run_uuid FROM tags WHERE key = 'unsal.id' AND value = :record_id)
SELECT run_uuid, status, runs.lifecycle_stage, experiments.lifecycle_stage, experiments.name, artifact_uri
FROM runs JOIN experiments USING (experiment_id)
WHERE run_uuid IN own_runs OR (status = 'RUNNING' AND :is_private)
UNION ALL
SELECT model_id, status, lifecycle_stage, NULL, name, artifact_location
FROM logged_models WHERE source_run_id IN own_runs
ORDER BY 1
"""


def read_run_state(workspace: Workspace, record_id: str) -> list[Any]:
    """Return the status and the artifact paths of the MLflow runs and models of the record with `record_id`.

    The list is empty for a tracking store that is not SQLite. Raises sqlite3.Error for a missing or damaged database.
    """
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri and not uri.startswith("sqlite:///"):
        return []
    path = Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])) if uri else workspace.mlflow_database
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        rows = database.execute(QUERY, {"record_id": record_id, "is_private": not uri}).fetchall()
        revision = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return [revision, *([*row, _list_local_artifacts(row[-1])] for row in rows)]


def _list_local_artifacts(uri: str) -> list[str]:
    paths = read_file_signatures(Path.from_uri(uri)) if uri.startswith("file:") else ()
    return sorted(path for path in paths if "__pycache__" not in path)  # loading a logged model compiles its code
