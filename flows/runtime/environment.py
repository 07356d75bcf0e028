"""Settings of a process that unsal owns: a command, or a deployment's flow run.

Libraries read the environment variables on import. The Python interface sets none: its process belongs to the caller.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEFAULT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default retries an unreachable server for four minutes
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # standard output is for results
}


def configure_environment() -> None:
    """Disable telemetry and tune torch's threads and allocator. Variables that the user has set are kept."""
    for name, value in DEFAULT_VARIABLES.items():
        os.environ.setdefault(name, value)
    # Busy-waiting threads make torch many times slower when another program needs a core. Threads that sleep at once
    # wake too slowly for small operations.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Huge pages halve the time that torch needs for the map of a large photo.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable the garbage collector in the block, where large libraries then import much faster."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
