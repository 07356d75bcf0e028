"""Mutual exclusion for a store on S3, which has no locks: the writer holds a lease in the store's attributes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from unsal.storage.errors import WorkspaceBusyError
from unsal.storage.store.layout import open_or_create_store, open_store

LEASE_SECONDS = 120  # a killed writer's lease expires after this time
RACE_SECONDS = 0.5


@contextmanager
def hold_lease(url: Path, holder: str) -> Iterator[None]:
    """Hold and renew the lease during the block. Raises WorkspaceBusyError on entry or exit if another has it.

    The same `holder` can reacquire its lease immediately, so processes that share that name need another lock.
    """

    def check_holder() -> None:
        lease: Any = open_or_create_store(url).attrs.get("lease")
        if lease and lease["holder"] != holder and lease["until"] > time.time():
            advice = f"wait. If it was killed, that takes {LEASE_SECONDS} seconds"
            raise WorkspaceBusyError(f"Another unsal job is writing to {url}: {advice}")

    def claim_lease() -> None:
        check_holder()
        open_store(url, writable=True).attrs["lease"] = {"holder": holder, "until": time.time() + LEASE_SECONDS}

    def renew_lease() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(Exception):  # a persistent error also occurs in the job's own writes
                claim_lease()

    claim_lease()
    time.sleep(RACE_SECONDS)
    check_holder()  # of two concurrent claims, the later one wins
    released, renewal_thread = threading.Event(), threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        check_holder()
        open_store(url, writable=True).attrs.pop("lease", None)
