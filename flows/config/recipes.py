"""Recipes: the functions that build the stages of each method in `methods.METHODS` from the settings."""

import math
from dataclasses import replace

import timm

from unsal.flows.config.settings import Settings
from unsal.learner.adaptation import ROUND_COUNT, SCHEDULE
from unsal.learner.methods.adaptation import Adaptation
from unsal.learner.methods.base import Method
from unsal.learner.methods.baselines import Baseline, EachMapBaseline, MeanMapBaseline, TrueMaskBaseline
from unsal.learner.methods.noise_model import NoiseModel
from unsal.learner.methods.ucf import UCFSupervision
from unsal.learner.networks import NetworkConfig
from unsal.learner.networks.base import PAPER_REVISION
from unsal.learner.recipes import EPOCH_VIEWS, build_dino_stages
from unsal.learner.rounds import Stage
from unsal.learner.trainer import Schedule
from unsal.learner.weights import get_normalisation

MICRO_BATCH_PIXELS = 200_000
UCF_MAX_EPOCHS = 100
UCF_BATCH_SIZE = 8
UCF_MAX_PASSES = 160  # the paper's 20 epochs, in each of which a photo has eight orientations


def build_rounds_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    """Return the vote, probe and tuning stages for network dino, and otherwise the paper's noise model."""
    if settings.network != "dino":
        noise_model = NoiseModel(settings.variance_step, settings.kl_weight)
        return [_build_paper_stage(settings, photo_count, noise_model, settings.rounds)]
    return _build_dino_stages(settings, photo_count)


def build_update_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    """Return a stage with the last network of the rounds. The parent's model file supplies the actual network."""
    config = _build_dino_stages(settings, 1)[-1].network_config  # `photo_count` is 0 if all new photos are held out
    return [Stage(config, Adaptation(), SCHEDULE, ROUND_COUNT)]


def build_each_map_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    return _build_baseline_stages(settings, photo_count, EachMapBaseline(samples_per_photo=labeller_count))


def build_mean_map_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    return _build_baseline_stages(settings, photo_count, MeanMapBaseline())


def build_true_mask_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    return _build_baseline_stages(settings, photo_count, TrueMaskBaseline())


def build_ucf_stages(settings: Settings, photo_count: int, labeller_count: int) -> list[Stage]:
    config = NetworkConfig(
        "ucf",
        "vgg16.tv_in1k",
        settings.ucf_size,
        task=settings.task,
        classes={"saliency": 2, "segmentation": settings.classes, "fixation": 1}[settings.task],
        variant=settings.ucf_variant,
        width=settings.ucf_width,
        frozen_stages=settings.ucf_frozen,
        scales=settings.ucf_scales,
        revision=PAPER_REVISION if settings.ucf_variant == "released" else 1,
    )
    step_count = math.ceil(min(settings.ucf_views, UCF_MAX_PASSES * photo_count) / UCF_BATCH_SIZE)
    epoch_count = min(math.ceil(step_count * UCF_BATCH_SIZE / EPOCH_VIEWS), UCF_MAX_EPOCHS)
    schedule = Schedule(
        epoch_count=epoch_count,
        epoch_size=step_count // epoch_count * UCF_BATCH_SIZE,  # whole batches, for batch normalisation
        batch_size=UCF_BATCH_SIZE,
        micro_batch_size=UCF_BATCH_SIZE if settings.ucf_size <= 320 else UCF_BATCH_SIZE // 2,
        optimiser="sgd",
        learning_rate=settings.ucf_rate,
        backbone_learning_rate=settings.ucf_rate / 5,
    )
    return [Stage(config, UCFSupervision(settings.ucf_samples), schedule)]


def _build_baseline_stages(settings: Settings, photo_count: int, baseline: Baseline) -> list[Stage]:
    if settings.network != "dino":
        return [_build_paper_stage(settings, photo_count, baseline, 1)]
    return _build_dino_stages(settings, photo_count, baseline)


def _build_paper_stage(settings: Settings, photo_count: int, method: Method, max_rounds: int) -> Stage:
    schedule = Schedule(
        epoch_count=settings.epochs,
        epoch_size=photo_count * method.samples_per_photo,
        batch_size=settings.batch,
        micro_batch_size=max(1, MICRO_BATCH_PIXELS // settings.size**2),
        optimiser="sgd",
        learning_rate=settings.learning_rate,
        backbone_learning_rate=settings.learning_rate,
        early_stopping=True,
    )
    config = NetworkConfig(
        settings.network, settings.backbone, settings.size, settings.output_stride, revision=PAPER_REVISION
    )
    if settings.backbone in timm.list_pretrained():
        mean, std = get_normalisation(settings.backbone)
        config = replace(config, mean=mean, std=std)
    return Stage(config, method, schedule, max_rounds)


def _build_dino_stages(settings: Settings, photo_count: int, baseline: Baseline | None = None) -> list[Stage]:
    options = settings.model_dump(include={"backbone", "size", "tuned_rounds", "tuned_views", "without"})
    return build_dino_stages(photo_count, baseline, probe_rounds=settings.rounds, **options)
