"""The inference steps of a round: refining labels before training, and predicting after it."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unsal.learner.batching import ShrinkingBatches
from unsal.learner.data.batches import PIXEL_DIMS, Batch
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.methods.base import Method
from unsal.learner.methods.ucf import VOID
from unsal.learner.model import predict_squares
from unsal.learner.networks import Network, NetworkConfig
from unsal.learner.stopping import EMPTY_AREA, FULL_AREA
from unsal.learner.threads import map_in_threads
from unsal.learner.trainer import Schedule

MIN_TRUSTED_COUNT = 10
GPU_THREAD_COUNT = 2  # one launches kernels while the other waits for its results


@dataclass(frozen=True)
class Stage:
    """Up to `max_rounds` rounds of one method on one network. Unless `adaptive`, only a collapse ends it early."""

    network_config: NetworkConfig
    method: Method
    schedule: Schedule
    max_rounds: int = 1
    adaptive: bool = False


def iterate_results(
    step: Callable[[Batch], Batch], dataset: DeviceDataset, fields: Sequence[str], row_batches: Sequence[Sequence[int]]
) -> Generator[dict[str, np.ndarray], None, None]:
    """Yield the results of `step` for each of `row_batches`, as float32 maps (N, y, x) and statistics (N,).

    Threads work ahead, so the caller can store one result while the next is computed.
    """

    @torch.inference_mode()
    def run_step(rows: Sequence[int]) -> dict[str, np.ndarray]:
        return _convert_to_arrays(step(dataset.get_batch(rows, fields)))

    batches = ShrinkingBatches(run_step, max(map(len, row_batches), default=1))
    thread_count = GPU_THREAD_COUNT if dataset.device.type == "cuda" else None
    return map_in_threads(lambda rows: concatenate_results(batches(rows)), row_batches, dataset.device, thread_count)


def concatenate_results(results: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if len(results) == 1:
        return results[0]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def get_prediction_fields(method: Method) -> tuple[str, ...]:
    """Return the fields that `predict_with_statistics` reads."""
    reference = "truth" if "truth" in method.training_fields else "noisy"
    return ("photo", "last_prediction", reference, *method.noise_fields)


def predict_with_statistics(network: Network, method: Method, batch: Batch) -> Batch:
    """Return `prediction` and any `variance` (N, 1, y, x), and the statistics (N,) that `classify_round` needs."""
    logits, coarse, confidence = predict_squares(network, batch)
    prediction = network.upsample_map(coarse, 255 * batch["photo"])
    area = prediction.mean(PIXEL_DIMS)
    results = {
        "prediction": prediction,
        "area": area,
        "confidence": confidence,
        "change": 1 - compute_soft_iou(prediction, batch["last_prediction"]),
        **method.estimate_noise(network, batch, logits, prediction),
    }
    if "variance" in results:
        results["mean_variance"] = results["variance"].mean(PIXEL_DIMS)
    is_empty, is_full = area < EMPTY_AREA, area > FULL_AREA
    if "noisy" in batch:
        mean_map = batch["noisy"].mean(dim=1, keepdim=True)
        results["agreement"] = compute_soft_iou(prediction, mean_map)
        results["degenerate"] = (is_empty & (mean_map.mean(PIXEL_DIMS) > EMPTY_AREA)) | is_full
    else:
        true_area = batch["truth"].masked_fill(batch["truth"] == VOID, 0).clamp(max=1).mean(PIXEL_DIMS)
        results["degenerate"] = (is_empty & (true_area > EMPTY_AREA)) | (is_full & (true_area < FULL_AREA))
    return results


def select_trusted(trust: np.ndarray, fraction: float) -> np.ndarray:
    """Return the sorted indices of the `count_trusted` photos with the highest `trust`."""
    return np.sort(np.argsort(-trust, kind="stable")[: count_trusted(len(trust), fraction)])


def count_trusted(photo_count: int, fraction: float) -> int:
    return max(round(fraction * photo_count), min(photo_count, MIN_TRUSTED_COUNT))


def compute_soft_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of two empty maps is 1."""
    intersection, union = torch.minimum(first, second), torch.maximum(first, second)
    return (intersection.mean(PIXEL_DIMS) + 1e-4) / (union.mean(PIXEL_DIMS) + 1e-4)


def _convert_to_arrays(batch: Batch) -> dict[str, np.ndarray]:
    return {
        name: (tensor[:, 0] if tensor.ndim == 4 else tensor).float().cpu().numpy() for name, tensor in batch.items()
    }
