"""The entry point of the `unsal` command: process setup, error reporting and the exit status."""

import atexit
import os
import sys
import warnings
from contextlib import suppress

import typer

from unsal.cli.commands import app
from unsal.flows.runtime.console import configure_logging
from unsal.flows.runtime.environment import configure_environment
from unsal.flows.runtime.errors import RESUME_HINT, describe_error
from unsal.storage.errors import redact_secrets

INTERRUPTED_STATUS = 130
TIFF_MODULE = "PIL.TiffImagePlugin"  # warns about each corrupt TIFF or EXIF tag, without naming the file
LOG_LEVEL_VARIABLES = {
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
    "DASK_DISTRIBUTED__LOGGING__DISTRIBUTED": "critical",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs a traceback for each error that it also raises
    "HF_HUB_VERBOSITY": "error",
    # For child processes. The resource tracker warns when it cleans up after a killed Dask worker.
    "PYTHONWARNINGS": f"ignore:resource_tracker,ignore:::{TIFF_MODULE}",
}


def main() -> None:
    """Run the command in `sys.argv`, and exit the process."""
    configure_process()
    # Registered first, so it runs after the libraries' exit handlers. Finalising the interpreter takes over a second.
    atexit.register(lambda: _exit_without_finalising(status))
    status = 1
    status = _run_in_torchrun() if "TORCHELASTIC_RUN_ID" in os.environ else _run_command()
    sys.exit(status)


def configure_process() -> None:
    """Set up logging, and the environment variables that libraries read on import."""
    configure_environment()
    configure_logging()
    warnings.filterwarnings("ignore", module=TIFF_MODULE)
    for name, value in LOG_LEVEL_VARIABLES.items():
        os.environ.setdefault(name, value)


def _run_in_torchrun() -> int:
    from unsal.flows.jobs.process_group import run_in_torchrun_group

    return run_in_torchrun_group(_run_command)


def _run_command() -> int:
    """Return the exit status. An error that the user can correct is one line on standard error."""
    try:
        if (status := app(standalone_mode=False) or 0) != INTERRUPTED_STATUS:
            return status
        message = f"Interrupted: {RESUME_HINT}"
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except Exception as error:
        if not (description := describe_error(error)):
            raise
        message, status = f"Error: {description}", 1
    print(redact_secrets(message), file=sys.stderr)
    return status


def _exit_without_finalising(status: int) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    os._exit(status)
