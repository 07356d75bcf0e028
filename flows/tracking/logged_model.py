"""Logs a finished model to MLflow, with the code and the requirements that load it."""

from contextlib import redirect_stderr
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model
from mlflow.pyfunc import save_model

import unsal
from unsal.flows.tracking.artifacts import MODEL_NAME
from unsal.flows.tracking.failures import tolerate_failure
from unsal.flows.tracking.tracker import Tracker

REQUIREMENTS = (
    *("filelock", "mlflow", "numpy", "pandas", "pydantic"),
    *("imagecodecs", "opencv-contrib-python-headless", "pi-heif", "pillow", "tifffile"),
    *("onnx", "onnxruntime", "safetensors", "timm", "torch", "torchvision"),
)


@tolerate_failure
def log_model(tracker: Tracker, model_path: Path) -> None:
    """Log `model_path` as `runs:/<id>/model` unless that is complete. MLflow's global state is not changed."""
    client, run_id = tracker.client, tracker.run_id
    query = f"source_run_id = '{run_id}' AND name = '{MODEL_NAME}'"
    matches = client.search_logged_models([tracker.experiment_id], query)
    model = matches[0] if matches else client.create_logged_model(tracker.experiment_id, MODEL_NAME, run_id)
    if model.status == LoggedModelStatus.READY:
        return
    # MLflow would print a progress bar for the copy, and a warning that the model has no schema.
    with TemporaryDirectory() as directory, redirect_stderr(StringIO()):
        save_model(
            directory,
            mlflow_model=Model(run_id=run_id, model_id=model.model_id, model_uuid=model.model_id),
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"weights": model_path.resolve().as_uri()},
            # No package index has unsal. MLflow's copy follows symbolic links and omits __pycache__.
            code_paths=[str(Path(unsal.__file__).parent)],
            # A build such as torch's +cpu is not on PyPI.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in sorted(REQUIREMENTS)],
        )
        client.log_model_artifacts(model.model_id, directory)
    outputs = client.get_run(run_id).outputs
    if not (outputs and outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    client.finalize_logged_model(model.model_id, "READY")
