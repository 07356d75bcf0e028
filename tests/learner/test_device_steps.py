"""Every step runs on a device that is not the CPU, with no help from the host. `meta` needs no hardware."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.methods.baselines import EachMapBaseline, MeanMapBaseline, TrueMaskBaseline
from unsal.learner.methods.noise_model import NoiseModel
from unsal.learner.methods.refinement import Refinement, Vote
from unsal.learner.methods.ucf import UCFSupervision
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.rounds import get_prediction_fields, predict_with_statistics
from unsal.learner.trainer import Schedule, TrainingStep

pytestmark = pytest.mark.integration

META, SIZE = torch.device("meta"), 56
PROBE, TUNED = (NetworkConfig(kind, "vit_small_patch14_dinov2.lvd142m", SIZE) for kind in ("probe", "tuned"))
DEEPLAB = NetworkConfig("deeplab", "resnet18.a1_in1k", 48, revision=2)
make_ucf_config = partial(NetworkConfig, "ucf", "vgg16.tv_in1k", 32, classes=2)
CASES = {
    "vote": (PROBE, Vote(growth_steps=1)),
    "tuned": (TUNED, Refinement(0.5, 28)),
    "paper": (DEEPLAB, NoiseModel(kl_weight=1)),
    "bl1": (DEEPLAB, EachMapBaseline(samples_per_photo=4)),
    "bl2": (DEEPLAB, MeanMapBaseline()),
    "bl3": (DEEPLAB, TrueMaskBaseline(view_size=32, paste=True)),
    "ucf": (make_ucf_config(), UCFSupervision(2)),
    "segmentation": (make_ucf_config(task="segmentation", classes=3, variant="v-a"), UCFSupervision()),
    "fixation": (make_ucf_config(task="fixation", classes=1, scales=(1, 2)), UCFSupervision()),
}


class HostAccessGuard(TorchDispatchMode):
    """Fails on any operation with a CPU tensor that is not a scalar. `meta` itself fails on reading a value."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), f"{function} uses the host"
        return result


def read_rows(rows, fields):
    shapes = {"photo": (SIZE, SIZE, 3), "noisy": (4, SIZE, SIZE)}
    dtypes = {"photo": np.uint8}
    return {name: np.zeros((len(rows), *shapes.get(name, (SIZE, SIZE))), dtypes.get(name, "f4")) for name in fields}


@pytest.mark.parametrize("case", CASES)
def test_training_refinement_and_prediction_stay_on_the_device(case, monkeypatch):
    monkeypatch.setattr(torch, "Generator", lambda _, create=torch.Generator: create())  # `meta` has none
    config, method = CASES[case]
    with META:
        network = build_network(config)
    dataset = DeviceDataset(read_rows, 3, META)
    fields = list({*method.training_fields, *method.relabel_fields, *get_prediction_fields(method)})
    assert dataset.load_fields(fields)
    batch = dataset.get_batch([2, 0], fields) | {"sample_index": torch.zeros(2, dtype=torch.long, device=META)}
    step = TrainingStep(network, method, Schedule(1, 2, 2, 2, "adamw" if config in (PROBE, TUNED) else "sgd", 0.1, 0.1))

    def run_steps():
        network.train()
        results = {"loss": step(batch)}
        network.eval()
        with torch.no_grad():
            results |= method.refine_labels(network, batch) if method.relabel_fields else {}
            return results | predict_with_statistics(network, method, batch)

    run_steps()  # uploads the constants
    with HostAccessGuard():
        results = run_steps()
    assert results["prediction"].shape == (2, 1, SIZE, SIZE) and all(tensor.is_meta for tensor in results.values())


@pytest.mark.parametrize(
    "access", [lambda x: x.sum().item(), torch.Tensor.cpu, torch.nonzero, lambda x: torch.rand(2).to(x)]
)
def test_the_guard_detects_host_access(access):
    with HostAccessGuard(), pytest.raises((AssertionError, RuntimeError)):
        access(torch.ones(2, device=META))
