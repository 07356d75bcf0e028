"""Changes of the default run, and the link `masks/latest` to its masks. Changes require the workspace lock."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url
from unsal.storage.run_records import RunRecord, find_default_run
from unsal.storage.workspace import MANIFEST_FILENAME, Workspace


def mark_requested(workspace: Workspace, record: RunRecord) -> None:
    """Save `record` as requested now. A finished run of method `rounds` thereby becomes the default."""
    record.requested = datetime.now(UTC)
    record.save(workspace)
    update_latest_link(workspace)


def select_default_run(workspace: Workspace, record: RunRecord) -> None:
    """Make the finished run `record`, of any method, the default until another run is requested or selected."""
    record.selected = datetime.now(UTC)
    record.save(workspace)
    update_latest_link(workspace)


def update_latest_link(workspace: Workspace) -> None:
    """Point `masks/latest` at the default run's masks, or remove the link if there are none."""
    link, record = workspace.latest_masks, find_default_run(workspace)
    if describe_latest_link_problem(workspace):
        return
    if not (record and (workspace.masks / record.name).is_dir()):
        link.unlink(missing_ok=True)
    elif not (link.is_symlink() and link.readlink() == Path(record.name)):
        with suppress(OSError), write_atomically(link) as temporary_path:  # not every file system has links
            temporary_path.symlink_to(record.name, target_is_directory=True)


def describe_latest_link_problem(workspace: Workspace) -> str | None:
    """Return a message if `masks/latest` is a user's file, directory or link to anything but a run's masks."""
    link = workspace.latest_masks
    is_foreign = link.exists()
    if link.is_symlink():
        target = link.readlink()
        is_run = (workspace.runs / target).exists() or (link / MANIFEST_FILENAME).exists()
        is_foreign = target.parent != Path() or (is_foreign and not is_run)
    return f"{link} is not unsal's link, so it is not updated: move it elsewhere" if is_foreign else None


def reject_latest_link(workspace: Workspace, path: Path, parameter: str) -> None:
    """Raise InputError if `path`, the value of `parameter`, is in `masks/latest`, which a job removes or retargets."""
    link = workspace.latest_masks
    for ancestor in () if is_url(path) else (path, *path.parents):
        if ancestor.name == link.name and ancestor.parent.resolve() == link.parent.resolve():
            raise InputError(f"{parameter} cannot be in {link}, which follows the default run: name another directory")
