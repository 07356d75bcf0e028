"""The stages and schedules of a run on a DINOv2 encoder: a linear probe, and then a fine-tuned network."""

import math
from collections.abc import Container
from dataclasses import replace

from unsal.learner.methods.base import Method
from unsal.learner.methods.baselines import Baseline, TrueMaskBaseline
from unsal.learner.methods.refinement import Refinement, Vote
from unsal.learner.networks import NetworkConfig
from unsal.learner.rounds import Stage, count_trusted
from unsal.learner.trainer import Schedule

PATCH_SIZE = 14
MAX_PROBE_SIZE = 280  # a larger input adds little until the encoder is fine-tuned
VIEW_FRACTION = 0.6  # of the input size: small views train fast, and teach small objects
MIN_PROBE_VIEWS, PROBE_VIEWS = 320, 2400
EPOCH_VIEWS = 800  # between checkpoints
MAX_PASSES = 10  # over the trusted photos
SMALL_DATASET_SIZE = 30  # with fewer photos the probe memorises its labels, so the vote itself must find whole objects
GROWTH_STEPS = 6


def build_dino_stages(
    photo_count: int,
    baseline: Baseline | None = None,
    *,
    backbone: str,
    size: int,
    probe_rounds: int,
    tuned_rounds: int,
    tuned_views: int,
    without: Container[str] = (),
) -> list[Stage]:
    """Return the stages of the rounds, or of `baseline`, for `photo_count` training photos.

    The keyword parameters are the settings of the same names; `probe_rounds` is the setting `rounds`.
    """
    tuned = NetworkConfig("tuned", backbone, size, snap="snap" not in without)
    probe = replace(tuned, kind="probe", size=min(size, MAX_PROBE_SIZE) if tuned_rounds else size)
    view_size = PATCH_SIZE * round(VIEW_FRACTION * size / PATCH_SIZE)

    def build_stage(config: NetworkConfig, method: Method, max_rounds: int) -> Stage:
        if "variance" in without:
            method.trusted_fraction = 1
        max_views = MAX_PASSES * count_trusted(photo_count, method.trusted_fraction) * method.samples_per_photo
        if config is probe:
            view_count, batch_size, epoch_count = min(max(max_views, MIN_PROBE_VIEWS), PROBE_VIEWS), 16, 1
        else:
            view_count, batch_size = min(max_views, tuned_views), 8
            epoch_count = math.ceil(view_count / EPOCH_VIEWS)
        schedule = Schedule(epoch_count, view_count // epoch_count, batch_size, batch_size, "adamw", 2e-3, 2.5e-5)
        return Stage(config, method, schedule, max_rounds, adaptive=not baseline)

    propagate, paste = "spread" not in without, "paste" not in without
    if baseline:
        # Only true masks are accurate enough to cut objects out for pasting.
        augmented = replace(baseline, view_size=view_size, paste=paste and isinstance(baseline, TrueMaskBaseline))
        return [build_stage(probe, baseline, 1), build_stage(tuned, augmented, min(1, tuned_rounds))]
    growth_steps = GROWTH_STEPS if propagate and photo_count < SMALL_DATASET_SIZE else 0
    return [
        build_stage(probe, Vote(propagate=propagate, growth_steps=growth_steps), 1),
        build_stage(probe, Refinement(propagate=propagate), probe_rounds - 1),
        build_stage(tuned, Refinement(0.5, view_size, paste=paste, propagate=propagate), tuned_rounds),
    ]
