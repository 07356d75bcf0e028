"""From a command's arguments to a running flow."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from unsal.flows.orchestration.api import check_api, get_api_url
from unsal.flows.runtime import console
from unsal.flows.runtime.environment import suspend_gc
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url, parse_local_path, parse_location

if TYPE_CHECKING:
    from unsal.storage.workspace import Workspace

FLOWS_MODULE = "unsal.flows.orchestration.flows"
PIPELINE_BY_FLOW = {
    "run": "unsal.flows.pipelines.commands:run_pipeline",
    "rounds": "unsal.flows.pipelines.commands:train_unsupervised",
    "supervised": "unsal.flows.pipelines.commands:train_supervised",
    "update": "unsal.flows.pipelines.commands:update_model",
    "label": "unsal.flows.labelling.pipeline:label_directory",
    "study": "unsal.flows.study.pipeline:run_study",
}


def make_absolute(location: str | Path) -> str:
    """Return a path as an absolute path, and a URL as it is."""
    path = parse_location(location)
    return str(path) if is_url(path) else os.path.abspath(path)  # noqa: PTH100  (resolve would follow symlinks)


def open_workspace(workspace_argument: str) -> Workspace:
    """Return the workspace that --workspace names."""
    from unsal.storage.workspace import Workspace  # lazily, since filelock imports asyncio

    return Workspace.from_path(workspace_argument)


def build_parameters(
    photo_directory: str | None, workspace: str, preset: str | None, config: Path | None, assignments: list[str] | None
) -> dict[str, Any]:
    """Return the parameters that all flows share. Raise InputError if a setting is invalid."""
    from unsal.flows.config.overrides import read_overrides
    from unsal.flows.config.settings import resolve_settings

    overrides = read_overrides(config, assignments or ())
    config_preset = overrides.pop("preset", "default")
    settings = resolve_settings(preset or config_preset, overrides)
    return {
        "photos": None if photo_directory is None else make_absolute(photo_directory),
        "workspace": make_absolute(workspace),
        "preset": settings.preset,
        "settings": settings.model_dump(mode="json", include=set(overrides)),
    }


def parse_map_directories(assignments: list[str]) -> dict[str, str]:
    """Return the absolute directory for each NAME=DIR value of --maps."""
    directories = {}
    for assignment in assignments:
        name, _, directory = assignment.partition("=")
        if not directory:
            raise InputError(f"--maps takes NAME=DIR, such as DSS=maps/dss, and not {assignment!r}")
        if name in directories:
            raise InputError(f"--maps names {name!r} twice: give one directory, with a subdirectory for each test set")
        directories[name] = make_absolute(parse_local_path(directory))
    return directories


@contextmanager
def prepare_imports() -> Iterator[None]:
    """Limit torch's threads, and suspend the garbage collector for the imports in the block."""
    with suspend_gc():
        from unsal.flows.jobs.cluster.local import limit_threads_to_quota

        limit_threads_to_quota()
        yield


def run_cached(flow_name: str, parameters: dict[str, Any]) -> Any:
    """Return the result of `run_flow`. A result that the workspace has cached imports no pipeline."""
    from unsal.flows.pipelines.result_cache import ResultCache

    cache, skip_count = ResultCache(flow_name, parameters), len(console.skip_reasons)
    if entry := cache.load_entry():
        if has_labels := cache.has_labels(entry):
            print("Nothing has changed since this command finished.", file=sys.stderr)
        else:  # another command has stored other photos
            run_flow("label", {name: parameters[name] for name in ("photos", "workspace", "preset", "settings")})
        if set(logged_reasons := console.skip_reasons[skip_count:]) <= set(entry.skip_reasons):
            for reason in entry.skip_reasons:
                if reason not in logged_reasons:
                    console.log_skipped(reason)
            if not has_labels:
                cache.save_labels()
            return entry.result
    result = run_flow(flow_name, parameters)
    cache.save_result(result, console.skip_reasons[skip_count:])
    return result


def run_flow(flow_name: str, parameters: dict[str, Any]) -> Any:
    """Call the Prefect flow if a Prefect API is configured, and otherwise its plain pipeline function."""
    with prepare_imports():
        if api_url := get_api_url():
            check_api(api_url)
        function = resolve_name(f"{FLOWS_MODULE}:{flow_name}" if api_url else PIPELINE_BY_FLOW[flow_name])
    return function(**parameters)
