import numpy as np
import pytest
import torch

from unsal.learner import devices
from unsal.learner.errors import LearnerError
from unsal.learner.model import Model, compute_confidence, upsample_argmax
from unsal.learner.networks import NetworkConfig, build_network

DINO = "vit_small_patch14_dinov2.lvd142m"
CONFIGS = [
    NetworkConfig("deeplab", "resnet18.a1_in1k", 50),
    NetworkConfig("probe", DINO, 56),
    NetworkConfig("tuned", DINO, 56),
]


@pytest.mark.integration
@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.kind)
def test_loaded_model_predicts_the_same_maps_at_any_size(config, tmp_path):
    model = Model(build_network(config), 64)
    for parameter in model.network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    photos = [
        np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8) for size in ((1, 1), (1, 90), (201, 33))
    ]
    model.save(tmp_path / "model.safetensors")
    loaded_model = Model.load(tmp_path / "model.safetensors", "cpu")
    for photo in photos:
        expected, actual = model.predict(photo), loaded_model.predict(photo)
        assert expected.map.shape == photo.shape[:2] and expected.map.dtype == np.float32
        assert 0 <= expected.map.min() <= expected.map.max() <= 1 and 0 <= expected.confidence <= 1
        np.testing.assert_array_equal(expected.map, actual.map)


@pytest.mark.integration
def test_cast_for_inference_matches_autocast(monkeypatch):
    monkeypatch.setattr(devices, "supports_bf16", lambda _: True)  # emulated, where the hardware lacks it
    model = Model(build_network(CONFIGS[2]), 64)
    photo = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    torch.nn.init.normal_(model.network.probe.weight, std=0.1)
    expected = model.predict(photo)
    model.cast_for_inference()
    assert model.network.backbone.blocks[0].mlp.fc1.weight.dtype == torch.bfloat16 and np.ptp(expected.map)
    np.testing.assert_array_equal(model.predict(photo).map, expected.map)


def test_invalid_weights_file_raises_learner_error(tmp_path):
    (tmp_path / "broken.safetensors").write_text("not weights")
    with pytest.raises(LearnerError, match="weights=FILE"):
        build_network(CONFIGS[0], tmp_path / "broken.safetensors")
    with pytest.raises(LearnerError, match="not a model"):
        Model.load(tmp_path / "broken.safetensors")


def test_confidence_is_high_for_saturated_logits_with_or_without_foreground():
    logits = torch.full((3, 1, 10, 10), -15.0)
    logits[0, :, :5], logits[1, :, :5] = 15, 0
    assert compute_confidence(logits).tolist() == pytest.approx([1, 0.5, 1], abs=0.01)


def test_model_file_stores_the_input_normalisation(tmp_path):
    config = NetworkConfig("deeplab", "resnet18.a1_in1k", 32, mean=(0.5,) * 3, std=(0.25,) * 3)
    Model(build_network(config), 32).save(tmp_path / "model")
    network = Model.load(tmp_path / "model", "cpu").network
    assert network.normalise_input(torch.ones(1, 3, 1, 1)).ravel().tolist() == [2] * 3


def test_upsample_argmax_matches_argmax_of_upsampled_logits():
    logits = torch.randn(1, 5, 4, 4, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(logits, (9, 14), mode="bilinear")[0].argmax(dim=0)
    assert torch.equal(upsample_argmax(logits, (9, 14)).long(), expected)
