import numpy as np
import pytest
import torch

from unsal.learner.methods.ucf import UCFSupervision
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.networks.ucf import VARIANTS
from unsal.learner.networks.ucf_layers import KEEP_PROBABILITY, Upsampling, compute_expected_max_pool, sample_max_pool
from unsal.learner.trainer import Schedule, train_network
from unsal.learner.weights import create_backbone

VGG = "vgg16.tv_in1k"
ONE_STEP = Schedule(1, 2, 2, 2, "sgd", 0.05, 0.005)


def build_small_network(**overrides):
    return build_network(NetworkConfig("ucf", VGG, **{"size": 64, "classes": 2, "width": 0.125} | overrides))


def generate_arrays(photo_count, side):
    photos = np.random.default_rng(0).integers(256, size=(photo_count, side, side, 3), dtype=np.uint8)
    return {"photo": photos, "truth": np.ones((photo_count, side, side), np.float32)}


def test_r_dropout_and_max_pooling_sample_with_the_probabilities_of_eq_13():
    windows = torch.tensor([[3.0, 1.0], [2.0, 4.0]]).expand(100_000, 1, 2, 2)
    samples = sample_max_pool(windows, torch.Generator().manual_seed(0)) * KEEP_PROBABILITY
    drop_probability = 1 - KEEP_PROBABILITY
    expected = [drop_probability**4] + [KEEP_PROBABILITY * drop_probability ** (4 - rank) for rank in (1, 2, 3, 4)]
    assert [(samples == value).float().mean().item() for value in range(5)] == pytest.approx(expected, abs=0.005)


def test_expected_max_pool_is_the_mean_of_sampled_max_pool():
    generator = torch.Generator().manual_seed(0)
    features = torch.rand(1, 3, 4, 6, generator=generator)
    mean = sample_max_pool(features.expand(40_000, -1, -1, -1), generator).mean(dim=0, keepdim=True)
    torch.testing.assert_close(compute_expected_max_pool(features), mean, atol=0.015, rtol=0)


@torch.no_grad()
def test_hybrid_upsampling_avoids_the_checkerboard_of_a_3_by_3_deconvolution():
    def measure_max_min_ratio(layer):
        for parameter in layer.parameters():
            parameter.fill_(0.25)
        interior = layer(torch.ones(1, 2, 8, 8))[..., 2:-2, 2:-2]
        return (interior.max() / interior.min()).item()

    assert measure_max_min_ratio(Upsampling(2, 2, VARIANTS["ucf"].branches)) == pytest.approx(1)
    assert measure_max_min_ratio(torch.nn.ConvTranspose2d(2, 2, 3, stride=2, padding=1, bias=False)) == pytest.approx(4)


def test_the_released_variant_has_the_released_parameter_count_and_no_running_statistics():
    network = build_small_network(variant="released", width=1)
    assert sum(parameter.numel() for parameter in network.parameters()) == 29_481_218
    assert not list(network.buffers())


@pytest.mark.integration
def test_full_size_network_trains_for_one_step(create_dataset):
    network = build_network(NetworkConfig("ucf", VGG, 448, classes=2))
    initial_weight, initial_bias = network.backbone[0][0][0].weight.clone(), network.classifier.bias.diff().item()
    (epoch,) = train_network(
        network,
        UCFSupervision(),
        Schedule(1, 1, 1, 1, "sgd", 0.05, 0.005),
        create_dataset(generate_arrays(1, 448)),
        [0],
    )
    assert 0.2 < epoch.loss < 2
    assert not torch.equal(initial_weight, network.backbone[0][0][0].weight)
    assert network.classifier.bias.diff().item() > initial_bias  # towards the foreground


@pytest.mark.integration
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_trains_all_layers_and_has_variance_only_with_dropout(create_dataset, variant):
    network = build_small_network(variant=variant, width=1 if variant == "released" else 0.125)
    initial_weights = {name: parameter.clone() for name, parameter in network.named_parameters() if parameter.ndim == 4}
    train_network(network, UCFSupervision(), ONE_STEP, create_dataset(generate_arrays(2, 64)), [0, 1])
    assert [name for name, weight in initial_weights.items() if torch.equal(weight, network.get_parameter(name))] == []
    photo = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        assert torch.equal(network.compute_logits(photo), network.compute_logits(photo))
        variance = network.estimate_uncertainty(photo, 2)
        assert torch.equal(variance, network.estimate_uncertainty(photo, 2))
    assert bool(variance.any()) == (variant not in ("v-d", "v-e"))


@pytest.mark.integration
@torch.no_grad()
def test_calibrated_batch_norm_preserves_the_pretrained_features():
    network = build_network(NetworkConfig("ucf", VGG, 32, classes=2, width=0.125), pretrained=True).train()
    photos = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    network.calibrate(photos)
    features = network.normalise_input(photos)
    expected = create_backbone(VGG, pretrained=True, features_only=True)(features)[-1]
    for stage in network.backbone:
        features = torch.max_pool2d(stage(features), 2)
    torch.testing.assert_close(features, expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize(
    ("variant", "revision", "expected"),
    [("ucf", 1, [0.8, 0, 0]), ("released", 1, [0.8, 0, 0]), ("released", 2, [0.9, 0.5, 0.2])],
)
def test_saliency_follows_eq_18_except_in_the_released_variant(variant, revision, expected):
    logits = torch.tensor([[0.1, 0.5, 0.8], [0.9, 0.5, 0.2]]).log().view(1, 2, 1, 3)
    with torch.device("meta"):
        network = build_small_network(variant=variant, revision=revision)
    saliency_map = network.upsample_map(network.postprocess_logits(logits, None), torch.zeros(1, 3, 1, 3))
    assert saliency_map.flatten().tolist() == pytest.approx(expected)


@torch.no_grad()
def test_loaded_multi_scale_model_averages_probabilities(tmp_path):
    Model(build_small_network(scales=(0.5, 1)), 64).save(tmp_path / "model.safetensors")
    network, photo = Model.load(tmp_path / "model.safetensors", "cpu").network, torch.rand(1, 3, 64, 64)
    assert network.config.scales == (0.5, 1)
    half_scale_logits = torch.nn.functional.interpolate(
        build_small_network().compute_logits(photo, 32), 64, mode="bilinear"
    )
    expected = (half_scale_logits.softmax(dim=1) + build_small_network().compute_logits(photo).softmax(dim=1)) / 2
    torch.testing.assert_close(network.compute_logits(photo).softmax(dim=1), expected)
