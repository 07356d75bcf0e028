"""Parsing of overrides to a preset, from a YAML file (--config) and from --set."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import yaml

from unsal.flows.config.settings import FILE_SETTINGS, URL_SETTINGS, Settings, resolve_labeller_sources
from unsal.storage.errors import InputError
from unsal.storage.locations import parse_local_path

LOCATION_SETTINGS = {*FILE_SETTINGS, *URL_SETTINGS, "own_labellers"}
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")  # `1.000` is 1 or 1000, depending on the locale


def read_overrides(config_path: Path | None, assignments: Sequence[str]) -> dict[str, Any]:
    """Return the settings in `config_path`, updated by KEY=VALUE `assignments`. Raise InputError for bad syntax."""
    overrides = _read_config(config_path) if config_path else {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as seed=1, and not {assignment!r}")
        # YAML would truncate an unquoted path or URL at " #", and split it at ": ".
        is_location = key.strip() in LOCATION_SETTINGS and re.search("[/.]", text) and text.lstrip()[0] not in "['\""
        try:
            overrides[key.strip()] = text.strip() if is_location else yaml.load(text, _SettingsLoader)
        except yaml.YAMLError, ValueError:  # ValueError is for an invalid date, such as 2024-13-45
            raise InputError(f"Setting {key} cannot be {text!r}") from None
    for key, value in overrides.items():
        _reject_ambiguous_value(key, value)
    return overrides


def _reject_ambiguous_value(key: str, value: Any) -> None:
    """Raise InputError for `1.000` and `yes`, which validation would convert to the number 1."""
    if key not in Settings.model_fields:
        return
    annotation = Settings.model_fields[key].annotation
    types = {annotation, *get_args(annotation)}
    if isinstance(value, bool) and types & {int, float}:
        raise InputError(f"Setting {key} must be a number, and not yes, no, on, off, true or false")
    if int in types and isinstance(value, str) and _GROUPED_NUMBER.fullmatch(value):
        raise InputError(
            f"Setting {key} is ambiguous: the dot in {value} may be a decimal point or a thousands separator. "
            f"Write an integer without it, such as {value.replace('.', '')}"
        )


class _SettingsLoader(yaml.SafeLoader):
    """Rejects repeated keys, and reads numbers as decimal: YAML 1.1 takes `010` for 8 and `1:30` for 90."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """Parse a number, but leave an ambiguous one as a string for validation to reject or convert."""
        if ":" in node.value or _GROUPED_NUMBER.fullmatch(node.value):
            return node.value
        if re.fullmatch(r"[-+]?[\d_]+", node.value):
            return int(node.value)
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"{key} is set twice")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float"):
    _SettingsLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _SettingsLoader.construct_number)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _SettingsLoader) or {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must contain lines of the form 'key: value'")
    for name in FILE_SETTINGS:
        if isinstance(values.get(name), str):
            values[name] = str(path.parent / parse_local_path(values[name]))
    if "own_labellers" in values:
        values["own_labellers"] = resolve_labeller_sources(values["own_labellers"], path.absolute().parent)
    return values
