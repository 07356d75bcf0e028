"""The creation of ONNX Runtime sessions, with telemetry disabled. No other module imports the library at run time."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def create_session(model_bytes: bytes, thread_count: int) -> "InferenceSession":
    """Return a CPU session for a serialised ONNX model."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the API acts only after the first event is sent
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a process that imported the library without the variable
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4  # it logs each error that it also raises
    options.add_session_config_entry("session.load_model_format", "ONNX")  # never its own flatbuffer format
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores between calls
    return onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"], enable_fallback=False)
