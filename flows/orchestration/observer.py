"""What Prefect's UI shows of a flow run: its name, wait, log, progress, scores and link to MLflow."""

import logging
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Task, artifacts, get_client, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from unsal.flows.config.settings import EXECUTION_SETTINGS
from unsal.flows.orchestration.links import get_link_key
from unsal.flows.orchestration.workspace_queue import send_heartbeats, wait_in_queue
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.observer import Observer, install_observer
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import WorkspaceBusyError, redact_secrets
from unsal.storage.workspace import Workspace

UPDATE_INTERVAL_SECONDS = 2
MAX_NAME_LENGTH = 120
GENERATED_NAME = re.compile(r"[a-z]+-[a-z]+", re.IGNORECASE)  # by the server or by the form, such as "tasty-trout"


def format_flow_run_name() -> str:
    """Return a name for the current flow run, such as "rounds on cats, quick, bl1, seed=1 (3f2a)".

    The last part is the end of its ID, which separates flow runs with equal parameters. A name that the user
    chose is kept.
    """
    if flow_run.name and not GENERATED_NAME.fullmatch(flow_run.name):
        return flow_run.name
    parameters = flow_run.parameters
    subject = f"{flow_run.flow_name} on {_format_value(parameters.get('photos') or parameters['workspace'])}"
    choices = map(parameters.get, ("preset", "method", "kind"))
    details = [choice for choice in choices if choice not in (None, flow_run.flow_name)]
    if parameters.get("seeds", 1) != 1:
        details.append(f"{parameters['seeds']} seeds")
    settings = (parameters.get("settings") or {}).items()
    details += [f"{name}={_format_value(value)}" for name, value in settings if name not in EXECUTION_SETTINGS]
    # Prefect rejects the first five characters, and its command parses [...] as a style.
    name = re.sub(r"[/%&<>\[\]]", "_", ", ".join([subject, *details]))
    name = name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 1]}…"
    return f"{name} ({str(flow_run.id)[-4:]})"


def _format_value(value: Any) -> str:
    """Return a parameter's value for a flow run's name. A path or URL is reduced to its last component."""
    if isinstance(value, list | tuple):
        return "+".join(map(_format_value, value))
    return redact_secrets(str(value)).rstrip("/").rpartition("/")[2][:60]


@contextmanager
def observe_flow_run() -> Iterator[None]:
    """Send the stages, events and log messages of the block to the current flow run."""
    logger.addHandler(observer := PrefectObserver())
    try:
        with install_observer(observer), send_heartbeats(UUID(flow_run.id)):
            yield
    finally:
        logger.removeHandler(observer)
    observer.set_progress(100, "Done")


class PrefectObserver(Observer, logging.Handler):
    """Runs stages as tasks, publishes events as artifacts, and copies log messages to the flow run's log."""

    def __init__(self) -> None:
        super().__init__()
        self._run_logger = get_run_logger()  # here, since a pipeline's threads lack Prefect's context
        self._title, self._next_update_time = "", 0.0
        self._flow_run_id = UUID(flow_run.id)
        self._has_waited = False
        self._link_key: str | None = None
        self._progress_id: Any = artifacts.create_progress_artifact(0, description="Starting")

    def emit(self, record: logging.LogRecord) -> None:
        self._run_logger.log(record.levelno, "%s", record.getMessage())

    def wrap_stage[**P, R](self, function: Callable[P, R], run_name: str | None) -> Callable[P, R]:
        return Task(function, cache_policy=NO_CACHE, task_run_name=run_name)

    def wait_for_workspace(self, workspace: Workspace) -> None:
        """Wait without acquiring the lock, so that a queued flow run has not yet imported torch."""

        def is_unlocked() -> bool:
            with suppress(WorkspaceBusyError), workspace.lock():
                return True
            return False

        if not self._has_waited:  # a study has several jobs
            wait_in_queue(self._flow_run_id, workspace.root, lambda: not workspace.exists or is_unlocked())
            self._has_waited = True

    @contextmanager
    def open_workspace(self, workspace: Workspace) -> Iterator[None]:
        """Wait again if a command has acquired the lock since `wait_for_workspace`, or if an S3 store is leased."""

        def try_lock() -> bool:
            with suppress(WorkspaceBusyError):
                stack.enter_context(workspace.open_for_writing())
                return True
            return False

        with ExitStack() as stack:
            if not try_lock():
                wait_in_queue(self._flow_run_id, workspace.root, try_lock)
            yield

    @contextmanager
    def track_workspace(self, root: Path) -> Iterator[None]:
        """Mark the workspace's previous flow run as crashed if its process was killed.

        Only a killed process leaves its marker file behind. A copy of the workspace may hold the marker of a live
        process, so the marker also identifies the host and `root`.
        """
        self._link_key = get_link_key(root)
        marker, location = root / ".flow-run", compute_fingerprint(socket.gethostname(), str(root))
        if marker.exists():
            previous_id, _, previous_location = marker.read_text().partition(" ")
            if previous_location == location and previous_id != flow_run.id:  # a retry keeps its id
                _mark_crashed(UUID(previous_id))
        marker.write_text(f"{flow_run.id} {location}")
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    def update_progress(self, title: str, completed: int, total: int) -> None:
        if title != self._title or completed == total or time.monotonic() > self._next_update_time:
            self._title, self._next_update_time = title, time.monotonic() + UPDATE_INTERVAL_SECONDS
            description = _format_code_span(f"{title}: {completed:,} of {total:,}")
            self.set_progress(100 * completed // max(total, 1), description)

    def set_progress(self, percent: int, description: str) -> None:
        """Update the progress artifact. `description` is Markdown."""
        artifacts.update_progress_artifact(self._progress_id, percent, description=description)

    def publish_link(self, title: str, url: str, advice: str | None = None) -> None:
        link_text = f"{title} in MLflow"
        key = self._link_key if advice else None  # a link without advice is to an external server
        artifacts.create_link_artifact(url, link_text, key, description=f"{link_text}. {advice or ''}".strip())

    def publish_scores(self, title: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Create a table artifact. The UI shows its cells as plain text, so they need no escaping."""
        if rows:
            table = [
                {key: round(cell, 4) if isinstance(cell, float) else cell for key, cell in row.items()} for row in rows
            ]
            artifacts.create_table_artifact(table, description=f"Scores of {title}")


def _mark_crashed(flow_run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):  # deleted, or on another server
        if client.read_flow_run(flow_run_id).state_type in (StateType.RUNNING, StateType.CANCELLING):
            client.set_flow_run_state(flow_run_id, Crashed(message="Its process was killed"), force=True)


def _format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span. Escaping cannot stop a name such as "www.a.b" from becoming a link."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"
