"""UCF (Zhang et al., ICCV 2017): a VGG-16 encoder and a symmetric decoder, without skip connections."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from unsal.learner.data.batches import resize
from unsal.learner.devices import use_mixed_precision
from unsal.learner.networks.base import Network, NetworkConfig, compute_foreground_logits
from unsal.learner.networks.ucf_layers import Upsampling, apply_dropout, compute_expected_max_pool, sample_max_pool
from unsal.learner.weights import create_backbone

STRIDE = 32
ENCODER = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512, 512, 512, 512))
DECODER = ((512, 512, 512, 512), (512, 512, 512, 256), (256, 256, 256, 128), (128, 128, 64), (64, 64, 64))


@dataclass(frozen=True)
class Variant:
    dropout: Literal["before pooling", "between convolutions"] | None
    branches: tuple[str, ...]  # of the upsampling


VARIANTS = {
    "ucf": Variant("before pooling", ("deconvolution", "interpolation")),
    "v-a": Variant("between convolutions", ("deconvolution",)),
    "v-b": Variant("before pooling", ("deconvolution",)),
    "v-c": Variant("before pooling", ("interpolation",)),
    "v-d": Variant(None, ("deconvolution",)),
    "v-e": Variant(None, ("interpolation",)),
    "released": Variant("before pooling", ()),
}


class UCF(Network):
    """The released variant unpools by the encoder's indices, and normalises each photo by its own statistics."""

    backbone: nn.ModuleList

    def __init__(self, config: NetworkConfig, pretrained: bool | Path = False) -> None:
        super().__init__(config)
        self.variant = VARIANTS[config.variant]
        self.uses_unpooling = not self.variant.branches
        decoder = [[max(1, round(config.width * channels)) for channels in stage] for stage in DECODER]
        self.backbone = nn.ModuleList(map(self._build_stage, ENCODER))
        self.decoder = nn.ModuleList(map(self._build_stage, decoder))
        input_channels = [ENCODER[-1][-1], *(stage[-1] for stage in decoder[:-1])]
        self.upsampling = nn.ModuleList(
            self._build_block(Upsampling(inputs, stage[0], self.variant.branches), stage[0])
            for inputs, stage in zip(input_channels, decoder, strict=True)
            if not self.uses_unpooling
        )
        self.classifier = nn.Conv2d(decoder[-1][-1], config.classes, 3, padding=1)
        self.backbone[: config.frozen_stages].requires_grad_(False)
        if pretrained:
            vgg = create_backbone(config.backbone, pretrained=pretrained, setting="ucf_weights", features_only=True)
            for target, source in zip(
                _find_modules(nn.Conv2d, self.backbone), _find_modules(nn.Conv2d, vgg), strict=True
            ):
                target.load_state_dict(source.state_dict())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _build_stage(self, channels: Sequence[int]) -> nn.Sequential:
        return nn.Sequential(
            *(self._build_block(nn.Conv2d(*pair, 3, padding=1), pair[1]) for pair in pairwise(channels))
        )

    def _build_block(self, linear: nn.Module, channels: int) -> nn.Sequential:
        norm = nn.InstanceNorm2d(channels, affine=True) if self.uses_unpooling else nn.BatchNorm2d(channels)
        return nn.Sequential(linear, norm, nn.ReLU(inplace=True))

    def get_low_learning_rate_layers(self) -> list[nn.Module]:
        """No normalisation follows the classifier, so it would oscillate at the full learning rate."""
        return [self.classifier]

    @torch.no_grad()
    def calibrate(self, square: Tensor) -> None:
        """Initialise each normalisation layer to the identity on these photos: VGG-16 was trained without any."""
        features = self.normalise_input(resize(square, min(self.config.size, 224)))
        for stage in self.backbone:
            for layer in stage.children():
                convolution, norm, relu = cast(nn.Sequential, layer)
                assert isinstance(norm, nn.BatchNorm2d | nn.InstanceNorm2d)
                features = convolution(features)
                deviation, mean = torch.std_mean(features, dim=(0, 2, 3), correction=0)
                norm.weight.copy_(deviation)
                norm.bias.copy_(mean)
                features = relu(features)
            features = functional.max_pool2d(features, 2)

    def forward(self, photo: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Dropout is applied in training mode, and whenever `generator` is given."""
        has_dropout = self.training or generator is not None
        features = self.normalise_input(photo).contiguous(memory_format=torch.channels_last)
        pooling_indices = []
        for stage_index, stage in enumerate(self.backbone):
            # Frozen stages have no dropout, since their weights cannot adapt to it.
            dropout_position = self.variant.dropout if stage_index >= self.config.frozen_stages else None
            for index, layer in enumerate(stage.children()):
                if has_dropout and index == 1 and dropout_position == "between convolutions":
                    features = apply_dropout(features, generator)
                features = layer(features)
            if self.uses_unpooling:
                features, indices = functional.max_pool2d_with_indices(
                    apply_dropout(features, generator) if has_dropout and dropout_position else features, (2, 2)
                )
                pooling_indices.append(indices)
            elif dropout_position == "before pooling":
                features = sample_max_pool(features, generator) if has_dropout else compute_expected_max_pool(features)
            else:
                features = functional.max_pool2d(features, 2)
        for index, stage in enumerate(self.decoder):
            if self.uses_unpooling:
                features = apply_dropout(features, generator) if has_dropout and index else features
                features = stage(functional.max_unpool2d(features, pooling_indices.pop(), (2, 2)))
            else:
                features = stage(self.upsampling[index](features))
        return self.classifier(features)

    def compute_logits(self, square: Tensor, size: int | None = None) -> Tensor:
        """In evaluation mode, average the probabilities over `config.scales`."""
        if self.training or self.config.scales == (1,):
            return super().compute_logits(square, size)
        size = size or self.config.size
        sizes = [STRIDE * max(1, round(scale * size / STRIDE)) for scale in self.config.scales]
        outputs = torch.stack([resize(Network.compute_logits(self, square, scaled), size) for scaled in sizes])
        if self.config.classes == 1:
            return outputs.sigmoid().mean(dim=0).logit(1e-6)
        return outputs.log_softmax(dim=2).logsumexp(dim=0)

    def estimate_uncertainty(self, square: Tensor, sample_count: int) -> Tensor:
        """Return the variance of the foreground probability under dropout, (N, 1, config.size, config.size)."""
        generator = torch.Generator(square.device).manual_seed(0)
        photo = resize(square, self.config.size)
        with use_mixed_precision(square.device):
            return torch.stack(
                [compute_foreground_logits(self(photo, generator).float()).sigmoid() for _ in range(sample_count)]
            ).var(dim=0)

    def upsample_map(self, coarse: Tensor, photo: Tensor) -> Tensor:
        """For saliency, Eq. 18: foreground minus background probability, clamped at zero.

        The released variant returns the foreground probability from revision 2 on, as the authors' program does.
        """
        probability = super().upsample_map(coarse, photo)
        if self.config.task != "saliency" or (self.uses_unpooling and self.config.revision > 1):
            return probability
        return (2 * probability - 1).clamp(min=0)


def _find_modules(kind: type[nn.Module], root: nn.Module) -> list[nn.Module]:
    return [module for module in root.modules() if isinstance(module, kind)]
