"""Batches of photos on Dask: in worker processes on this machine, or on the user's cluster."""

from collections.abc import Callable, Generator, Iterator, Sequence

from unsal.flows.jobs.cluster.local import compute_locally
from unsal.storage.images.files import UnreadableImage


def map_batches[Item, Result](
    function: Callable[[Sequence[Item]], Sequence[Result]],
    batches: Sequence[Sequence[Item]],
    *,
    worker_count: int | None = None,
    scheduler: str | None = None,
    isolated: bool = False,
) -> Generator[Sequence[tuple[Item, Result | UnreadableImage]]]:
    """Yield the (item, result) pairs of each batch, in order of completion.

    `function` returns one result for each item of a batch, and must be idempotent: a batch whose worker dies is
    retried. If workers keep dying, its items run one at a time, and the result of the item that kills them is an
    error. Without `scheduler`, a single batch runs in this process unless `isolated` is set.
    """
    if len(batches) <= (0 if scheduler or isolated else 1):  # a worker process would add no parallelism
        yield from (list(zip(batch, function(batch), strict=True)) for batch in batches)
        return

    def compute_batches(
        batches: Sequence[Sequence[Item]], *, sequential: bool
    ) -> Iterator[tuple[Sequence[Item], Sequence[Result] | None]]:
        if not scheduler:
            return compute_locally(function, batches, 1 if sequential else worker_count)
        from unsal.flows.jobs.cluster.remote import compute_remotely

        return compute_remotely(function, batches, scheduler, sequential=sequential)

    failed_batches = []
    for batch, results in compute_batches(batches, sequential=False):
        if results:
            yield list(zip(batch, results, strict=True))
        else:
            failed_batches.append(batch)
    # Last and sequentially: a worker's death counts against every running batch, and a batch's photos share a shard.
    reason = "kills every worker that processes it, probably for lack of memory"
    for batch in failed_batches:
        yield [
            (item, results[0] if results else UnreadableImage(f"{item} {reason}"))
            for (item,), results in compute_batches([[item] for item in batch], sequential=True)
        ]
