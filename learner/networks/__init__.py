"""The registry of networks, by the `kind` that a model file records."""

from pathlib import Path

import torch

from unsal.learner.networks.base import Network, NetworkConfig
from unsal.learner.networks.deeplab import DeepLab
from unsal.learner.networks.dino import LinearProbe, TunedNetwork
from unsal.learner.networks.ucf import UCF

__all__ = ["NETWORKS", "PLAIN_NETWORKS", "Network", "NetworkConfig", "build_network"]

# The setting `network` accepts these, and trains them with the paper's recipe. The others have their own recipes.
PLAIN_NETWORKS: dict[str, type[Network]] = {"deeplab": DeepLab}
NETWORKS = PLAIN_NETWORKS | {"probe": LinearProbe, "tuned": TunedNetwork, "ucf": UCF}


def build_network(config: NetworkConfig, pretrained: bool | Path = False, *, seed: int = 0) -> Network:
    """Build a network in evaluation mode. `pretrained` is True for the published backbone weights, or their file."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return NETWORKS[config.kind](config, pretrained).eval()
