"""The interface of a network, and its configuration."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from unsal.learner.data.batches import Batch, resize
from unsal.learner.devices import get_constant, use_mixed_precision

# Revision 2 aligns DeepLab's logits, keeps the noise model's gradient beyond the clip, and omits Eq. 18 from UCF's
# released variant. Other networks have only revision 1, as has any model file that records none.
PAPER_REVISION = 2


@dataclass(frozen=True)
class NetworkConfig:
    """Everything needed to build a network before its weights are loaded. Model files store these field names."""

    kind: str
    backbone: str
    size: int
    output_stride: int = 8
    snap: bool = True  # whether boundaries are aligned with the photo's edges
    task: str = "saliency"
    classes: int = 1  # output channels
    variant: str = "ucf"
    width: float = 1  # multiplier of the decoder's channels
    frozen_stages: int = 0  # of the encoder
    scales: tuple[float, ...] = (1,)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of the RGB input in pretraining; by default ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    enhances_ridges: bool = True  # at qualities above "fast"
    revision: int = 1  # of the equations with which the network trains and predicts


class Network(nn.Module):
    """Maps photos (N, 3, y, x) in [0, 1] to logits at any resolution: one channel, or one for each class."""

    backbone: nn.Module
    backbone_pattern = "*"  # the timm names that it supports

    def __init__(self, config: NetworkConfig, pretrained: bool | Path = False) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def weight_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())

    @property
    def is_frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.backbone.parameters())

    def compute_logits(self, square: Tensor, size: int | None = None) -> Tensor:
        """Return float32 logits for square photos, which are resized to `size` (default: `config.size`)."""
        with use_mixed_precision(square.device):
            return self(resize(square, size or self.config.size)).float()

    def compute_batch_logits(self, batch: Batch, size: int | None = None) -> Tensor:
        """Return `compute_logits` of the batch's `photo`. A network with a token cache takes any `tokens` instead."""
        return self.compute_logits(batch["photo"], size)

    def quantise_encoder(self, *, frozen_only: bool = False) -> None:
        """Run the encoder, or its frozen layers, in 8 bits where that is faster. Their weights must not change."""

    def normalise_input(self, photo: Tensor) -> Tensor:
        """Normalise RGB values in [0, 1] as the backbone expects."""
        mean, std = get_constant((self.config.mean, self.config.std), photo.device)[..., None, None]
        return (photo - mean) / std

    def get_low_learning_rate_layers(self) -> list[nn.Module]:
        """Return the layers outside the backbone that train at a reduced learning rate."""
        return []

    def inherit_weights(self, previous: "Network") -> None:
        """Copy any compatible weights from the network of the previous stage."""

    def calibrate(self, square: Tensor) -> None:
        """Initialise any data-dependent weights from a sample of training photos."""

    def enhance_logits(self, logits: Tensor) -> Tensor:
        """Return `logits` with more weight on thin parts, if the network resolves them."""
        return logits

    def postprocess_logits(self, logits: Tensor, square: Tensor) -> Tensor:
        """Return the input of `upsample_map`, from the logits of `square`. Its size does not depend on the photo's."""
        return compute_foreground_logits(logits)

    def upsample_map(self, coarse: Tensor, photo: Tensor) -> Tensor:
        """Return the map (N, 1, H, W) in [0, 1] for `photo` (N, 3, H, W) in [0, 255]."""
        return resize(coarse, photo.shape[-2:]).sigmoid()


def compute_foreground_logits(logits: Tensor) -> Tensor:
    """Reduce (N, C, y, x) to (N, 1, y, x). With several classes, class 0 is the background."""
    return logits if logits.shape[1] == 1 else logits[:, 1:].logsumexp(dim=1, keepdim=True) - logits[:, :1]
