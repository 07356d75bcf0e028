"""Measurements that speed.py runs in separate processes: plain loops as baselines, and calls of the Python interface.

python benchmarks/baselines.py FUNCTION PATH...
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

SAMPLE_SIZE = 100  # photos, for loops whose time is proportional to the photo count


def time_per_item(function: Callable[[Any], Any], items: Sequence[Any]) -> float:
    """Return the mean seconds of `function` over `items`, after one warm-up call."""
    function(items[0])
    start_time = time.perf_counter()
    for item in items:
        function(item)
    return (time.perf_counter() - start_time) / len(items)


def time_labellers_in_memory(photo_directory: Path) -> float:
    """Return the seconds per photo on one core, from pixels in memory."""
    import cv2
    from threadpoolctl import threadpool_limits

    from unsal.handcrafted import compute_saliency_maps
    from unsal.storage.images.decoding import read_photo

    cv2.setNumThreads(1)
    paths = sorted(photo_directory.iterdir())[:SAMPLE_SIZE]
    with threadpool_limits(1):
        return time_per_item(compute_saliency_maps, [read_photo(path) for path in paths])


def time_labelling(photo_directory: Path, store: Path) -> float:
    """Return the seconds per photo from file to store, as in a worker."""
    from unsal.flows.jobs.custom_labellers import CustomLabellers
    from unsal.flows.labelling.workers import PendingPhoto, compute_labellers_digest, label_shard
    from unsal.handcrafted import LABELLERS
    from unsal.learner.data.grid import GRID_SIZE
    from unsal.storage.digests import compute_file_digest
    from unsal.storage.store.labels import LabelStore, PhotoEntry
    from unsal.storage.store.layout import SHARD_SIZE

    paths, custom_labellers = sorted(photo_directory.iterdir())[:SHARD_SIZE], CustomLabellers(())
    labels = LabelStore.open_or_create(store, GRID_SIZE, list(LABELLERS), compute_labellers_digest(custom_labellers))
    rows = labels.assign_rows([PhotoEntry(compute_file_digest(path), path.name, "train", 1, 1) for path in paths])
    shard = [PendingPhoto(row, entry, paths[row], ()) for row, entry in rows.items()]
    return time_per_item(lambda batch: label_shard(str(store), custom_labellers, batch), [shard]) / len(shard)


def time_fastest_decoding(photo_directory: Path) -> float:
    """Return the seconds per photo that OpenCV needs to decode at an eighth of the size."""
    import cv2

    paths = sorted(photo_directory.iterdir())[:32]
    return time_per_item(lambda path: cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8), paths)


def time_epochs(workspace: Path) -> dict[str, list[float]]:
    """Return each network's seconds for an epoch, for its steps on tensors in memory, and for those steps in fp32.

    The last is measured only for the tuned network on bf16 hardware. The measurements are interleaved and each is a
    median, since a shared machine's speed drifts by more than the target's margin.
    """
    import torch

    from unsal.flows.jobs.job import Job
    from unsal.flows.training.driver import RoundDriver
    from unsal.flows.training.run import Run
    from unsal.learner import devices
    from unsal.learner.recipes import PROBE_VIEWS

    job = Job(None, str(workspace), settings={"max_photos": SAMPLE_SIZE, "tuned_views": 48})
    run = Run(job)
    driver = RoundDriver(job, run)
    # As with thousands of photos, only the labels stay in memory.
    driver.tensors.max_bytes = len(run.dataset.entries) * run.dataset.grid_size**2

    def time_variants(stage: Any, network: Any) -> Iterator[float]:
        start_time = time.perf_counter()
        driver.train_network(stage, network)
        yield time.perf_counter() - start_time
        run.checkpoint_path.unlink()

        batch_size, device = stage.schedule.batch_size, network.device
        method = stage.method.replace_photo_with_tokens() if driver.token_cache else stage.method
        index_batches = batched(run.dataset.train_indices[:48], batch_size, strict=False)
        batches = [driver.tensors.get_batch(indices, method.training_fields) for indices in index_batches]
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(parameters, 1e-5, fused=True)
        supports_bf16 = devices.supports_bf16
        for use_bf16 in (True, False) if not network.is_frozen and supports_bf16(device.type) else (None,):
            devices.supports_bf16 = supports_bf16 if use_bf16 is None else lambda _, use_bf16=use_bf16: use_bf16
            start_time = time.perf_counter()
            for batch in islice(cycle(batches), stage.schedule.epoch_size // batch_size):
                loss = method.compute_loss(network.train(), method.prepare_batch(batch, network.config))
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
                optimiser.zero_grad()
            loss.item()  # synchronises with a GPU
            yield time.perf_counter() - start_time
        devices.supports_bf16 = supports_bf16

    def compute_medians(stage: Any, network: Any) -> list[float]:
        repetitions = [list(time_variants(stage, network)) for _ in range(3)]
        return [median(seconds) for seconds in zip(*repetitions, strict=True)]

    probe_stage, tuned_stage = run.stages[0], run.stages[-1]
    probe_stage = replace(probe_stage, schedule=replace(probe_stage.schedule, epoch_size=PROBE_VIEWS))
    return {
        "probe": compute_medians(probe_stage, driver.start_round(probe_stage)),
        "tuned": compute_medians(tuned_stage, driver.build_pretrained_network(tuned_stage)),
    }


def time_sequential_prediction(photo_directory: Path, weights: Path, output_directory: Path) -> float:
    """Return the seconds per photo of sequential fp32 prediction with `weights`, including file I/O."""
    import numpy as np
    from PIL import Image

    from unsal.learner import devices
    from unsal.learner.model import Model

    devices.supports_bf16 = lambda _: False
    model = Model.load(weights)
    output_directory.mkdir()

    def write_map(path: Path) -> None:
        prediction = model.predict(np.array(Image.open(path).convert("RGB")))
        Image.fromarray((prediction.map * 255).round().astype(np.uint8)).save(output_directory / f"{path.stem}.png")

    return time_per_item(write_map, sorted(photo_directory.iterdir())[:SAMPLE_SIZE])


def load_timm_backbone(weights: Path) -> None:
    import timm
    import torch
    from safetensors.torch import load_file

    tensors = {name.removeprefix("backbone."): tensor for name, tensor in load_file(weights).items()}
    with torch.device("meta"):
        backbone = timm.create_model("vit_small_patch14_dinov2", img_size=336)
    backbone.load_state_dict(tensors, strict=False, assign=True)


def label_in_python(photo_directory: Path) -> None:
    import unsal

    for path in photo_directory.iterdir():
        unsal.saliency(path)


def predict_in_python(photo_directory: Path, weights: Path) -> None:
    import unsal

    model = unsal.load(weights)
    for path in photo_directory.iterdir():
        model.predict(path)


def evaluate_in_python(map_directory: Path, truth_directory: Path) -> None:
    import unsal

    unsal.evaluate(map_directory, truth_directory)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(Path, sys.argv[2:]))))
