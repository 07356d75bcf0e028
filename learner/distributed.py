"""Work across the processes of a torch.distributed group. Without a group, everything runs in this process.

Rank 0 runs the program. The other ranks only execute the functions that it broadcasts, in `serve_calls`.
"""

import io
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def sum_over_ranks(tensor: Tensor) -> Tensor:
    if get_world_size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def broadcast_call(function: Callable[[], object] | None) -> None:
    """Have every other rank call `function`, which must be picklable. None ends `serve_calls`."""
    if get_world_size() > 1:
        torch.save(function, buffer := io.BytesIO())
        distributed.broadcast_object_list([buffer.getvalue()])


def serve_calls() -> None:
    """Execute the calls of `broadcast_call` until it sends None."""
    while True:
        distributed.broadcast_object_list(message := [b""])
        if (function := torch.load(io.BytesIO(message[0]), weights_only=False)) is None:
            return
        function()


def map_over_ranks[Item, Result](
    generate: Callable[[Sequence[Item]], Generator[Result, None, None]], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield `generate(items)`, which gives one result for each item, with the items dealt to the ranks in turn."""
    world_size = get_world_size()
    broadcast_call(partial(_send_results, generate, items))
    with closing(generate(items[::world_size])) as own_results:
        for index, result in enumerate(own_results):
            yield result
            for rank in range(1, min(world_size, len(items) - index * world_size)):
                message: list[Any] = [None]
                distributed.recv_object_list(message, src=rank)
                yield message[0]


def _send_results[Item](generate: Callable[[Sequence[Item]], Iterable[object]], items: Sequence[Item]) -> None:
    for result in generate(items[get_rank() :: get_world_size()]):
        distributed.send_object_list([result], dst=0)
