"""Networks on a self-supervised vision transformer: a linear probe, and a fine-tuned network initialised from it."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unsal.learner import devices
from unsal.learner.data.batches import Batch, resize
from unsal.learner.data.dataset import unpack_field
from unsal.learner.networks.attention import Attention
from unsal.learner.networks.base import Network, NetworkConfig
from unsal.learner.networks.quantisation import QuantisedBlocks, is_quantisable
from unsal.learner.postprocessing import LONG_RANGE, SHORT_RANGE, apply_colour_model, enhance_ridges, fit_colour_model
from unsal.learner.weights import create_backbone

FEATURE_LAYERS = (-5, -3, -1)  # the last layer alone leaves a halo around small objects
UPSCALE_FACTOR = 4  # a token also encodes the boundary's position in its patch, so it yields 4 x 4 logits


class LinearProbe(Network):
    """One linear layer on frozen tokens. Its capacity is too low to fit the errors that the labellers share."""

    backbone: Any  # timm's VisionTransformer
    backbone_pattern = "vit_*_patch14*_dinov2.*"
    quantised_blocks: QuantisedBlocks | None = None
    mean_field_config = LONG_RANGE

    def __init__(self, config: NetworkConfig, pretrained: bool | Path = False) -> None:
        super().__init__(config)
        backbone = create_backbone(config.backbone, pretrained=pretrained, img_size=config.size, dynamic_img_size=True)
        for block in backbone.blocks:
            block.attn = Attention(block.attn.qkv, block.attn.proj, block.attn.num_heads)
        self.backbone = backbone.requires_grad_(False)
        self.embed_dim: int = backbone.embed_dim
        self.probe = nn.Conv2d(len(FEATURE_LAYERS) * self.embed_dim, UPSCALE_FACTOR**2, 1)
        for parameter in self.probe.parameters():
            nn.init.zeros_(parameter)

    def forward(self, photo: Tensor) -> Tensor:
        return self.decode_tokens(self.encode_photo(photo), photo)

    def compute_batch_logits(self, batch: Batch, size: int | None = None) -> Tensor:
        return self.compute_logits_and_tokens(batch, size)[0]

    def compute_logits_and_tokens(self, batch: Batch, size: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the result of `compute_batch_logits`, and the last layer's tokens from the same forward pass."""
        # The probe trains on tokens alone, since its decoder ignores the photo.
        photo = resize(batch["photo"], size or self.config.size) if "photo" in batch else torch.empty(0)
        with devices.use_mixed_precision(self.device):
            tokens = batch["tokens"] if "tokens" in batch else self.encode_photo(photo)
            return self.decode_tokens(tokens, photo).float(), tokens[:, -self.embed_dim :].float()

    def quantise_encoder(self, *, frozen_only: bool = False) -> None:
        blocks = list(self.backbone.blocks[1:])  # the first block alone would cause a third of the squared error
        if self.device.type == "cpu" and not devices.supports_bf16("cpu") and is_quantisable(blocks[0]):
            frozen = list(takewhile(lambda block: not block.norm1.weight.requires_grad, blocks))
            self.quantised_blocks = QuantisedBlocks(frozen if frozen_only else blocks)

    def encode_photo(self, photo: Tensor) -> Tensor:
        """Return the tokens of `FEATURE_LAYERS`, (N, 3 * embed_dim, rows, columns), for `photo` in [0, 1]."""
        patches = self.backbone.patch_embed(self.normalise_input(photo))
        layers = [self.backbone.blocks[0](self.backbone._pos_embed(patches))]
        if self.quantised_blocks:
            layers += self.quantised_blocks(layers[0])
        for block in self.backbone.blocks[len(layers) :]:
            layers.append(block(layers[-1]))
        features = torch.cat([self.backbone.norm(layers[index]) for index in FEATURE_LAYERS], dim=2)
        return features[:, self.backbone.num_prefix_tokens :].mT.unflatten(2, patches.shape[1:3]).contiguous() / 2

    @torch.inference_mode()
    def encode_square(self, square: np.ndarray) -> np.ndarray:
        """Return the batch field `tokens` as float16, for one uint8 photo (y, x, 3) on the grid. Needs the CPU."""
        photo = resize(unpack_field("photo", torch.from_numpy(square[None])), self.config.size)
        with devices.use_mixed_precision(self.device):
            return self.encode_photo(photo)[0].half().numpy()

    def decode_tokens(self, tokens: Tensor, photo: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.probe(tokens), UPSCALE_FACTOR)

    def postprocess_logits(self, logits: Tensor, square: Tensor) -> Tensor:
        return fit_colour_model(logits, square, self.mean_field_config) if self.config.snap else 4 * logits

    def upsample_map(self, coarse: Tensor, photo: Tensor) -> Tensor:
        return apply_colour_model(coarse, photo) if self.config.snap else super().upsample_map(coarse, photo)


class TunedNetwork(LinearProbe):
    """The probe, with the second half of the encoder trainable and a decoder that adds detail from the photo."""

    mean_field_config = SHORT_RANGE

    def __init__(self, config: NetworkConfig, pretrained: bool | Path = False) -> None:
        super().__init__(config, pretrained)
        self.backbone.blocks[len(self.backbone.blocks) // 2 :].requires_grad_(True)
        self.context = nn.Conv2d(len(FEATURE_LAYERS) * self.embed_dim, 32 * 2**2, 1)
        self.fine_detail = _build_conv_block(3, 16, stride=2)
        self.coarse_detail = _build_conv_block(16, 32, stride=2)
        self.coarse_fusion = nn.Sequential(_build_conv_block(32 + 32 + 1, 32), _build_conv_block(32, 16))
        self.fine_fusion = _build_conv_block(16 + 16, 16)
        self.correction = nn.Conv2d(16, 1, 3, padding=1)
        for parameter in self.correction.parameters():
            nn.init.zeros_(parameter)

    def get_low_learning_rate_layers(self) -> list[nn.Module]:
        """At the decoder's learning rate, the layers that read the tokens would overfit the label noise."""
        return [self.probe, self.context]

    def enhance_logits(self, logits: Tensor) -> Tensor:
        return enhance_ridges(logits) if self.config.enhances_ridges else logits

    def inherit_weights(self, previous: Network) -> None:
        self.probe.load_state_dict(previous.get_submodule("probe").state_dict())

    def decode_tokens(self, tokens: Tensor, photo: Tensor) -> Tensor:
        probe_logits = super().decode_tokens(tokens, photo)
        fine = self.fine_detail(self.normalise_input(photo).contiguous(memory_format=torch.channels_last))
        coarse = self.coarse_detail(fine)
        context = resize(functional.pixel_shuffle(self.context(tokens), 2), coarse.shape[-2:])
        probe_map = (resize(probe_logits, coarse.shape[-2:]) / 2).tanh()
        coarse = self.coarse_fusion(torch.cat([context, coarse, probe_map], dim=1))
        fine = self.fine_fusion(torch.cat([resize(coarse, fine.shape[-2:]), fine], dim=1))
        return resize(probe_logits, fine.shape[-2:]) + 2 * self.correction(fine)


def _build_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(4, out_channels), nn.ReLU(inplace=True))
