"""`unsal export onnx`: a model as one ONNX file."""

from pathlib import Path

from unsal.flows.runtime.console import logger
from unsal.flows.runtime.environment import suspend_gc
from unsal.storage.atomic import write_atomically
from unsal.storage.outputs.new_paths import check_new_file
from unsal.storage.run_records import find_model_file
from unsal.storage.workspace import Workspace


def export_onnx(workspace: Workspace, output_path: Path, model: str | None = None) -> None:
    """Write `model` to the new file `output_path`. It is a run name or a file; by default, the default run."""
    check_new_file(output_path)
    model_path = find_model_file(workspace, model)
    with suspend_gc():  # after the checks, since torch takes seconds to import
        from unsal.learner.model import Model
        from unsal.learner.onnx_export import write_onnx

    loaded_model = Model.load(model_path, "cpu")
    with write_atomically(output_path) as temporary_path:
        temporary_path.touch()  # fails before the slow conversion if the directory is not writable
        logger.info(f"Converting {model_path}")
        write_onnx(loaded_model, temporary_path)
