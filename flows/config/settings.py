"""The validated settings model behind presets, --config, --set, deployment parameters and MLflow parameters."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from unsal.flows.config.methods import TaskName
from unsal.storage.errors import InputError, may_contain_secret
from unsal.storage.locations import is_url, parse_local_path

Preset = Literal["quick", "default", "paper"]
Part = Literal["spread", "variance", "snap", "paste"]
Variant = Literal["ucf", "v-a", "v-b", "v-c", "v-d", "v-e", "released"]
Overrides = dict[str, Any] | None

DINO_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PATCH_SIZE = 14
UCF_STRIDE = 32
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"size": 280, "tuned_rounds": 0, "max_photos": 1000, "ucf_size": 96, "ucf_views": 3000},
    "default": {},
    "paper": {"network": "deeplab", "backbone": "resnet101.tv_in1k", "size": 425, "rounds": 5, "max_photos": None}
    | {"ucf_size": 448, "ucf_views": 1_600_000, "ucf_width": 1, "ucf_frozen": 0},
}
# These affect where and how fast a run executes, and not its result.
EXECUTION_SETTINGS = {"device", "processes", "workers", "scheduler", "store", "keep_cache"}
UPDATE_SETTINGS = ("seed", "own_labellers", "device", "workers", "scheduler", "keep_cache")  # the rest is inherited
FUNCTION_SOURCE = re.compile(r"(.+\.py):(\w+)")  # any other source in `own_labellers` is a directory
URL_SETTINGS = ("scheduler", "store")
FILE_SETTINGS = ("weights", "ucf_weights")
DINO_SETTINGS = ("tuned_rounds", "tuned_views", "without")
PAPER_SETTINGS = ("batch", "epochs", "kl_weight", "learning_rate", "output_stride", "variance_step")


class Settings(BaseModel):
    """The settings of a job. Prefect's form shows each field's description; the manual has the details."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    preset: Preset = Field("default", description="The defaults that the other settings override")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the training and, without split_seed, the split")
    split_seed: int | None = Field(None, ge=0, lt=2**32, description="Seeds the split and the max_photos sample")
    network: str = Field("dino", description="dino, deeplab, or a network that you registered")
    backbone: str = Field(DINO_BACKBONE, description="A timm model name: a DINOv2 for dino, a ResNet for deeplab")
    weights: Path | None = Field(None, description="A local file with the backbone's weights, instead of a download")
    size: int = Field(336, ge=32, le=1024, description="The side of the square input; for dino, a multiple of 14")
    rounds: int = Field(3, ge=1, le=100, description="The number of rounds; for dino, at most so many frozen rounds")
    max_photos: int | None = Field(3000, ge=1, description="The size of the sample that goes through the rounds")
    own_labellers: tuple[str, ...] = Field((), description="Custom labellers: FILE.py:FUNCTION, or a map directory")

    tuned_rounds: int = Field(1, ge=0, le=100, description="dino: the maximum number of fine-tuning rounds")
    tuned_views: int = Field(2400, ge=1, description="dino: training examples in a fine-tuning round")
    without: tuple[Part, ...] = Field((), description="dino: components to disable for an ablation")

    output_stride: Literal[8, 16, 32] = Field(8, description="deeplab: a larger stride is faster and coarser")
    epochs: int = Field(20, ge=1, description="deeplab: the maximum number of epochs in a round")
    batch: int = Field(20, ge=1, description="deeplab: photos in each optimiser step")
    learning_rate: float = Field(1e-3, gt=0, description="deeplab: the base learning rate of SGD")
    variance_step: float = Field(0.01, gt=0, le=1, description="deeplab: alpha, the step of the variance update")
    kl_weight: float = Field(0, ge=0, description="deeplab: lambda, the weight of the KL term in the loss")

    task: TaskName = Field("saliency", description="ucf: what the network predicts")
    classes: int = Field(21, ge=2, le=255, description="ucf: classes for segmentation, including the background")
    ucf_variant: Variant = Field("ucf", description="ucf: the variant of the network; released needs ucf_width 1")
    ucf_weights: Path | None = Field(None, description="ucf: a local file with the weights of timm's vgg16.tv_in1k")
    ucf_size: int = Field(
        128, ge=UCF_STRIDE, le=1024, multiple_of=UCF_STRIDE, description="ucf: the input's side, a multiple of 32"
    )
    ucf_width: float = Field(0.25, gt=0, le=1, description="ucf: decoder channels, as a fraction of the paper's")
    ucf_frozen: int = Field(3, ge=0, le=4, description="ucf: how many of the encoder's five stages are frozen")
    ucf_views: int = Field(8000, ge=1, description="ucf: training examples, but at most 160 for each photo")
    ucf_rate: float = Field(0.05, gt=0, description="ucf: the decoder's base learning rate")
    ucf_scales: tuple[Annotated[float, Field(ge=0.25, le=2)], ...] = Field(
        (1,), min_length=1, description="ucf: input sizes to average in prediction, as multiples of ucf_size"
    )
    ucf_samples: int = Field(8, ge=0, le=1000, description="ucf: dropout passes for the uncertainty map; 0 for none")

    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="The device that trains and predicts")
    processes: int = Field(1, ge=1, le=64, description="Processes that train and predict, one for each GPU")
    workers: int | None = Field(None, ge=1, description="Local Dask processes for labelling; by default the CPU count")
    scheduler: str | None = Field(None, description="The address of a Dask cluster for labelling and masks")
    store: str | None = Field(None, description="A store on S3, as s3://bucket/store.zarr; by default in the workspace")
    keep_cache: bool = Field(False, description="Keep the encoder's cached tokens for further runs on the same photos")

    @field_validator("split_seed")
    @classmethod
    def _normalise_split_seed(cls, split_seed: int | None, info: ValidationInfo) -> int | None:
        return None if split_seed == info.data.get("seed") else split_seed  # so that both spellings name one run

    @field_validator("network")
    @classmethod
    def _check_network(cls, network: str) -> str:
        if network not in ("dino", "deeplab"):  # the registry imports torch, which takes seconds
            from unsal.learner.networks import PLAIN_NETWORKS

            if network not in PLAIN_NETWORKS:
                raise ValueError(f"choose from dino, {', '.join(PLAIN_NETWORKS)}")
        return network

    @field_validator(*URL_SETTINGS)
    @classmethod
    def _reject_credentials(cls, url: str | None) -> str | None:
        if url and may_contain_secret(url):
            raise ValueError("an address must hold no credentials. S3 takes them from the AWS_ variables")
        return url and url.rstrip("/")

    @field_validator("store")
    @classmethod
    def _check_store_url(cls, url: str | None) -> str | None:
        if url and not url.startswith("s3://"):
            raise ValueError("it must have the form s3://bucket/store.zarr. A local store is always in the workspace")
        if url and re.search(r"[*\[]", url):  # zarr deletes by glob pattern, which would match other stores
            raise ValueError("a store's name must hold no * and no [")
        return url

    @field_validator("own_labellers", mode="before")
    @classmethod
    def _resolve_sources(cls, sources: Any) -> Any:
        return resolve_labeller_sources(sources, Path.cwd())

    @field_validator("without", mode="before")
    @classmethod
    def _parse_parts(cls, parts: Any) -> Any:
        parts = parts.split(",") if isinstance(parts, str) else parts
        return sorted({str(part).strip() for part in parts}) if isinstance(parts, list | tuple) else parts

    @field_validator("ucf_scales", mode="before")
    @classmethod
    def _parse_scales(cls, scales: Any) -> Any:
        return scales if isinstance(scales, list | tuple) else str(scales).split(",")

    @field_validator("ucf_samples")
    @classmethod
    def _check_sample_count(cls, sample_count: int) -> int:
        if sample_count == 1:
            raise ValueError("a variance needs two samples or more, and 0 disables sampling")
        return sample_count

    @field_validator(*FILE_SETTINGS, mode="before")
    @classmethod
    def _resolve_path(cls, path: Any) -> Any:
        return parse_local_path(path).resolve() if isinstance(path, str | Path) else path

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.network == "dino" and self.size % PATCH_SIZE:
            nearest = round(self.size / PATCH_SIZE) * PATCH_SIZE
            raise ValueError(f"size must be a multiple of {PATCH_SIZE} for network dino, such as {nearest}")
        if self.ucf_variant == "released" and self.ucf_width != 1:
            raise ValueError("ucf_variant released needs ucf_width=1, since it unpools by the encoder's indices")
        if self.task != "segmentation" and not self.is_default("classes"):
            raise ValueError(f"classes has no effect with task {self.task}")
        for name in self._get_unused_names():
            if not self.is_default(name):
                raise ValueError(f"{name} has no effect with network {self.network} (preset {self.preset})")
        return self

    def _get_unused_names(self) -> tuple[str, ...]:
        return PAPER_SETTINGS if self.network == "dino" else DINO_SETTINGS

    def get_split_seed(self) -> int:
        """Return the seed of the validation split and of the `max_photos` sample."""
        return self.seed if self.split_seed is None else self.split_seed

    def is_default(self, name: str) -> bool:
        """Return whether the setting `name` has its field's default, which a preset may differ from."""
        return getattr(self, name) == type(self).model_fields[name].default

    def dump_effective_settings(self) -> dict[str, Any]:
        """Return the settings that can affect a result, as JSON values. `own_labellers` acts through its maps."""
        return self.model_dump(mode="json", exclude={"own_labellers", *EXECUTION_SETTINGS, *self._get_unused_names()})


