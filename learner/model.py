"""A trained model: prediction for one photo, and the model file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from unsal.learner import devices
from unsal.learner.batching import CallCombiner, ShrinkingBatches, choose_batch_size
from unsal.learner.data.batches import PIXEL_DIMS, Batch, resize
from unsal.learner.data.dataset import unpack_field
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.data.token_cache import TokenCache
from unsal.learner.detail import MapRefiner
from unsal.learner.errors import LearnerError
from unsal.learner.networks import NETWORKS, Network, NetworkConfig, build_network
from unsal.learner.networks.base import compute_foreground_logits
from unsal.learner.networks.dino import LinearProbe
from unsal.learner.quality import DEFAULT_QUALITY, Quality
from unsal.learner.weights import read_metadata, write_tensors

FORMAT_VERSION = 1
FLAT_RANGE = 6.5 / 255  # per channel, on the grid; covers sensor and JPEG noise
BACKGROUND_LOGIT = -200.0  # its sigmoid is exactly 0 in float32


@dataclass(frozen=True)
class Prediction:
    map: np.ndarray  # float32 in [0, 1], of the photo's size
    confidence: float
    classes: np.ndarray | None = None  # uint8, of the photo's size; only from a segmentation model


@dataclass(frozen=True)
class Model:
    network: Network
    grid_size: int
    token_cache: TokenCache | None = None

    @property
    def task(self) -> str:
        return self.network.config.task

    @property
    def device(self) -> torch.device:
        return self.network.device

    @torch.inference_mode()
    def predict(self, photo: np.ndarray, quality: Quality = DEFAULT_QUALITY) -> Prediction:
        """Predict the map of `photo`, an RGB uint8 array (H, W, 3) of any size.

        `quality` affects only DINOv2 networks with edge refinement, and only the map: the other networks reproduce
        papers, and always predict as at "fast". On a GPU, calls from concurrent threads share their first passes.
        """
        refines = quality != "fast" and isinstance(self.network, LinearProbe) and self.network.config.snap
        device, square = self.device, resize_to_grid(photo, self.grid_size)
        logits, coarse, confidence = (
            self._combined_passes[refines](square) if device.type == "cuda" else self._run_network(refines, [square])[0]
        )
        pixels = torch.from_numpy(np.require(photo, requirements=["C", "W"])).to(device).permute(2, 0, 1)
        saliency_map = self.network.upsample_map(coarse, pixels[None])[0, 0].cpu().numpy()
        if refines:
            MapRefiner(cast(LinearProbe, self.network), photo, logits, saliency_map).refine_map(quality)
        has_classes = self.task == "segmentation"
        classes = upsample_argmax(logits, photo.shape[:2]).cpu().numpy() if has_classes else None
        return Prediction(saliency_map, confidence.item(), classes)

    @cached_property
    def _combined_passes(self) -> dict[bool, CallCombiner[np.ndarray, tuple[Tensor, ...]]]:
        return {enhance: self._create_combiner(enhance) for enhance in (False, True)}

    def _create_combiner(self, enhance: bool) -> CallCombiner[np.ndarray, tuple[Tensor, ...]]:
        batches = ShrinkingBatches(partial(self._run_network, enhance), choose_batch_size(self.device, self.grid_size))
        return CallCombiner(lambda squares: list(chain.from_iterable(batches(squares))))

    def _run_network(self, enhance: bool, squares: Sequence[np.ndarray]) -> list[tuple[Tensor, ...]]:
        """Return the outputs of `predict_squares` for each of `squares`, as batches of one."""
        arrays = {"photo": np.stack(squares)}
        if self.token_cache:
            arrays["tokens"] = np.stack([self.token_cache.get_tokens(square) for square in squares])
        batch = {
            field: unpack_field(field, devices.upload_array(array, self.device)) for field, array in arrays.items()
        }
        outputs = predict_squares(self.network, batch, enhance=enhance)
        return list(zip(*(output.split(1) for output in outputs), strict=True))

    def cast_for_inference(self) -> "Model":
        """Cast linear layers once: to bf16 if the device has it, else a CPU's to 8 bits. Do not train or save it."""
        self.network.quantise_encoder()
        if devices.supports_bf16(self.device.type):
            for layer in self.network.modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.to(torch.bfloat16)
        return self

    def save(self, path: Path) -> None:
        header = {"format": FORMAT_VERSION, "grid": self.grid_size, "network": asdict(self.network.config)}
        write_tensors(path, self.network.state_dict(), {"unsal": json.dumps(header)})

    @classmethod
    def load(cls, path: Path, device: str = "auto") -> "Model":
        """Load a model file. Raises LearnerError if it is invalid or `device` is not usable."""
        config, grid_size = read_model_header(path)
        with torch.device("meta"):  # skips the random initialisation
            network = build_network(config)
        network.to_empty(device=devices.select_device(device)).load_state_dict(load_file(path))
        return cls(network, grid_size)


def read_model_header(path: Path) -> tuple[NetworkConfig, int]:
    """Return a model file's network configuration and grid size. Raises LearnerError for any other file."""
    try:
        header = json.loads(read_metadata(path)["unsal"])
    except (SafetensorError, OSError, KeyError):
        raise LearnerError(f"{path} is not a model of unsal's, or is damaged") from None
    if header["format"] != FORMAT_VERSION or header["network"]["kind"] not in NETWORKS:
        raise LearnerError(f"{path} comes from a newer unsal (model format {header['format']}): upgrade")
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in header["network"].items()
    }
    return NetworkConfig(**fields), header["grid"]


def predict_squares(network: Network, batch: Batch, *, enhance: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits, the input of `network.upsample_map` and the confidence, for the batch's `photo`.

    With `enhance`, the second result comes from `network.enhance_logits`.
    """
    square = batch["photo"]
    logits = suppress_flat_photo_logits(network.compute_batch_logits(batch), square)
    coarse = network.postprocess_logits(network.enhance_logits(logits) if enhance else logits, square)
    return logits, coarse, compute_confidence(logits)


def suppress_flat_photo_logits(logits: Tensor, square: Tensor) -> Tensor:
    """Set `logits` to background for single-colour photos, for which a network would predict its position prior."""
    is_flat = (square.amax((2, 3), keepdim=True) - square.amin((2, 3), keepdim=True)).amax(1, keepdim=True) < FLAT_RANGE
    channels = torch.arange(logits.shape[1], device=logits.device).view(1, -1, 1, 1)
    is_object_channel = channels >= (0 if logits.shape[1] == 1 else 1)
    return torch.where(is_flat, is_object_channel * BACKGROUND_LOGIT, logits)


def upsample_argmax(logits: Tensor, size: Sequence[int]) -> Tensor:
    """Return the uint8 class of each pixel at `size`, from logits (1, C, y, x). Upsamples one class at a time."""
    max_logits = logits.new_full(tuple(size), -torch.inf)
    classes = torch.zeros_like(max_logits, dtype=torch.uint8)
    for index in range(logits.shape[1]):
        upsampled = resize(logits[:, index, None], size)[0, 0]
        classes.masked_fill_(upsampled > max_logits, index)
        max_logits = torch.maximum(max_logits, upsampled)
    return classes


def compute_confidence(logits: Tensor) -> Tensor:
    """Return a value per photo in [0, 1]: 1 minus the mean Bernoulli variance p (1 - p) over the mean of p."""
    probability = compute_foreground_logits(logits).sigmoid()
    variance = probability * (1 - probability)
    return 1 - variance.mean(PIXEL_DIMS) / (probability.mean(PIXEL_DIMS) + 1e-3)
