"""The bounded queue between requests and prediction threads."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

RETRY_HEADERS = {"Retry-After": "1"}


class RequestQueue:
    """Runs requests in order on `thread_count` threads, while up to `max_length` more wait. Not thread-safe."""

    def __init__(self, thread_count: int, max_length: int) -> None:
        self.capacity, self.request_count = thread_count + max_length, 0
        self._executor = ThreadPoolExecutor(thread_count)

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Count a request during the block. Raises status 503 if the queue is full."""
        if self.request_count >= self.capacity:
            message = f"The queue is full, with {self.capacity} requests in progress: retry later"
            raise HTTPException(503, message, RETRY_HEADERS)
        self.request_count += 1
        try:
            yield
        finally:
            self.request_count -= 1

    async def run_in_thread[Result](self, function: Callable[[], Result], request: Request) -> Result:
        """Return `function()`, unless the client disconnects before it starts. The body must have been received."""
        future = self._executor.submit(function)
        result, disconnection = asyncio.wrap_future(future), asyncio.ensure_future(request.receive())
        await asyncio.wait((result, disconnection), return_when=asyncio.FIRST_COMPLETED)
        disconnection.cancel()
        if future.cancel():
            raise ClientDisconnect
        return await result
