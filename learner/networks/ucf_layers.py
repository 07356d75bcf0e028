"""The layers of UCF (Zhang et al., ICCV 2017): R-Dropout before max pooling, and hybrid upsampling."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

KEEP_PROBABILITY = 0.5


def apply_dropout(features: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Unlike `functional.dropout`, take a `generator`, so that concurrent threads sample reproducibly."""
    return features * torch.empty_like(features).bernoulli_(KEEP_PROBABILITY, generator=generator).div_(
        KEEP_PROBABILITY
    )


def sample_max_pool(features: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Eq. 11 to 14: R-Dropout and then max pooling, which samples one activation of each 2 x 2 window."""
    return functional.max_pool2d(apply_dropout(features, generator), 2)


def compute_expected_max_pool(features: Tensor) -> Tensor:
    """Return the expectation of `sample_max_pool` (Eq. 13). The maximum is lower, and would not match batch norm."""
    upper, lower = features[..., ::2, :], features[..., 1::2, :]
    high, low = _sort_pair(upper, lower)
    first, middle_high = _sort_pair(high[..., ::2], high[..., 1::2])
    middle_low, fourth = _sort_pair(low[..., ::2], low[..., 1::2])
    second, third = _sort_pair(middle_high, middle_low)
    drop_probability = 1 - KEEP_PROBABILITY
    return first + drop_probability * second + drop_probability**2 * third + drop_probability**3 * fourth


def _sort_pair(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    return torch.maximum(first, second), torch.minimum(first, second)


class Upsampling(nn.ModuleDict):
    """Upsamples by 2 with the sum of `branches`. Both together are the paper's hybrid upsampling."""

    def __init__(self, in_channels: int, out_channels: int, branches: Sequence[str]) -> None:
        super().__init__()
        if "deconvolution" in branches:  # Eq. 16: the kernel is a multiple of the stride
            self["deconvolution"] = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False)
        if "interpolation" in branches:  # the two steps commute, and this order is the cheaper
            self["interpolation"] = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, bias=False), nn.Upsample(scale_factor=2, mode="bilinear")
            )

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (branch(features) for branch in self.values())
        return sum(others, first)
