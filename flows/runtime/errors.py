"""Messages for errors that the user can correct. Any other error is a bug, and keeps its traceback."""

from unsal.learner.errors import LearnerError
from unsal.storage.errors import InputError

RESUME_HINT = "the same command resumes from here"
DISK_FULL = ("No space left on device", "Disk quota exceeded", "disk is full")  # the last is SQLite's
# torch and OpenCV raise no MemoryError, so these are substrings of their messages.
GPU_OUT_OF_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "_ALLOC_FAILED", "MPS backend out of memory")
CPU_OUT_OF_MEMORY = ("DefaultCPUAllocator", "std::bad_alloc", "(-4:Insufficient memory)")
SERVICE_BY_PACKAGE = {
    "botocore": "S3",
    "distributed": "Dask",
    "mlflow": "MLflow",
    "sqlalchemy": "MLflow",
    "httpx": "Prefect",
    "prefect": "Prefect",
}


def flatten_message(error: BaseException) -> str:
    """Return the message of `error` on one line."""
    return " ".join(str(error).split())


def describe_error(error: Exception) -> str | None:
    """Return the message to show for `error`, or None if the user cannot correct it."""
    message = flatten_message(error)
    if any(substring in message for substring in DISK_FULL):
        return f"The disk is full: free some space, and {RESUME_HINT}"
    if service := SERVICE_BY_PACKAGE.get(type(error).__module__.partition(".")[0]):
        return f"{service} has failed ({message[:300]}). Once it works, {RESUME_HINT}"
    if isinstance(error, InputError | LearnerError | OSError):
        return str(error)
    if any(substring in message for substring in GPU_OUT_OF_MEMORY):
        return f"Out of GPU memory: free some or choose device cpu, and {RESUME_HINT}"
    if isinstance(error, MemoryError) or any(substring in message for substring in CPU_OUT_OF_MEMORY):
        return f"Out of memory: free some, and {RESUME_HINT}"
    return None
