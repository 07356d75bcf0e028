import pickle
import sys

import pytest
import torch

from unsal.learner import devices
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.networks.dino import FEATURE_LAYERS
from unsal.learner.networks.quantisation import QuantisedBlocks

pytestmark = pytest.mark.integration

PHOTOS = torch.rand(2, 3, 42, 56, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def disable_bf16(monkeypatch):
    monkeypatch.setattr(devices, "supports_bf16", lambda _: False)


def build_tuned_network(backbone="vit_small_patch14_dinov2.lvd142m"):
    """Random weights, with norms and layer scales that are not the identity."""
    network, generator = build_network(NetworkConfig("tuned", backbone, 56)), torch.Generator().manual_seed(0)
    for parameter in network.backbone.blocks.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return network


@pytest.mark.parametrize("backbone", ["vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_reg4_dinov2.lvd142m"])
@torch.no_grad()
def test_tokens_match_timm_exactly_in_fp32_and_closely_in_8_bits(backbone):
    network = build_tuned_network(backbone)
    layers = network.backbone.forward_intermediates(
        network.normalise_input(PHOTOS), list(FEATURE_LAYERS), norm=True, intermediates_only=True
    )
    expected = torch.cat(layers, dim=1) / 2
    torch.testing.assert_close(network.encode_photo(PHOTOS), expected)
    network.quantise_encoder()
    assert 0.001 < (network.encode_photo(PHOTOS) - expected).norm() / expected.norm() < 0.05


def test_quantised_frozen_blocks_ignore_the_batch_and_keep_the_gradients():
    network = build_tuned_network()
    network.quantise_encoder(frozen_only=True)
    tokens = torch.randn(2, 5, network.embed_dim, generator=torch.Generator().manual_seed(0))
    expected = network.quantised_blocks(tokens)[-1][:1]
    assert torch.equal(pickle.loads(pickle.dumps(network)).quantised_blocks(tokens[:1])[-1], expected)
    network.encode_photo(PHOTOS).square().sum().backward()
    assert [block.mlp.fc1.weight.grad is not None for block in network.backbone.blocks] == [False] * 6 + [True] * 6


def test_telemetry_is_disabled_before_onnx_runtime_is_imported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; raise LookupError(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(LookupError, match="1"):
        QuantisedBlocks([])(torch.ones(1, 1, 1))
