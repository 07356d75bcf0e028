"""Loading of a model file for inference."""

from pathlib import Path

from unsal.learner.model import Model, read_model_header
from unsal.learner.onnx_model import OnnxModel, is_onnx_file, read_onnx_task

type InferenceModel = Model | OnnxModel


def load_model(path: Path, device: str = "auto") -> InferenceModel:
    """Load a safetensors or ONNX file. Raises LearnerError if it is invalid or `device` is not usable."""
    return OnnxModel.load(path, device) if is_onnx_file(path) else Model.load(path, device).cast_for_inference()


def read_model_task(path: Path) -> str:
    """Return the task of a model file without building its network. Raises LearnerError if it is invalid."""
    return read_onnx_task(path) if is_onnx_file(path) else read_model_header(path)[0].task
