"""Time the rounds of preset `default`, a training step and prediction on one device. Needs only `unsal.learner`.

PYTHONPATH=. python benchmarks/gpu.py [--device cuda] [--photos 3000]
PYTHONPATH=. python benchmarks/gpu.py --device cpu --photos 32 --size 56 --steps 10

The photos are drawn and the weights random, since neither changes the time. Every round runs, whatever its verdict.
Results are copied to host memory, in place of the store.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain

import numpy as np
import torch

from unsal.learner import rounds
from unsal.learner.batching import choose_batch_size
from unsal.learner.data.batches import Batch
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.data.grid import GRID_SIZE
from unsal.learner.devices import select_device
from unsal.learner.model import predict_squares
from unsal.learner.networks import Network, build_network
from unsal.learner.recipes import build_dino_stages
from unsal.learner.trainer import TrainingStep, train_network

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_PRESET = {"probe_rounds": 3, "tuned_rounds": 1, "tuned_views": 2400}
DISTINCT_PHOTOS = 100
REPEAT_COUNT = 3


class MemoryStore:
    """Drawn photos with noisy maps, and the latest results of the rounds."""

    def __init__(self, photo_count: int) -> None:
        generator = np.random.default_rng(0)
        y, x = np.mgrid[:GRID_SIZE, :GRID_SIZE]
        centres = generator.integers(100, GRID_SIZE - 100, (DISTINCT_PHOTOS, 2))
        masks = np.stack([np.hypot(y - top, x - left) < 80 for top, left in centres])
        photos = np.where(masks[..., None], (230, 30, 40), generator.integers(100, 150, (*masks.shape, 3)))
        noisy = 0.7 * masks[:, None] + 0.3 * generator.random((DISTINCT_PHOTOS, 4, GRID_SIZE, GRID_SIZE))
        self.arrays = {"photo": photos.astype(np.uint8), "noisy": noisy.astype(np.float32)}
        self.arrays |= dict.fromkeys(("last_prediction", "last_variance"), np.zeros(masks.shape, np.float32))
        self.photo_count = photo_count

    def read_rows(self, rows: Sequence[int], fields: Sequence[str]) -> dict[str, np.ndarray]:
        return {field: self.arrays[field].take(rows, axis=0, mode="wrap") for field in fields}


def measure_seconds(function: Callable[[], object], device: torch.device) -> float:
    synchronise = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronise()
    start = time.perf_counter()
    function()
    synchronise()
    return time.perf_counter() - start


def run_rounds(stages: Sequence[rounds.Stage], store: MemoryStore, dataset: DeviceDataset) -> None:
    row_batches = list(batched(range(store.photo_count), choose_batch_size(dataset.device, GRID_SIZE)))

    def infer(step: Callable[[Batch], Batch], fields: Sequence[str]) -> dict[str, np.ndarray]:
        dataset.load_fields(fields)
        return rounds.concatenate_results(list(rounds.iterate_results(step, dataset, fields, row_batches)))

    def update_fields(**arrays: np.ndarray) -> None:
        store.arrays |= arrays
        dataset.release_fields(arrays)

    network = build_network(stages[0].network_config).to(dataset.device)
    for stage in chain.from_iterable([stage] * stage.max_rounds for stage in stages):
        method = stage.method
        labels = infer(partial(method.refine_labels, network), method.relabel_fields)
        update_fields(refined=labels["refined"])
        if network.config != stage.network_config:
            teacher, network = network, build_network(stage.network_config).to(dataset.device)
            network.inherit_weights(teacher)
        rows = rounds.select_trusted(labels["trust"], method.trusted_fraction).tolist()
        train_network(network, method, stage.schedule, dataset, rows)
        results = infer(partial(rounds.predict_with_statistics, network, method), rounds.get_prediction_fields(method))
        update_fields(last_prediction=results["prediction"], last_variance=results["variance"])


def compare_steps(stage: rounds.Stage, dataset: DeviceDataset, step_count: int) -> str:
    """Time the trainer against a bare loop of forward pass, backward pass and update on one prepared batch."""
    network, method = build_network(stage.network_config).to(dataset.device), stage.method
    schedule = replace(stage.schedule, epoch_count=1, epoch_size=step_count * stage.schedule.batch_size)
    batch = method.prepare_batch(dataset.get_batch(range(schedule.batch_size), method.training_fields), network.config)
    step = TrainingStep(network, method, schedule)

    def run_bare_loop() -> None:
        network.train()
        for _ in range(step_count):
            method.compute_loss(network, batch).backward()
            torch.nn.utils.clip_grad_norm_(step.parameters, 1.0)
            step.optimiser.step()
            step.optimiser.zero_grad()

    run_trainer = partial(train_network, network, method, schedule, dataset, range(dataset.row_count))
    turns = [
        [measure_seconds(run, dataset.device) for run in (run_trainer, run_bare_loop)] for _ in range(REPEAT_COUNT)
    ]
    trainer, bare = (statistics.median(seconds) / step_count for seconds in zip(*turns, strict=True))
    return f"{1000 * trainer:.1f} ms, {bare / trainer:.0%} of the speed of a bare loop ({1000 * bare:.1f} ms)"


@torch.inference_mode()
def predict_resident(network: Network, dataset: DeviceDataset) -> None:
    for rows in batched(range(dataset.row_count), choose_batch_size(dataset.device, GRID_SIZE)):
        batch = dataset.get_batch(rows, ["photo"])
        network.upsample_map(predict_squares(network, batch)[1], 255 * batch["photo"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--photos", type=int, default=3000)
    parser.add_argument("--size", type=int, default=GRID_SIZE, help="of the network's input")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    device, store = select_device(arguments.device), MemoryStore(arguments.photos)
    dataset = DeviceDataset(store.read_rows, arguments.photos, device)
    stages = build_dino_stages(arguments.photos, backbone=BACKBONE, size=arguments.size, **DEFAULT_PRESET)
    print(torch.cuda.get_device_name() if device.type == "cuda" else device, f"with torch {torch.__version__}")

    seconds = measure_seconds(partial(run_rounds, stages, store, dataset), device)
    print(f"Four rounds on {arguments.photos:,} photos: {seconds:.1f} s")
    for stage in stages[1:]:
        print(f"Training step, {stage.network_config.kind}: {compare_steps(stage, dataset, arguments.steps)}")
    predict = partial(predict_resident, build_network(stages[-1].network_config).to(device), dataset)
    seconds = statistics.median(measure_seconds(predict, device) for _ in range(REPEAT_COUNT))
    print(f"Prediction from resident photos: {arguments.photos / seconds:,.1f} masks a second")
    if device.type == "cuda":
        print(f"Peak device memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
