"""Where a run's MLflow artifacts are in its workspace. This does not import MLflow, which takes seconds."""

import sqlite3
from contextlib import closing
from pathlib import Path

from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace

ROUND_IMAGE_NAME = "photos-maps-prediction-variance.png"
REPORT_DIRECTORY = "report"
PICTURES_NAME = "pictures.zip"
MODEL_NAME = "model"
DIRECTORIES_QUERY = """
WITH own_runs AS (SELECT run_uuid FROM tags WHERE key = 'unsal.id' AND value = ?)
SELECT run_uuid FROM own_runs
UNION ALL SELECT 'models/' || model_id FROM logged_models WHERE source_run_id IN own_runs
"""


def list_artifact_directories(workspace: Workspace, record: RunRecord) -> list[Path]:
    """Return the directories of the parent run, child runs and model. Without a readable database, there are none."""
    try:
        with closing(sqlite3.connect(f"{workspace.mlflow_database.as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(DIRECTORIES_QUERY, [record.id]).fetchall()
    except sqlite3.Error:
        return []
    return [path for (name,) in rows if (path := workspace.mlflow_artifacts / name).is_dir()]
