"""Batches on Dask's multiprocessing scheduler. Its workers communicate through pipes, so no socket is opened."""

import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import dask.multiprocessing
from dask.system import cpu_count
from dask.task_spec import Task

MAX_ATTEMPTS = 2
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def limit_threads_to_quota() -> None:
    """Keep torch's threads within a container's CPU quota, which torch ignores. Call this before torch is imported."""
    if (quota := cpu_count()) < (os.process_cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(quota))


def compute_locally[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], worker_count: int | None
) -> Iterator[tuple[Batch, Result | None]]:
    """Yield each batch with its result, or with None if a worker died during each of its MAX_ATTEMPTS.

    `worker_count` defaults to the number of CPUs that the affinity mask and the cgroup quota allow.
    """
    pending = {("batch", index): batch for index, batch in enumerate(batches)}
    attempts: Counter[Any] = Counter()
    while pending:
        graph = {key: Task(key, partial(function, batch)) for key, batch in pending.items()}
        with _start_pool(min(worker_count or cpu_count(), len(pending))) as pool, suppress(BrokenProcessPool):
            for key, result in _stream_results(graph, pool, on_start=lambda key, *_: attempts.update([key])):
                yield pending.pop(key), result
        for key in [key for key in pending if attempts[key] >= MAX_ATTEMPTS]:
            yield pending.pop(key), None


def _stream_results(
    graph: Mapping[Any, Task], pool: ProcessPoolExecutor, on_start: Callable[..., None]
) -> Iterator[tuple[Any, Any]]:
    """Yield keys and results as tasks finish. Dask's scheduler blocks until the last one, so it runs in a thread."""
    finished: SimpleQueue[tuple[Any, Any] | None] = SimpleQueue()
    callbacks = [(None, None, on_start, lambda key, result, *_: finished.put((key, result)), None)]
    executor = ThreadPoolExecutor(1)
    future = executor.submit(dask.multiprocessing.get, graph, list(graph), pool=pool, chunksize=1, callbacks=callbacks)
    future.add_done_callback(lambda _: finished.put(None))
    executor.shutdown(wait=False)
    yield from iter(finished.get, None)
    future.result()


@contextmanager
def _start_pool(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialise_worker) as pool:
        try:
            pool.submit(os.getpid).result()  # a worker that cannot start must not be attributed to a batch
            yield pool
        except BaseException:
            pool.kill_workers()  # before the caller releases the workspace's lock
            raise


def _initialise_worker() -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    bind_to_parent()


def bind_to_parent() -> None:
    """In a child process, leave Ctrl-C to the parent, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
