"""A request to continue from a workspace's default run."""

from collections.abc import Mapping, Sequence
from typing import Any

from unsal.flows.config.methods import UPDATE_METHOD
from unsal.flows.config.settings import UPDATE_SETTINGS, Settings
from unsal.flows.jobs.job import Job, require_absolute_path
from unsal.flows.runtime.observer import get_observer
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url, parse_location
from unsal.storage.run_records import RunRecord, find_finished_run
from unsal.storage.workspace import Workspace


class UpdateJob(Job):
    """A job with the settings of its `parent`, the default run, and by default with that run's photo directory."""

    def __init__(
        self,
        photo_directory: str | None,
        workspace: str,
        test: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        for name in settings or {}:
            if name not in UPDATE_SETTINGS:
                raise InputError(
                    f"An update cannot change the setting {name}: choose from {', '.join(UPDATE_SETTINGS)}"
                )
        opened_workspace = Workspace.from_path(require_absolute_path(workspace, "workspace"))
        get_observer().wait_for_workspace(opened_workspace)  # an earlier flow run may change the default run
        self.parent = parent = find_finished_run(opened_workspace)
        if parent.settings.get("network") != "dino":
            raise InputError(f"An update needs a run with network dino, unlike {parent.name}: see 'unsal runs use'")
        photo_directory = photo_directory or _find_photo_directory(parent)
        overrides = _inherit_settings(parent) | dict(settings or {})
        super().__init__(photo_directory, workspace, test, overrides.pop("preset"), overrides, writes_masks=True)
        self.method = UPDATE_METHOD


def _find_photo_directory(parent: RunRecord) -> str:
    """Return the directory that `parent` records. Raise InputError if there is none, or if it has moved."""
    if not (location := parse_location(parent.photo_directory or "")).is_absolute():
        raise InputError(f"{parent.name} does not record where its photos are: name their directory")
    if not (is_url(location) or location.exists()):
        raise InputError(f"The photos of {parent.name} are no longer in {location}: run 'unsal update PHOTOS'")
    return str(location)


def _inherit_settings(parent: RunRecord) -> dict[str, Any]:
    """Return the parent's settings without the path of its pretrained weights. Another seed keeps its split."""
    settings = {name: value for name, value in parent.settings.items() if name in Settings.model_fields}
    return settings | {"weights": None, "split_seed": parent.split_seed}
