"""The results of `unsal predict`. Only missing or outdated ones are predicted."""

from pathlib import Path

from unsal.flows.inference.destination import is_output_file
from unsal.flows.inference.mask_renderer import MaskRenderer
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.output_directory import PredictionDirectory
from unsal.flows.runtime.console import logger
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.default_run import reject_latest_link
from unsal.storage.errors import InputError
from unsal.storage.images.encoding import SUFFIX_BY_FORMAT, is_replaceable
from unsal.storage.locations import is_url
from unsal.storage.outputs.paths import assign_output_names
from unsal.storage.outputs.workspace_corrections import is_run_mask_directory
from unsal.storage.run_records import find_model_file
from unsal.storage.video.formats import is_video_path
from unsal.storage.workspace import Workspace


def write_predictions(
    source: Path,
    output_path: Path,
    workspace: Workspace,
    model: str | None = None,
    options: OutputOptions | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    *,
    overwrite: bool = False,
) -> int:
    """Write an image for each photo of `source`, and return the number of photos that have one.

    `output_path` is a directory, which also gets confidence.csv, or an image file for one photo. `model` is a run name
    or a model file; by default, the default run. Raises InputError if no photo is readable, or if a different result
    would be replaced without `overwrite`. For a video `source`, see `predict_video`.
    """
    check_output_location(output_path, workspace)
    if is_video_path(source):
        from unsal.flows.inference.video import predict_video  # PyAV is slow to import

        if scheduler:
            raise InputError("A video is predicted in this process: omit the scheduler")
        return predict_video(source, output_path, find_model_file(workspace, model), options or OutputOptions(), device)
    if is_video_path(output_path):
        raise InputError(f"{output_path} names a video, and {source} is not one: name a directory or an image file")
    collection = scan_collection(source, with_splits=False)
    renderer = MaskRenderer(find_model_file(workspace, model), options or OutputOptions(), device, scheduler)
    if is_file := is_output_file(output_path):
        _check_output_file(output_path, source, len(collection.photos))
        directory, names = output_path.parent, {collection.photos[0].name: output_path.name}
    else:
        photo_names = (photo.name for photo in collection.photos)
        directory, names = output_path, assign_output_names(photo_names, SUFFIX_BY_FORMAT[renderer.options.format])
    output = PredictionDirectory(directory, collection.photos, names, renderer, is_single_file=is_file)
    outdated = output.plan_update(overwrite)
    logger.info(f"{collection.format_summary(with_splits=False)}\nModel: {renderer.model_path}")
    try:
        for photo, mask in renderer.render_masks(outdated, len(collection.photos)):
            output.add_mask(photo, mask)
        if not is_file:
            output.remove_stale_masks()
    finally:
        if not is_file:
            output.save_table()
    if not output.completed:
        raise InputError("None of the photos can be read")
    return len(output.completed)


def check_output_location(output_path: Path, workspace: Workspace) -> None:
    """Raise InputError if `output_path` is a URL, or is among a run's own masks."""
    if is_url(output_path):
        raise InputError(f"Masks are written to a local directory, and {output_path} is a URL")
    resolved = output_path.resolve()
    if any(is_run_mask_directory(workspace, path) for path in (resolved, *resolved.parents)):
        raise InputError(f"{output_path} is for a run's own masks: choose another output directory")
    reject_latest_link(workspace, output_path, "--out")


def _check_output_file(output_path: Path, source: Path, photo_count: int) -> None:
    if photo_count > 1:
        raise InputError(f"{output_path} names one file, and {source} has {photo_count:,} photos: name a directory")
    if not is_replaceable(output_path):
        raise InputError(f"{output_path} exists, and was edited or not written by unsal: choose another name")