def resolve_settings(preset: str, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Apply `overrides` to `preset`. Raise a one-line InputError for the first invalid setting."""
    values = {"preset": preset, **(overrides or {})}
    if not isinstance(values["preset"], str) or values["preset"] not in PRESETS:
        raise InputError(f"Unknown preset {values['preset']!r}: choose from {', '.join(PRESETS)}")
    try:
        return Settings.model_validate(PRESETS[values["preset"]] | values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    reason = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        raise InputError(f"Setting {reason}")
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        matches = difflib.get_close_matches(name, Settings.model_fields, 1)
        suggestion = f" (did you mean {matches[0]}?)" if matches else ""
        raise InputError(f"Unknown setting {name!r}{suggestion}: choose from {', '.join(Settings.model_fields)}")
    value_text = "this" if name in URL_SETTINGS else repr(error["input"])  # a URL may contain credentials
    raise InputError(f"Setting {name} cannot be {value_text}: {reason[0].lower()}{reason[1:]}")


def resolve_labeller_sources(value: Any, base_directory: Path) -> Any:
    """Resolve a list or comma-separated string of paths against `base_directory`. Return other types unchanged."""
    if not isinstance(value, str | list | tuple):
        return value
    sources = filter(None, (str(source).strip() for source in (value.split(",") if isinstance(value, str) else value)))
    return [source if is_url(source) else str(base_directory / parse_local_path(source)) for source in sources]
