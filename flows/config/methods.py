"""The registry of training methods. The command line imports it, so it imports only the standard library."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from unsal.flows.config.settings import Settings
    from unsal.learner.rounds import Stage

TaskName = Literal["saliency", "segmentation", "fixation"]

DEFAULT_METHOD = "rounds"
COMMON_SETTINGS = {"preset", "seed", "split_seed", "max_photos"}
ROUND_SETTINGS = {"rounds", "variance_step", "kl_weight"}  # a baseline has one round and no noise model


def _is_ucf_setting(name: str) -> bool:
    return name in ("task", "classes") or name.startswith("ucf_")


def _is_baseline_setting(name: str) -> bool:
    return not _is_ucf_setting(name) and name not in ROUND_SETTINGS


@dataclass(frozen=True)
class TrainingMethod:
    """One choice of `unsal train --method`."""

    name: str
    title: str
    recipe: str  # the function in recipes.py that builds the stages: a name, because that module imports torch
    uses_setting: Callable[[str], bool]
    is_supervised: bool = False  # whether it trains on true masks, and not on noisy maps
    is_baseline: bool = False
    tasks: tuple[TaskName, ...] = ("saliency",)
    weights_setting: str = "weights"
    get_input_size: Callable[[Settings], int] = lambda settings: settings.size  # of the network's largest input

    def select_settings(self, settings: Settings) -> dict[str, Any]:
        """Return the settings that determine this method's result, as JSON values."""
        return {name: value for name, value in settings.dump_effective_settings().items() if self.uses_setting(name)}

    def get_weights_file(self, settings: Settings) -> Path | None:
        """Return the user's file of pretrained weights, or None if timm is to supply them."""
        return getattr(settings, self.weights_setting)

    def build_stages(self, settings: Settings, photo_count: int = 1, labeller_count: int = 1) -> list[Stage]:
        """Return the stages for `photo_count` training photos. The counts affect neither networks nor round limits."""
        return resolve_name(f"unsal.flows.config.recipes:{self.recipe}")(settings, photo_count, labeller_count)


_create_baseline = partial(TrainingMethod, uses_setting=_is_baseline_setting, is_baseline=True)
_ENTRIES = (
    TrainingMethod("rounds", "Rounds", "build_rounds_stages", uses_setting=lambda name: not _is_ucf_setting(name)),
    _create_baseline("bl1", "BL1", "build_each_map_stages"),
    _create_baseline("bl2", "BL2", "build_mean_map_stages"),
    _create_baseline("bl3", "BL3", "build_true_mask_stages", is_supervised=True),
    TrainingMethod(
        "ucf",
        "UCF",
        "build_ucf_stages",
        uses_setting=lambda name: name in COMMON_SETTINGS or _is_ucf_setting(name),
        is_supervised=True,
        tasks=get_args(TaskName),
        weights_setting="ucf_weights",
        get_input_size=lambda settings: round(settings.ucf_size * max(1, *settings.ucf_scales)),
    ),
)
METHODS = {method.name: method for method in _ENTRIES}
# It learns from corrections, so neither `train` nor `study` offers it.
UPDATE_METHOD = replace(METHODS["rounds"], name="update", title="Update", recipe="build_update_stages")

if TYPE_CHECKING:  # mypy cannot evaluate a computed Literal, from which Typer and Prefect take their choices
    MethodName = str
    SupervisedMethodName = str
    UnsupervisedMethodName = str
else:
    MethodName = Literal[*METHODS]
    SupervisedMethodName = Literal[*(name for name, method in METHODS.items() if method.is_supervised)]
    UnsupervisedMethodName = Literal[*(name for name, method in METHODS.items() if not method.is_supervised)]
