"""Batches on the user's Dask cluster."""

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from unsal.flows.runtime.console import logger
from unsal.flows.runtime.errors import RESUME_HINT, flatten_message
from unsal.storage.errors import InputError, may_contain_secret

CONNECT_TIMEOUT_SECONDS = 10


def compute_remotely[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], scheduler: str, *, sequential: bool
) -> Iterator[tuple[Batch, Result | None]]:
    """Yield each batch with its result, or with None if its workers died more often than the scheduler allows."""
    with _connect_client(scheduler) as client:
        with warnings.catch_warnings(action="ignore"):  # about large weights in `function`, which is sent once
            remote_function = client.submit(lambda value: value, function, pure=False)
        submit = partial(client.submit, operator.call, remote_function, pure=False)
        if sequential:
            yield from ((batch, _get_result(submit(batch))) for batch in batches)
            return
        if not client.nthreads():
            logger.info("The Dask scheduler at %s has no workers yet: waiting for one", scheduler)
        running = {submit(batch): batch for batch in batches}
        for future in as_completed(running, loop=client.loop):
            yield running.pop(future), _get_result(future)


def _get_result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker:
        return None
    except CancelledError:
        raise InputError(f"The connection to the Dask scheduler was lost: {RESUME_HINT}") from None
    finally:
        future.release()  # otherwise Dask would recompute a finished batch if its worker died


def _connect_client(scheduler: str) -> Client:
    """Connect to `scheduler`. The certificates for a tls:// address come from Dask's configuration."""
    if may_contain_secret(scheduler):
        raise InputError("The address of a Dask scheduler must hold no credentials")
    try:
        return Client(scheduler, set_as_default=False, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, TypeError, ValueError, RuntimeError) as error:  # TypeError: tls:// without a certificate
        raise InputError(f"No Dask scheduler answers at {scheduler}: {flatten_message(error)}") from None
