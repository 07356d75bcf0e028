import numpy as np
import pytest
import torch

from unsal.learner.methods.noise_model import NoiseModel
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.trainer import EpochLosses, Schedule, count_plateaus, has_converged, train_network


@pytest.mark.integration
def test_full_size_deeplab_trains_for_one_step_with_frozen_batch_norm(create_dataset):
    network = build_network(NetworkConfig("deeplab", "resnet101.tv_in1k", 425))
    running_mean = network.backbone.bn1.running_mean.clone()
    arrays = {
        "photo": np.full((1, 425, 425, 3), 200, np.uint8),
        "noisy": np.ones((1, 4, 425, 425), np.float32),
        "last_variance": np.zeros((1, 425, 425), np.float32),
    }
    (epoch,) = train_network(
        network, NoiseModel(), Schedule(1, 1, 1, 1, "sgd", 1e-3, 1e-3), create_dataset(arrays), [0]
    )
    assert epoch.loss == pytest.approx(np.log(2), abs=1e-4)
    assert network.pyramid[0].bias.item() == pytest.approx(5e-4, rel=0.02)  # learning rate x (1 - 0.5)
    assert torch.equal(running_mean, network.backbone.bn1.running_mean)


def test_convergence_uses_validation_loss_and_plateaus_use_training_loss():
    history = [EpochLosses(0.5, 0.5), EpochLosses(0.4, 0.4), EpochLosses(0.45, 0.41), EpochLosses(0.3, 0.42)]
    assert [has_converged(history[:count]) for count in range(5)] == [False] * 4 + [True]
    assert count_plateaus(history) == 1
