"""The order in which flow runs write to one workspace: that of their submission.

Only the workspace's lock guarantees a single writer. This module decides which of the waiting flow runs tries it next.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import PrefectException
from prefect.states import Running

from unsal.flows.runtime.console import logger

POLL_SECONDS = 3
HEARTBEAT_SECONDS = 15
STALE_AFTER = timedelta(seconds=60)  # without a heartbeat; a killed flow run stays Running
WRITER_FLOW_NAMES = ["run", "label", "rounds", "supervised", "update", "study"]


@contextmanager
def send_heartbeats(flow_run_id: UUID) -> Iterator[None]:
    """Keep the flow run's position in the queue during the block, however long it takes to reach the lock."""

    def send_until_stopped() -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            with suppress(httpx.HTTPError, PrefectException):  # the server may restart during a run of hours
                _send_heartbeat(client, flow_run_id)

    stopped = threading.Event()
    with get_client(sync_client=True) as client, ThreadPoolExecutor(1) as executor:
        executor.submit(send_until_stopped)
        try:
            yield
        finally:
            stopped.set()


def wait_in_queue(flow_run_id: UUID, root: Path, try_lock: Callable[[], bool]) -> None:
    """Return once no earlier flow run is about to use the workspace at `root`, and `try_lock` returns True.

    Until then the flow run's state is named Waiting. Its type remains RUNNING, so a worker can cancel it.
    """
    with get_client(sync_client=True) as client:

        def is_ready() -> bool:
            return not has_predecessor(client, flow_run_id) and try_lock()

        if is_ready():
            return
        logger.info(f"Waiting for another job to finish with {root}")
        client.set_flow_run_state(flow_run_id, Running(name="Waiting", message="Another job is using the workspace"))
        while True:
            time.sleep(POLL_SECONDS)
            try:
                if is_ready():
                    break
            except httpx.TransportError:  # the server may restart during a wait of hours
                continue
        client.set_flow_run_state(flow_run_id, Running())
        logger.info("The workspace is free")


def has_predecessor(client: SyncPrefectClient, flow_run_id: UUID) -> bool:
    """Return whether an earlier live flow run has the same parameter `workspace`."""
    _send_heartbeat(client, flow_run_id)  # `updated` is then the server's current time
    flow_run = client.read_flow_run(flow_run_id)
    active_state = filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    active_runs = client.read_flow_runs(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=WRITER_FLOW_NAMES)),
        flow_run_filter=filters.FlowRunFilter(
            state=filters.FlowRunFilterState(type=active_state),
            expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=flow_run.expected_start_time),
        ),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )
    return any(_precedes(other, flow_run) for other in active_runs)


def _send_heartbeat(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    client.set_flow_run_name(flow_run_id, client.read_flow_run(flow_run_id).name)  # sets `updated`


def _precedes(other: FlowRun, flow_run: FlowRun) -> bool:
    assert other.updated and flow_run.updated  # both by the server's clock
    return (
        Path(str(other.parameters.get("workspace"))) == Path(flow_run.parameters["workspace"])
        and (other.expected_start_time, other.id) < (flow_run.expected_start_time, flow_run.id)
        and flow_run.updated - other.updated < STALE_AFTER
    )
