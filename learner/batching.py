"""Batch sizes for inference: from the free memory, smaller after an out-of-memory error, and across threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import torch

from unsal.learner.devices import get_free_bytes

HOST_BATCH_SIZE = 4  # larger batches gain nothing on a CPU
MAX_BATCH_SIZE = 128
BYTES_PER_PIXEL = 2000  # of activations; an estimate, which an out-of-memory error corrects


def choose_batch_size(device: torch.device, grid_size: int) -> int:
    """Return a batch size for inference on photos of `grid_size` x `grid_size` pixels."""
    if device.type != "cuda":
        return HOST_BATCH_SIZE
    return max(1, min(MAX_BATCH_SIZE, get_free_bytes(device) // (BYTES_PER_PIXEL * grid_size**2)))


class ShrinkingBatches[Item, Result]:
    """Calls `function` on at most `batch_size` items at a time, and halves that size when the device runs out."""

    def __init__(self, function: Callable[[Sequence[Item]], Result], batch_size: int) -> None:
        self.function, self.batch_size = function, batch_size

    def __call__(self, items: Sequence[Item]) -> list[Result]:
        """Return the result of each batch, in order. Raises torch.OutOfMemoryError if a single item does not fit."""
        results = []
        while items:
            batch = items[: self.batch_size]
            try:
                results.append(self.function(batch))
                items = items[len(batch) :]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return results


class CallCombiner[Item, Result]:
    """Turns concurrent calls with one item each into calls of `function` with all the items that are waiting."""

    def __init__(self, function: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self.function = function
        self._waiting: deque[tuple[Item, Future[Result]]] = deque()
        self._lock = threading.Lock()

    def __call__(self, item: Item) -> Result:
        future: Future[Result] = Future()
        self._waiting.append((item, future))
        with self._lock:
            if not future.done():
                items, futures = zip(*(self._waiting.popleft() for _ in range(len(self._waiting))), strict=True)
                try:
                    for waiting, result in zip(futures, self.function(items), strict=True):
                        waiting.set_result(result)
                except BaseException as error:
                    for waiting in futures:
                        waiting.set_exception(error)
        return future.result()
