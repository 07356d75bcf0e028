"""MLflow's UI on a workspace."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from unsal.flows.runtime.http_listener import open_listener
from unsal.flows.tracking.backend import create_client, get_external_uri, get_tracking_uri
from unsal.flows.tracking.experiment import Experiment
from unsal.flows.tracking.ui_address import find_start_route, save_port
from unsal.storage.errors import InputError
from unsal.storage.workspace import Workspace

# These features start processes or send requests to other hosts. The assistant has no variable that disables it.
DISABLED_FEATURES = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
ASSISTANT_PATH = "/ajax-api/3.0/mlflow/assistant"
# A new browser would start in the GenAI pages, with a quarter of the window taken by the disabled assistant.
PREFERENCES_SCRIPT = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
</script>"""


def serve_ui(
    workspace: Workspace, port: int, run_name: str | None = None, on_listening: Callable[[str], None] | None = None
) -> None:
    """Serve in this process until Ctrl-C, to clients that have the printed token. With `port` 0, on any free port.

    The printed URL opens the rounds of `run_name`, or of the latest run. `on_listening` receives the server's origin.
    """
    uri = get_tracking_uri(workspace)
    if uri.startswith(("http", "databricks", "azureml")):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has a UI of its own: open that address")
    if not get_external_uri() and not workspace.mlflow_database.exists():
        raise InputError(f"{workspace.root} has no runs yet: make one with 'unsal run', or name another workspace")
    with open_listener(port) as listener:
        if workspace.exists:
            with suppress(InputError), workspace.lock():  # otherwise the job that holds it has done this
                # Migrates the database, updates its paths after a move, and terminates killed runs.
                _ = Experiment(workspace).experiment_id
        route = find_start_route(create_client(uri), workspace, run_name)  # raises if the schema does not match
        app = _create_app(uri, workspace)
        save_port(workspace, listener.port)
        if on_listening:
            on_listening(listener.origin)
        # With a strict cookie, links from Prefect's UI would get 401.
        listener.serve_app(app, f"MLflow is at {listener.login_url}{route}", same_site="lax")


def _create_app(uri: str, workspace: Workspace) -> ASGIApp:
    """Create the app, configured as `mlflow server` configures its workers."""
    os.environ.update(DISABLED_FEATURES)
    with warnings.catch_warnings(action="ignore"):  # MLflow imports a deprecated Starlette module
        from mlflow.server import app as flask_app
        from mlflow.server import constants, handlers
        from mlflow.server.fastapi_app import create_fastapi_app

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifact_root = workspace.mlflow_artifacts.as_uri()
    handlers.initialize_backend_stores(uri, uri, artifact_root)
    app = create_fastapi_app()
    page = Path(str(flask_app.static_folder), "index.html").read_text(encoding="utf-8")
    app.router.routes[:0] = [
        Route("/", HTMLResponse(page.replace("<head>", f"<head>{PREFERENCES_SCRIPT}", 1))),
        Mount(ASSISTANT_PATH, Response(status_code=404)),
    ]
    return app
