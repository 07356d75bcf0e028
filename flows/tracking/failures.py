"""Keeps MLflow failures from failing a job. Tracking is idempotent, so repeating the command logs what is missing."""

import textwrap
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace

from requests import ConnectionError, Timeout
from requests.exceptions import RetryError

from unsal.flows.runtime.console import log_skipped
from unsal.storage.errors import InputError, redact_secrets

MAX_CAUSE_LENGTH = 300

_state = SimpleNamespace(failure_reported=False, server_unavailable=False)  # of the current job


def reset_failures() -> None:
    """Clear the failures of the previous job in this process."""
    _state.failure_reported = _state.server_unavailable = False


def tolerate_failure[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result | None]:
    """Make `function` return None instead of raising. Only a job's first failure is reported.

    Later calls still run, since a server that rejects models or artifacts may accept metrics. They are skipped once
    the server is unavailable, since each would wait for its own retries and timeouts.
    """

    @wraps(function)
    def call_function(*args: Params.args, **kwargs: Params.kwargs) -> Result | None:
        if _state.server_unavailable:
            return None
        try:
            return function(*args, **kwargs)
        except Exception as error:
            # MLflow raises its own exception while it handles that of requests.
            _state.server_unavailable = isinstance(error.__context__, ConnectionError | Timeout | RetryError)
            if not _state.failure_reported:
                _state.failure_reported = True
                advice = "The job continues; once this is fixed, the same command logs what is missing"
                log_skipped(f"{describe_error(error)}. {advice}", "MLflow tracking failed")
            return None

    return call_function


def describe_error(error: Exception) -> str:
    """Return one line without credentials."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error.__context__, ConnectionError | Timeout):
        return f"no connection to the server at MLFLOW_TRACKING_URI ({type(error.__context__).__name__})"
    message = (str(error) or repr(error)).partition("Response body: '<")[0]  # without a server's HTML error page
    return textwrap.shorten(redact_secrets(message), MAX_CAUSE_LENGTH).rstrip(".")
