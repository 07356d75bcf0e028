"""Prediction with a file that `unsal export onnx` wrote, in ONNX Runtime on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unsal.learner.errors import LearnerError
from unsal.learner.model import Prediction
from unsal.learner.onnx_runtime import create_session
from unsal.learner.quality import DEFAULT_QUALITY, Quality

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# Exported files have no metadata, so the name, type and rank of their inputs and outputs identify them.
SIGNATURE = [("photo", "UINT8", 3), ("map", "FLOAT", 2), ("confidence", "FLOAT", 0)]
SEGMENTATION_SIGNATURE = [*SIGNATURE, ("classes", "UINT8", 2)]


@dataclass(frozen=True)
class OnnxModel:
    path: Path
    task: str
    session: "InferenceSession"
    device = torch.device("cpu")

    @classmethod
    def load(cls, path: Path, device: str = "auto") -> "OnnxModel":
        """Load an exported file. Raises LearnerError for any other file, or if `device` is not the CPU."""
        if device not in ("auto", "cpu"):
            raise LearnerError(f"{path} runs only on the CPU: for device {device}, use the safetensors model")
        model_bytes = path.read_bytes()
        with _translate_errors(path):
            return cls(path, _validate_model(model_bytes), create_session(model_bytes, torch.get_num_threads()))

    def predict(self, photo: np.ndarray, quality: Quality = DEFAULT_QUALITY) -> Prediction:
        """Predict the map of `photo`, an RGB uint8 array (H, W, 3). The graph is one pass, whatever `quality` is."""
        with _translate_errors(self.path):
            saliency_map, confidence, *classes = self.session.run(None, {"photo": photo})
            if any(output.shape != photo.shape[:2] for output in (saliency_map, *classes)):
                raise ValueError("its output does not have the photo's size")
            return Prediction(saliency_map, confidence.item(), *classes)


def is_onnx_file(path: Path) -> bool:
    """Return whether `path` has the suffix of an ONNX file, or starts as an exported one does."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(11)[2:] == b"\x12\x07pytorch"  # the field producer_name


def read_onnx_task(path: Path) -> str:
    """Return "segmentation" if the file outputs classes, or else "saliency". Raises LearnerError as `load` does."""
    with _translate_errors(path):
        return _validate_model(path.read_bytes())


def _validate_model(model_bytes: bytes) -> str:
    """Return the task. Raises ValueError if the signature differs, or if the graph could refer to another file."""
    from onnx import ModelProto, NodeProto, TensorProto

    model = ModelProto.FromString(model_bytes)
    types = [(value.name, value.type.tensor_type) for value in (*model.graph.input, *model.graph.output)]
    signature = [(name, TensorProto.DataType.Name(tensor.elem_type), len(tensor.shape.dim)) for name, tensor in types]
    if signature not in (SIGNATURE, SEGMENTATION_SIGNATURE):
        raise ValueError("expected the input photo, and the outputs map and confidence")
    for message in _walk_messages(model):
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
            raise ValueError("it refers to data in another file")
        if isinstance(message, NodeProto) and message.domain:  # such as EPContext, which loads a file
            raise ValueError(f"it uses the non-standard operator {message.op_type!r}")
    return "saliency" if signature == SIGNATURE else "segmentation"


def _walk_messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and all its descendants, which covers subgraphs, attributes and sparse tensors."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _walk_messages(child)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the errors of protobuf and ONNX Runtime have no narrower base class
        cause = " ".join(str(error).split())
        if isinstance(error, MemoryError) or "bad_alloc" in cause or "Failed to allocate" in cause:
            raise MemoryError(cause) from error
        raise LearnerError(f"{path} is not from 'unsal export onnx', or is damaged: {cause[:200]}") from None
