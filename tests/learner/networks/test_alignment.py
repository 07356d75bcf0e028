"""Every network's logits are centred on a square that moves across its input.

Training could compensate for an offset, so the weights are set to symmetric filters. Any offset is then due to the
network's padding, strides and upsampling.
"""

import math

import pytest
import torch
from torch import nn

from unsal.learner.data.batches import resize
from unsal.learner.networks import NETWORKS, NetworkConfig, build_network, ucf
from unsal.learner.networks.base import PAPER_REVISION
from unsal.learner.networks.dino import UPSCALE_FACTOR

PATCH_SIZE = 14


@pytest.fixture(autouse=True)
def disable_gradients_and_bf16(monkeypatch):
    monkeypatch.setattr("unsal.learner.devices.supports_bf16", lambda device_type: False)
    with torch.no_grad():
        yield


def build_symmetric_network(kind, backbone, size, revision=PAPER_REVISION, **options):
    """Return a network whose strided convolutions are binomial filters, and whose others only average channels."""
    config = NetworkConfig(kind, backbone, size, mean=(0,) * 3, std=(1,) * 3, revision=revision, **options)
    with torch.device("meta"):
        network = build_network(config)
    for name, tensor in network.to_empty(device="cpu").state_dict().items():
        tensor.fill_(tensor.ndim == 1 and name.endswith(("weight", "running_var")))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            side = layer.kernel_size[0]
            if layer.stride == (1, 1):
                layer.weight[..., side // 2, side // 2] = 1 / layer.in_channels
            elif side > 1:  # a strided 1 x 1 shortcut stays zero, since it would alias
                taps = torch.tensor([math.comb(side - 1, index) / 2 ** (side - 1) for index in range(side)])
                layer.weight[:] = taps.outer(taps) / layer.in_channels
    return network


def measure_offsets(network, side, centres):
    """Return the offset (y, x), in pixels, of the logits' centroid from a white square at each of `centres`."""
    size = network.config.size
    photos = torch.zeros(len(centres), 3, size, size)
    for photo, (y, x) in zip(photos, centres, strict=True):
        photo[:, y - side // 2 : y + side // 2, x - side // 2 : x + side // 2] = 1
    logits = resize(network.compute_logits(photos), size)[:, 0]
    coordinates = torch.arange(size) + 0.5
    centroids = torch.stack([logits.sum(dim=2) @ coordinates, logits.sum(dim=1) @ coordinates], dim=1)
    return centroids / logits.sum(dim=(1, 2))[:, None] - torch.tensor(centres)


def test_every_kind_of_network_is_covered():
    assert set(NETWORKS) == {"deeplab", "probe", "tuned", "ucf"}


@pytest.mark.integration
@pytest.mark.parametrize(("stride", "size"), [(8, 48), (8, 49), (16, 96), (16, 101), (32, 190)])
def test_deeplab_is_centred(stride, size):
    network = build_symmetric_network("deeplab", "resnet18.a1_in1k", size, output_stride=stride)
    centres = [(2 * stride, size - 2 * stride - 3), (size // 2, size // 2 + 1), (size - 2 * stride, 2 * stride + 2)]
    assert measure_offsets(network, stride, centres).abs().max() < 1


def test_deeplab_of_revision_1_keeps_its_offset():
    network = build_symmetric_network("deeplab", "resnet18.a1_in1k", 96, revision=1, output_stride=16)
    assert measure_offsets(network, 16, [(40, 51)])[0].tolist() == pytest.approx([7.5, 7.5], abs=0.6)


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["probe", "tuned"])
def test_dino_network_is_centred(kind):
    network = build_symmetric_network(kind, "vit_small_patch14_dinov2.lvd142m", 6 * PATCH_SIZE)
    # The blocks are the identity. Channel i of a token is the mean of cell i of its patch, which becomes logit i.
    cell_count, embedding = UPSCALE_FACTOR**2, network.backbone.patch_embed.proj
    pixel_basis = torch.eye(PATCH_SIZE**2).view(-1, 1, PATCH_SIZE, PATCH_SIZE)
    cell_weights = resize(pixel_basis, UPSCALE_FACTOR).flatten(1).T.reshape(cell_count, 1, PATCH_SIZE, PATCH_SIZE)
    embedding.weight.zero_()
    embedding.weight[: 2 * cell_count] = torch.cat([cell_weights, -cell_weights])
    embedding.bias[-2:] = torch.tensor([32, -32])  # dominates the variance, so that layer norm is nearly linear
    network.probe.weight.zero_()[:, :cell_count, 0, 0] = torch.eye(cell_count)
    assert measure_offsets(network, 20, [(24, 59), (33, 42), (47, 30), (60, 25)]).abs().max() < 1


@pytest.mark.parametrize("variant", ucf.VARIANTS)
def test_ucf_is_centred(variant, monkeypatch):
    """Max pooling discards positions within its windows, so the square moves in steps of the network's stride."""
    for name in ("ENCODER", "DECODER"):  # fewer channels, for speed
        monkeypatch.setattr(ucf, name, [[min(count, 3) for count in stage] for stage in getattr(ucf, name)])
    network = build_symmetric_network("ucf", "vgg16.tv_in1k", 192, variant=variant)
    # Unpooling breaks ties towards the top left, so the square must peak at its centre.
    network.backbone[0][0][0].weight.fill_(1)
    assert measure_offsets(network, 4, [(64, 128), (96, 96), (128, 64)]).abs().max() < 1
