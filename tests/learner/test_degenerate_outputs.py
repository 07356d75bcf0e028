"""Single-colour photos, and models that predict only background or only foreground."""

import numpy as np
import pytest
import torch

from unsal.learner import rounds
from unsal.learner.methods.baselines import TrueMaskBaseline
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.stopping import classify_round

pytestmark = pytest.mark.integration

CONFIGS = {
    "probe": NetworkConfig("probe", "vit_small_patch14_dinov2.lvd142m", 28),
    "deeplab": NetworkConfig("deeplab", "resnet18.a1_in1k", 32),
    "segmentation": NetworkConfig("ucf", "vgg16.tv_in1k", 32, task="segmentation", classes=3, width=0.125),
}


def build_constant_network(name, logit):
    network = build_network(CONFIGS[name])
    head = {"probe": "probe", "deeplab": "pyramid.0", "segmentation": "classifier"}[name]
    network.get_submodule(head).bias.data[1 if name == "segmentation" else 0 :] = logit
    return network


@pytest.mark.parametrize("name", CONFIGS)
def test_flat_photo_has_an_empty_mask_for_any_logits(name):
    model, rng = Model(build_constant_network(name, 20), 64), np.random.default_rng(0)
    for colour, noise_sigma in (((0, 0, 0), 0), ((255, 255, 255), 0), ((40, 90, 200), 0), ((128, 128, 128), 3)):
        pixels = rng.normal(colour, noise_sigma, (300, 400, 3)).round().astype(np.uint8)
        prediction = model.predict(pixels)
        assert not prediction.map.any() and not np.any(prediction.classes)
    pixels[100:110, 100:110] += 20
    assert model.predict(pixels).map.mean() > 0.9


@pytest.mark.parametrize(
    ("logit", "true_area", "expected"),
    [(-20, 0.25, "collapsed"), (20, 0.25, "collapsed"), (-20, 0, "moving"), (20, 1, "moving"), (0, 0.25, "moving")],
)
def test_supervised_round_collapses_if_masks_are_wrongly_empty_or_full(create_dataset, logit, true_area, expected):
    true_masks = np.zeros((2, 32, 32), np.float32)
    true_masks[:, : int(32 * true_area)] = 1
    photos = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    arrays = {"photo": photos.numpy(), "truth": true_masks, "last_prediction": true_masks}
    batch = create_dataset(arrays).get_batch([0, 1], list(arrays))
    results = rounds.predict_with_statistics(build_constant_network("deeplab", logit), TrueMaskBaseline(), batch)
    statistics = {name: values.float().mean().item() for name, values in results.items()}
    assert classify_round(statistics, [], adaptive=False) == expected
