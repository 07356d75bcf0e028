"""The torch.distributed group that trains and predicts: from the setting `processes`, or from torchrun."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import distributed

from unsal.flows.jobs.cluster.local import bind_to_parent
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.errors import RESUME_HINT
from unsal.learner.devices import select_device
from unsal.learner.distributed import broadcast_call, serve_calls
from unsal.storage.errors import InputError

TIMEOUT = timedelta(days=7)  # the other ranks wait while rank 0 labels and scores
EXIT_TIMEOUT_SECONDS = 20
RANK_EXIT_MESSAGE = f"A training process has ended unexpectedly: {RESUME_HINT}"


@contextmanager
def start_process_group(process_count: int, device_name: str) -> Iterator[None]:
    """Make this process rank 0 of `process_count` local ones, each with its own GPU or its part of the cores."""
    if process_count == 1 or distributed.is_initialized():
        yield
        return
    device_type, core_count = select_device(device_name).type, torch.get_num_threads()
    gpu_count = torch.cuda.device_count() if device_type == "cuda" else 1
    if device_type != "cpu" and process_count > gpu_count:
        raise InputError(f"Setting processes cannot be {process_count}: each needs a GPU, and there are {gpu_count}")
    with TemporaryDirectory() as directory:  # readable only by this user
        arguments = (
            process_count,
            Path(directory, "rendezvous").as_uri(),
            device_type,
            max(1, core_count // process_count),
        )
        context, stopped = multiprocessing.get_context("spawn"), threading.Event()
        ranks = [context.Process(target=_serve_rank, args=(rank, *arguments)) for rank in range(1, process_count)]
        for process in ranks:
            process.start()
        threading.Thread(target=_exit_if_blocked, args=(ranks, stopped), daemon=True).start()
        try:
            _join_local_group(0, *arguments)
            yield
        except RuntimeError:  # what gloo raises for a closed connection
            if wait([process.sentinel for process in ranks], timeout=2):
                raise InputError(RANK_EXIT_MESSAGE) from None
            raise
        finally:
            stopped.set()
            for process in ranks:
                process.kill()
                process.join()
            if distributed.is_initialized():
                distributed.destroy_process_group()
            torch.set_num_threads(core_count)


def run_in_torchrun_group(run_command: Callable[[], int]) -> int:
    """Call `run_command` in rank 0 of torchrun's group, while the other ranks serve it. Return the exit status."""
    _select_gpu(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(_get_backend(select_device().type), timeout=TIMEOUT)
    if distributed.get_rank():
        serve_calls()
        return 0
    if not (status := run_command()):  # after a failure, torchrun ends the other ranks
        broadcast_call(None)
    return status


def _serve_rank(rank: int, process_count: int, rendezvous_uri: str, device_type: str, thread_count: int) -> None:
    bind_to_parent()
    _select_gpu(rank)
    _join_local_group(rank, process_count, rendezvous_uri, device_type, thread_count)
    serve_calls()


def _join_local_group(rank: int, process_count: int, rendezvous_uri: str, device_type: str, thread_count: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(thread_count)
    distributed.init_process_group(_get_backend(device_type), rendezvous_uri, TIMEOUT, process_count, rank)


def _get_backend(device_type: str) -> str:
    return "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"


def _select_gpu(local_rank: int) -> None:
    """Hide the other GPUs before CUDA starts, so that `cuda` means this rank's GPU in every thread."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [str(local_rank)] if visible is None else visible.split(",")[local_rank : local_rank + 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "".join(gpus)


def _exit_if_blocked(ranks: Sequence[BaseProcess], stopped: threading.Event) -> None:
    """End this process if it keeps waiting for a rank that has died, as the rendezvous and NCCL do."""
    wait([process.sentinel for process in ranks])
    if not stopped.wait(EXIT_TIMEOUT_SECONDS):
        logger.error(f"Error: {RANK_EXIT_MESSAGE}")
        os._exit(1)
