"""The training loop for every method, with a checkpoint after each epoch."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from unsal.learner.data.batches import Batch
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.devices import upload_array
from unsal.learner.distributed import broadcast_call, get_rank, get_world_size, sum_over_ranks
from unsal.learner.errors import LearnerError
from unsal.learner.methods.base import Method
from unsal.learner.networks import Network
from unsal.learner.weights import read_metadata, write_tensors

EARLY_STOPPING_EPOCHS = 2  # without a lower validation loss
WARM_UP_FRACTION = 0.05  # of AdamW's steps
LOW_RATE_FACTOR = 1 / 8

type Sample = tuple[int, int]  # a row, and an index below `Method.samples_per_photo`


@dataclass(frozen=True)
class Schedule:
    """With `early_stopping`, a plateau reduces the learning rate and convergence ends training."""

    epoch_count: int
    epoch_size: int
    batch_size: int
    micro_batch_size: int
    optimiser: Literal["sgd", "adamw"]
    learning_rate: float
    backbone_learning_rate: float
    early_stopping: bool = False


@dataclass(frozen=True)
class EpochLosses:
    loss: float
    valid_loss: float | None = None


class _Objective(nn.Module):
    """A module whose `forward` returns the loss, as DistributedDataParallel requires."""

    def __init__(self, network: Network, method: Method) -> None:
        super().__init__()
        self.network, self.method = network, method

    def forward(self, batch: Batch) -> Tensor:
        return self.method.compute_loss(self.network, batch)


class TrainingStep:
    """One optimiser step on a global batch, of which each rank takes a part. It never synchronises with the host."""

    def __init__(self, network: Network, method: Method, schedule: Schedule) -> None:
        self.network, self.method, self.schedule = network, method, schedule
        self.optimiser = _create_optimiser(network, schedule)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        objective = _Objective(network, method)
        self.objective = DistributedDataParallel(objective) if get_world_size() > 1 else objective

    def __call__(self, batch: Batch) -> Tensor:
        """Update the weights, and return the summed loss of this rank's samples."""
        micro_batches, total_loss = self.split_batch(batch), torch.zeros((), device=self.network.device)
        scale = get_world_size() / len(batch["sample_index"])  # DistributedDataParallel averages over ranks
        for index, (micro_batch, weight) in enumerate(micro_batches, start=1):
            defers_sync = isinstance(self.objective, DistributedDataParallel) and index < len(micro_batches)
            with self.objective.no_sync() if defers_sync else nullcontext():  # type: ignore[operator]
                loss = self.objective(micro_batch) * weight
                (loss * scale).backward()
            total_loss += loss.detach()
        if self.schedule.optimiser == "adamw":
            nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return total_loss

    def split_batch(self, batch: Batch) -> list[tuple[Batch, int]]:
        """Prepare `batch`, and return this rank's micro-batches with their weights in the summed loss."""
        sample_count, size = len(batch["sample_index"]), self.schedule.micro_batch_size
        start, stop = (sample_count * rank // get_world_size() for rank in (get_rank(), get_rank() + 1))
        ranges = [(first, min(first + size, stop), min(size, stop - first)) for first in range(start, stop, size)]
        prepared = self.method.prepare_batch(batch, self.network.config)
        return [
            ({name: tensor[first:last] for name, tensor in prepared.items()}, weight)
            for first, last, weight in ranges or [(0, 1, 0)]  # a rank without samples still joins the gradient sum
        ]


def train_network(
    network: Network,
    method: Method,
    schedule: Schedule,
    dataset: DeviceDataset,
    rows: Sequence[int],
    valid_rows: Sequence[int] = (),
    *,
    seed: Sequence[int] = (0,),
    checkpoint: Path | None = None,
    on_progress: Callable[[int], None] = lambda sample_count: None,
) -> list[EpochLosses]:
    """Train `network` in place on `rows`, and return the losses of each epoch. In a process group, all ranks train.

    With `checkpoint`, each epoch is saved to that file and a second call resumes from it; on a CPU, to identical
    weights. Raises LearnerError if the loss is not finite.
    """
    if get_rank() == 0:
        arguments = network, method, schedule, dataset, rows, valid_rows
        broadcast_call(partial(train_network, *arguments, seed=seed, checkpoint=checkpoint))
    step = TrainingStep(network, method, schedule)
    history = _load_checkpoint(checkpoint, network, step.optimiser) if checkpoint and checkpoint.exists() else []
    resumed_count = len(history) * schedule.epoch_size
    on_progress(resumed_count)
    stream = islice(_shuffle_samples(rows, method.samples_per_photo, seed), resumed_count, None)
    step_count = math.ceil(schedule.epoch_size / schedule.batch_size)
    while len(history) < schedule.epoch_count and not (schedule.early_stopping and has_converged(history)):
        torch.manual_seed(int(np.random.default_rng([*seed, len(history)]).integers(2**62)))
        batches = _iterate_batches(dataset, method, list(islice(stream, schedule.epoch_size)), schedule.batch_size)
        decay = 0.1 ** count_plateaus(history) if schedule.early_stopping else 1
        network.train()
        total_loss = torch.zeros((), device=network.device)
        for index, batch in enumerate(batches, start=len(history) * step_count):
            _set_learning_rate(step.optimiser, schedule, decay, index, schedule.epoch_count * step_count)
            total_loss += step(batch)
            on_progress(len(batch["sample_index"]))
        network.eval()
        if not math.isfinite(loss := sum_over_ranks(total_loss).item() / schedule.epoch_size):
            if get_rank():  # rank 0 reports the error
                break
            raise LearnerError("Training has diverged: try another seed or, for deeplab, a lower learning_rate")
        validates = schedule.early_stopping and schedule.epoch_count > 1 and valid_rows
        history.append(EpochLosses(loss, _compute_valid_loss(step, dataset, valid_rows) if validates else None))
        if checkpoint and get_rank() == 0:
            _save_checkpoint(checkpoint, network, step.optimiser, history)
    return history


def count_plateaus(history: Sequence[EpochLosses]) -> int:
    """Count the epochs that did not lower the best training loss."""
    losses = [epoch.loss for epoch in history]
    return sum(loss >= min(losses[:index]) for index, loss in enumerate(losses) if index)


def has_converged(history: Sequence[EpochLosses]) -> bool:
    """Return whether the validation loss, or else the training loss, has stopped improving."""
    losses = [epoch.loss if epoch.valid_loss is None else epoch.valid_loss for epoch in history]
    earlier, latest = losses[:-EARLY_STOPPING_EPOCHS], losses[-EARLY_STOPPING_EPOCHS:]
    return bool(earlier) and min(latest) >= min(earlier)


def _shuffle_samples(rows: Sequence[int], samples_per_photo: int, seed: Sequence[int]) -> Iterator[Sample]:
    """Yield an endless sequence of permutations of all samples."""
    generator = np.random.default_rng(seed)
    while True:
        for index in generator.permutation(len(rows) * samples_per_photo).tolist():
            yield rows[index // samples_per_photo], index % samples_per_photo


def _iterate_batches(
    dataset: DeviceDataset, method: Method, samples: Sequence[Sample], batch_size: int
) -> Iterator[Batch]:
    rows, sample_indices = zip(*samples, strict=True)
    batches = dataset.iterate_batches(list(batched(rows, batch_size)), method.training_fields)
    index_batches = upload_array(np.array(sample_indices), dataset.device).split(batch_size)
    return (batch | {"sample_index": indices} for batch, indices in zip(batches, index_batches, strict=True))


@torch.no_grad()
def _compute_valid_loss(step: TrainingStep, dataset: DeviceDataset, rows: Sequence[int]) -> float:
    torch.manual_seed(0)  # the same noise in every epoch makes their losses comparable
    samples = [(row, index % step.method.samples_per_photo) for index, row in enumerate(rows)]
    total_loss = torch.zeros((), device=dataset.device)
    for batch in _iterate_batches(dataset, step.method, samples, step.schedule.batch_size):
        for micro_batch, weight in step.split_batch(batch):
            total_loss += step.method.compute_loss(step.network, micro_batch) * weight
    return sum_over_ranks(total_loss).item() / len(samples)


def _create_optimiser(network: Network, schedule: Schedule) -> torch.optim.Optimizer:
    backbone = set(network.backbone.parameters())
    low_rate = {parameter for layer in network.get_low_learning_rate_layers() for parameter in layer.parameters()}
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if p in backbone], "peak_lr": schedule.backbone_learning_rate},
        {"params": [p for p in trainable if p in low_rate], "peak_lr": schedule.learning_rate * LOW_RATE_FACTOR},
        {
            "params": [p for p in trainable if p not in backbone and p not in low_rate],
            "peak_lr": schedule.learning_rate,
        },
    ]
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4)
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=network.device.type != "meta")


def _set_learning_rate(
    optimiser: torch.optim.Optimizer, schedule: Schedule, decay: float, step: int, step_count: int
) -> None:
    """Apply DeepLab's polynomial decay and, for AdamW, a linear warm-up."""
    warm_up = min(1, (step + 1) / (WARM_UP_FRACTION * step_count)) if schedule.optimiser == "adamw" else 1
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * decay * warm_up * (1 - step / step_count) ** 0.9


def _save_checkpoint(
    path: Path, network: Network, optimiser: torch.optim.Optimizer, history: list[EpochLosses]
) -> None:
    """Omit the frozen weights, which a resumed job builds again."""
    frozen = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items() if name not in frozen}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    write_tensors(path, tensors, {"history": json.dumps([asdict(epoch) for epoch in history])})


def _load_checkpoint(path: Path, network: Network, optimiser: torch.optim.Optimizer) -> list[EpochLosses]:
    weights: dict[str, torch.Tensor] = {}
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in load_file(path).items():
        owner, *index, name = key.split("/")
        (weights if owner == "network" else state.setdefault(int(index[0]), {}))[name] = tensor
    network.load_state_dict(network.state_dict() | weights)
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return [EpochLosses(**epoch) for epoch in json.loads(read_metadata(path)["history"])]
