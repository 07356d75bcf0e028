"""The schema of the flows' parameters, from which Prefect builds its form."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from unsal.flows.config.settings import PRESETS, Overrides, Settings
from unsal.flows.jobs.seeds import MAX_SEED_COUNT

FIELDS = {
    "workspace": Field(description="Where results are stored: an absolute path on the worker. Created if missing"),
    "photos": Field(
        description="A directory tree of photos: an absolute path on the worker, or an s3:// URL. "
        "If optional and empty: the built-in sample for run, the stored photos for rounds, and the default run's "
        "directory for update"
    ),
    "test": Field(description="Absolute paths of data sets with true masks, to score on"),
    "preset": Field(description="The base settings. quick trains only a linear probe; paper is intended for a GPU"),
    "method": Field(
        description="rounds: with a noise variance. bl1: on each noisy map. bl2: on their mean. bl3, ucf: on true masks"
    ),
    "seeds": Field(
        ge=1,
        le=MAX_SEED_COUNT,
        description="The number of seeds to train on one split, for a mean and a standard deviation",
    ),
    "ucf_train": Field(description="The absolute path of UCF's training set. Default: photos"),
    "maps": Field(description='The maps of other methods to score, as {"NAME": "/absolute/directory"}'),
    "out": Field(description="The absolute path of the output directory, or for one photo of an image file"),
    "model": Field(description="A run's name, or the absolute path of a model file. Default: the default run"),
    "kind": Field(description="What to write. Default: map, or classes if the model segments"),
    "quality": Field(description="Trades time for detail"),
    "threshold": Field(description="Make the mask binary at this level, above 0 and below 1. Default kind: binary"),
    "background": Field(description="A cut-out's new background: a colour, blur, or the absolute path of an image"),
    "crop": Field(description="Crop to the foreground"),
    "margin": Field(description="Space around the foreground, such as 20 (pixels) or 5%. Implies crop"),
    "format": Field(description="The image format. Default: the suffix of out, or png"),
    "scheduler": Field(description="The address of a Dask cluster to predict on"),
    "overwrite": Field(description="Replace results of other photos or kinds in the output directory"),
    "settings": Field(
        description="Overrides of the preset. An empty field keeps the preset's value",
        json_schema_extra={"position": 100},  # last, since it is long
    ),
}
# The pipelines treat these like None, for which the form would hide the input.
EMPTY_DEFAULTS = {"photos": "", "test": [], "settings": {}}


def describe_signature(pipeline: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `pipeline`, with each parameter annotated by its entry in FIELDS."""
    signature, parameters = inspect.signature(pipeline), []
    for parameter in signature.parameters.values():
        annotation: Any = parameter.annotation
        if parameter.name == "settings":
            annotation = Annotated[Overrides, WithJsonSchema(build_settings_schema())]
        if parameter.default is None:
            parameter = parameter.replace(default=EMPTY_DEFAULTS.get(parameter.name))
        parameters.append(parameter.replace(annotation=Annotated[annotation, FIELDS.get(parameter.name)]))
    return signature.replace(parameters=parameters)


def build_settings_schema() -> dict[str, Any]:
    """Return the JSON schema of the parameter `settings`, whose value remains a dict of overrides.

    The form shows each alternative as a tab. The second one admits every dict, because `resolve_settings` also accepts
    spellings that the fields do not, such as "0.75,1" for a list.
    """
    schemas = Settings.model_json_schema()["properties"]
    del schemas["preset"]
    fields = {name: _build_field(name, schemas[name]) | {"position": index} for index, name in enumerate(schemas)}
    return {
        "anyOf": [
            {"title": "Fields", "type": "object", "properties": fields},
            {"title": "JSON", "not": {"type": ["array", "boolean", "number", "string"]}},
        ]
    }


def _build_field(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Move a setting's default into its description: the form would submit it, and so override the preset."""
    default = schema.pop("default")
    if default is None:  # an empty field has the same effect as a tab for None
        schema |= schema.pop("anyOf")[0]
    sentences = [schema["description"]]
    if default not in (None, []):
        preset_values = [f"{preset}: {values[name]}" for preset, values in PRESETS.items() if name in values]
        sentences.append("; ".join([f"Default: {default}", *preset_values]))
    return schema | {"title": name, "description": ". ".join(sentences)}
