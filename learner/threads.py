"""Ordered maps over thread pools."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch

MAX_THREADS = 4
# Metal is not thread-safe. Threads that feed a CUDA device mostly decode and encode, and share its batches.
MAX_THREADS_BY_DEVICE = {"mps": 1, "cuda": 8}


def prefetch_results[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 1
) -> Iterator[Result]:
    """Like `map`, but compute up to `thread_count` results ahead. (`Executor.map` can from Python 3.14.)"""
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], device: torch.device, max_threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with torch's threads divided among the items, which is faster than parallel small operations.

    The division does not depend on the number of items, so resumed work has the same summation order.
    """
    with divide_threads(device, max_threads) as thread_count:
        yield from prefetch_results(function, items, thread_count)


@contextmanager
def divide_threads(device: torch.device, max_threads: int | None = None) -> Iterator[int]:
    """Yield the number of items to process at a time on `device`, and divide torch's threads among them."""
    core_count = torch.get_num_threads()
    thread_count = min(core_count, max_threads or core_count, MAX_THREADS_BY_DEVICE.get(device.type, MAX_THREADS))
    torch.set_num_threads(core_count // thread_count)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(core_count)
