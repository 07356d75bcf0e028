"""Every method on CUDA, against the CPU. Needs only `unsal.learner`: pytest --confcutdir tests/cuda tests/cuda"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from unsal.learner import rounds
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.devices import select_device
from unsal.learner.methods.baselines import EachMapBaseline, MeanMapBaseline, TrueMaskBaseline
from unsal.learner.methods.noise_model import NoiseModel
from unsal.learner.methods.refinement import Refinement, Vote
from unsal.learner.methods.ucf import UCFSupervision
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.networks.ucf import VARIANTS
from unsal.learner.trainer import Schedule, TrainingStep, train_network

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]

GRID_SIZE, PHOTO_COUNT = 112, 16
MAP_TOLERANCE = 0.02  # mean absolute difference between CUDA (bf16) and the CPU
DINO = "vit_small_patch14_dinov2.lvd142m"
PROBE, TUNED = NetworkConfig("probe", DINO, GRID_SIZE), NetworkConfig("tuned", DINO, GRID_SIZE)
DEEPLAB = NetworkConfig("deeplab", "resnet18.a1_in1k", 97, revision=2)


def make_ucf_config(**changes):
    return NetworkConfig("ucf", "vgg16.tv_in1k", 64, **{"classes": 2, "width": 0.25} | changes)


CASES = {
    "vote": (PROBE, Vote(growth_steps=2)),
    "refinement": (PROBE, Refinement()),
    "tuned": (TUNED, Refinement(0.5, 70)),
    "paper": (DEEPLAB, NoiseModel(kl_weight=0.01)),
    "bl1": (DEEPLAB, EachMapBaseline(samples_per_photo=4)),
    "bl2": (TUNED, MeanMapBaseline(view_size=70)),
    "bl3": (TUNED, TrueMaskBaseline(view_size=70, paste=True)),
    "segmentation": (make_ucf_config(task="segmentation", classes=3), UCFSupervision(2)),
    "fixation": (make_ucf_config(task="fixation", classes=1, scales=(0.5, 1)), UCFSupervision(2)),
} | {name: (make_ucf_config(variant=name, width=1), UCFSupervision(2)) for name in VARIANTS}


@pytest.fixture(scope="module")
def arrays():
    """Red discs on grey, with every field that a method reads."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:GRID_SIZE, :GRID_SIZE]
    centres = random.integers(40, 72, (PHOTO_COUNT, 2))
    truth = np.stack([np.hypot(y - top, x - left) < 28 for top, left in centres]).astype(np.float32)
    photo = np.where(truth[..., None], (230, 30, 40), random.integers(110, 140, (PHOTO_COUNT, GRID_SIZE, GRID_SIZE, 3)))
    noisy = (0.7 * truth[:, None] + 0.3 * random.random((PHOTO_COUNT, 4, GRID_SIZE, GRID_SIZE))).astype(np.float32)
    maps = {"truth": truth, "refined": truth, "last_prediction": truth, "last_variance": np.full_like(truth, 1e-3)}
    return {"photo": photo.astype(np.uint8), "noisy": noisy} | maps


def create_dataset(arrays, device, max_bytes=None):
    def read_rows(rows, fields):
        return {field: arrays[field][list(rows)] for field in fields}

    return DeviceDataset(read_rows, PHOTO_COUNT, torch.device(device), max_bytes)


def create_schedule(config):
    optimiser, learning_rate = ("adamw", 2e-3) if config.backbone == DINO else ("sgd", 0.02)
    return Schedule(3, 128, 8, 8, optimiser, learning_rate, learning_rate / 50)


def train_on_cuda(config, method, arrays, max_bytes=None, **options):
    network, dataset = build_network(config).to("cuda"), create_dataset(arrays, "cuda", max_bytes)
    network.calibrate(dataset.get_batch(range(PHOTO_COUNT), ["photo"])["photo"])
    return network, train_network(network, method, create_schedule(config), dataset, range(PHOTO_COUNT), **options)


def test_auto_selects_cuda():
    assert select_device("auto").type == "cuda"


@pytest.mark.parametrize("case", CASES)
def test_training_resumes_and_predictions_agree_with_the_cpu(case, arrays, tmp_path):
    config, method = CASES[case]
    _, expected_history = train_on_cuda(config, method, arrays, max_bytes=0)  # streamed; the others are resident
    assert expected_history[-1].loss < expected_history[0].loss

    def interrupt_second_epoch(_):
        if (tmp_path / "checkpoint").exists():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train_on_cuda(config, method, arrays, checkpoint=tmp_path / "checkpoint", on_progress=interrupt_second_epoch)
    network, history = train_on_cuda(config, method, arrays, checkpoint=tmp_path / "checkpoint")
    # CUDA kernels sum in no fixed order, so a resumed run is close and not identical.
    assert history[-1].loss == pytest.approx(expected_history[-1].loss, rel=0.1, abs=0.01)

    Model(network, GRID_SIZE).save(tmp_path / "model")
    on_cuda, on_cpu = (Model.load(tmp_path / "model", device).cast_for_inference() for device in ("cuda", "cpu"))
    photo = arrays["photo"][0, :, 5:].repeat(3, axis=0)
    actual, expected = on_cuda.predict(photo), on_cpu.predict(photo)
    assert np.ptp(expected.map) > 0.1
    assert np.abs(actual.map - expected.map).mean() < MAP_TOLERANCE
    assert actual.confidence == pytest.approx(expected.confidence, abs=MAP_TOLERANCE)

    def run_inference(network):
        dataset, row_batches = create_dataset(arrays, network.device), [range(2), range(2, 4)]
        steps = [(partial(rounds.predict_with_statistics, network, method), rounds.get_prediction_fields(method))]
        if method.relabel_fields:
            steps.append((partial(method.refine_labels, network), method.relabel_fields))
        results = [list(rounds.iterate_results(step, dataset, fields, row_batches)) for step, fields in steps]
        return {name: values for batches in results for name, values in rounds.concatenate_results(batches).items()}

    actual, expected = run_inference(network), run_inference(Model.load(tmp_path / "model", "cpu").network)
    assert all(np.isfinite(values).all() for values in actual.values())
    for name in {"prediction", "refined", "variance"} & set(expected):
        assert np.abs(actual[name] - expected[name]).mean() < MAP_TOLERANCE


@pytest.mark.parametrize("case", CASES)
def test_a_training_step_does_not_synchronise(case, arrays):
    config, method = CASES[case]
    dataset = create_dataset(arrays, "cuda")
    dataset.load_fields(method.training_fields)
    step = TrainingStep(build_network(config).to("cuda").train(), method, create_schedule(config))
    sample_index = torch.zeros(8, dtype=torch.long, device="cuda")
    try:
        for mode in ("default", "error"):  # the first step uploads the constants
            torch.cuda.set_sync_debug_mode(mode)
            loss = step(dataset.get_batch(range(8), method.training_fields) | {"sample_index": sample_index})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_concurrent_predictions_equal_single_ones(arrays):
    model = Model(train_on_cuda(*CASES["tuned"], arrays)[0], GRID_SIZE)
    photos = [photo[index:] for index, photo in enumerate(arrays["photo"])]
    with ThreadPoolExecutor(PHOTO_COUNT) as executor:
        predictions = list(executor.map(model.predict, photos))
    for photo, prediction in zip(photos, predictions, strict=True):
        assert np.abs(prediction.map - model.predict(photo).map).mean() < 0.002
