"""The mask directory of a run. Only missing or outdated masks are predicted."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from unsal.flows.inference.mask_renderer import MaskRenderer, OpenTokenCache
from unsal.flows.inference.options import OutputOptions
from unsal.flows.runtime.console import logger
from unsal.storage.datasets.collection import Photo
from unsal.storage.digests import compute_file_digest, compute_file_digests, compute_fingerprint
from unsal.storage.images.decoding import is_rescaled
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.png import is_replaceable, read_png_text
from unsal.storage.outputs.mask_directory import MaskDirectory
from unsal.storage.outputs.paths import assign_output_names
from unsal.storage.outputs.workspace_corrections import collect_corrections
from unsal.storage.workspace import Workspace


class RunMaskRenderer(MaskRenderer):
    """Renders a run's masks, which users review and edit, so a change to the default options does not outdate them."""

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(compute_file_digest(self.model_path), self.options.kind)


def update_run_masks(
    workspace: Workspace,
    run_name: str,
    photos: Sequence[Photo],
    device: str = "auto",
    scheduler: str | None = None,
    open_cache: OpenTokenCache | None = None,
    parent_name: str | None = None,
) -> None:
    """Synchronise `masks/<run_name>/` with `photos` and with the user's corrections. Requires the workspace lock.

    If the run `parent_name` has the same model file, its masks are copied instead of predicted.
    """
    renderer = RunMaskRenderer(workspace.get_model_path(run_name), OutputOptions(), device, scheduler)
    mask_names = assign_output_names(photo.name for photo in photos)
    digests = dict(zip(photos, compute_file_digests(photo.path for photo in photos), strict=True))
    corrections, directories = collect_corrections(workspace)
    directory = directories.get(run_name) or MaskDirectory(workspace.masks / run_name, corrections)
    for photo in photos:
        directory.discard_outdated(mask_names[photo.name], partial(is_outdated, photo=photo))
    sources = {mask_names[photo.name]: (photo.name, digest) for photo, digest in digests.items()}
    outdated_names = set(directory.start_update(sources, renderer.fingerprint))
    if parent := directories.get(parent_name or ""):
        outdated_names -= _copy_masks(parent, directory, outdated_names)
    outdated = [photo for photo, digest in digests.items() if not digest or mask_names[photo.name] in outdated_names]
    try:
        for photo, mask in renderer.render_masks(outdated, len(photos), open_cache):
            directory.add_mask(mask_names[photo.name], mask.data, mask.tags)
    finally:
        directory.finish_update()
    if summary := corrections.summarise_corrections(filter(None, digests.values())):
        logger.info(f"Corrections: {summary}. 'unsal revert PHOTO' undoes them")


def _copy_masks(source: MaskDirectory, target: MaskDirectory, names: Iterable[str]) -> set[str]:
    """Add those of `names` to `target` that `source` has unedited, from the same model and photo. Return them."""
    paths = {
        (entry.source, entry.maker): source.path / name
        for name, entry in source.entries.items()
        if entry.kind and entry.file_digest and entry.file_digest == entry.generated_digest
    }
    copied_names = set()
    for name in names:
        entry = target.entries[name]
        if (path := paths.get((entry.source, entry.maker))) and is_replaceable(path) and (tags := read_png_text(path)):
            target.add_mask(name, path.read_bytes(), tags)
            copied_names.add(name)
    return copied_names


def is_outdated(text_chunks: Mapping[str, str], photo: Photo) -> bool:
    """Return whether a mask was predicted without the bit-depth rescaling that `photo` needs: it lacks `Kind`."""
    with suppress(UnreadableImage):
        return "Kind" not in text_chunks and is_rescaled(photo.path)
    return False
