"""DeepLab v2 (Chen et al., 2017): a dilated ResNet under an atrous pyramid."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from unsal.learner.networks.base import Network, NetworkConfig
from unsal.learner.weights import create_backbone

PYRAMID_RATES = (6, 12, 18, 24)  # at output stride 8


class DeepLab(Network):
    backbone_pattern = "resnet[0-9]*"

    def __init__(self, config: NetworkConfig, pretrained: bool | Path = False) -> None:
        super().__init__(config)
        backbone = create_backbone(
            config.backbone,
            pretrained=pretrained,
            features_only=True,
            out_indices=(-1,),
            output_stride=config.output_stride,
        )
        self.backbone = backbone.to(memory_format=torch.channels_last)
        (channels,) = backbone.feature_info.channels()
        rates = [rate * 8 // config.output_stride for rate in PYRAMID_RATES]
        self.pyramid = nn.ModuleList(nn.Conv2d(channels, 1, 3, padding=rate, dilation=rate) for rate in rates)
        for parameter in self.pyramid.parameters():
            nn.init.zeros_(parameter)

    def forward(self, photo: Tensor) -> Tensor:
        """Return logits (N, 1, y, x) at the size of `photo`, or in revision 1 at the backbone's resolution."""
        photo = self.normalise_input(photo)
        if self.config.revision == 1:
            return self._compute_coarse_logits(photo)
        # Logit k is centred on pixel k * stride. With a side of n * stride + 1, the outer logits lie on the corners.
        (height, width), stride = photo.shape[-2:], self.config.output_stride
        padded = functional.pad(photo, (0, (1 - width) % stride, 0, (1 - height) % stride))
        logits = self._compute_coarse_logits(padded).float()
        logits = functional.interpolate(logits, padded.shape[-2:], mode="bilinear", align_corners=True)
        return logits[..., :height, :width]

    def _compute_coarse_logits(self, normalised_photo: Tensor) -> Tensor:
        (features,) = self.backbone(normalised_photo.contiguous(memory_format=torch.channels_last))
        return torch.stack([branch(features) for branch in self.pyramid]).sum(dim=0)

    def train(self, mode: bool = True) -> Self:
        """Keep the batch-norm statistics frozen, since a micro-batch may hold a single photo."""
        super().train(mode)
        self.backbone.eval()
        return self
