"""`unsal import masks`: store masks that were made in other tools as corrections."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unsal.flows.runtime.console import logger, track_progress
from unsal.storage.annotations.checksums import compute_mask_checksum
from unsal.storage.annotations.discovery import read_imported_masks
from unsal.storage.annotations.imported_mask import UNANNOTATED, ImportedMask, Shape, translate_format_errors
from unsal.storage.annotations.matching import PhotoIndex
from unsal.storage.annotations.unedited import is_unedited
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.digests import compute_file_digests, load_digest_cache
from unsal.storage.errors import InputError, WorkspaceBusyError, redact_secrets
from unsal.storage.formatting import format_examples
from unsal.storage.images.files import read_image_size
from unsal.storage.images.png import encode_png
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.mask_directory import MaskDirectory, read_foreground
from unsal.storage.outputs.workspace_corrections import deliver_corrections, load_corrections
from unsal.storage.run_records import find_default_run
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace

MAX_REFERENCE_LENGTH = 200  # in messages: a data URL contains a whole image
UNMATCHED = "no photo of that name"
UNEDITED = "the model's mask, unedited (--accept-unedited imports them)"
ALREADY_STORED = "already the photo's correction"
ALREADY_CORRECTED = "the model's mask, unedited, of a photo that has a correction"


@dataclass(frozen=True)
class _Photo:
    name: str
    digest: str
    shape_or_path: Shape | Path

    def read_shape(self) -> Shape:
        return read_image_size(self.shape_or_path) if isinstance(self.shape_or_path, Path) else self.shape_or_path


def import_masks(
    workspace: Workspace, path: Path, *, accept_unedited: bool = False, accept_empty: bool = False
) -> tuple[int, int]:
    """Store the masks in the file or directory `path`. Return the number stored, and the number in the source.

    Raises InputError, before anything is written, for a malformed file, an ambiguous name, a wrong size, different
    masks of one photo, or if no mask matches a photo.
    """
    if not workspace.exists:
        raise InputError(f"{workspace.root} is not a workspace: name one with --workspace")
    default_run = find_default_run(workspace)
    photos = _list_photos(workspace, default_run.photo_directory if default_run else None)
    description, masks = read_imported_masks(path, {photo.digest for photo in photos.values()})
    logger.info(f"Source: {description}")
    skipped: dict[str, list[str]] = defaultdict(list)
    pairs = list(_match_photos(masks, photos, skipped, accept_empty))
    corrections, directories = load_corrections(workspace)
    model_masks = _list_model_masks(directories.values())
    first_masks: dict[str, tuple[str, str]] = {}  # location and checksum, by photo digest
    new_masks: dict[str, tuple[str, bytes]] = {}  # photo name and PNG
    for mask, photo in track_progress("Masks", pairs):
        foreground = _decode_mask(mask, photo)
        checksum, correction = compute_mask_checksum(foreground), corrections.get_correction(photo.digest)
        has_correction = correction.mask_digest or correction.mask_deleted
        if (has_correction or not accept_unedited) and is_unedited(mask, foreground, model_masks[photo.digest]):
            skipped[ALREADY_CORRECTED if has_correction else UNEDITED].append(photo.name)
            continue
        first_location, first_checksum = first_masks.setdefault(photo.digest, (mask.location, checksum))
        if checksum != first_checksum:
            raise InputError(
                f"{first_location} and {mask.location} are different masks of {photo.name} or a copy of it: keep one"
            )
        if _is_stored(mask, foreground, corrections, photo.digest):
            skipped[ALREADY_STORED].append(photo.name)
        else:
            new_masks[photo.digest] = photo.name, _encode_mask(mask, foreground)
    for reason, names in skipped.items():
        logger.info(f"Left out, {reason}: {len(names):,}, such as {_format_reference(names[0])}")
    if replaced_names := [name for digest, (name, _) in new_masks.items() if corrections.get_mask_path(digest)]:
        logger.info(f"Replaced an earlier correction: {len(replaced_names):,}, such as {replaced_names[0]}")
    for digest, (name, png) in new_masks.items():
        corrections.save_mask(digest, name, png, "imported")
    if new_masks and default_run:
        with suppress(WorkspaceBusyError), workspace.lock():  # otherwise the next job delivers them
            deliver_corrections(workspace, default_run.name)
    return len(new_masks), len(masks)


def _list_photos(workspace: Workspace, photo_directory: str | None) -> dict[str, _Photo]:
    """Return the store's photos and those now in `photo_directory`, which defaults to the store's, by name."""
    labels = LabelStore(workspace.store)
    photos = {item.image: _Photo(item.image, item.digest, (item.height, item.width)) for item in labels.read_entries()}
    if directory := photo_directory or labels.photo_directory:
        load_digest_cache(workspace.digest_cache)
        with suppress(InputError):  # for example, the workspace was moved to another machine
            current = scan_collection(directory, with_splits=False).photos
            digests = zip(current, compute_file_digests(photo.path for photo in current), strict=True)
            photos |= {photo.name: _Photo(photo.name, digest, photo.path) for photo, digest in digests if digest}
    return photos


def _match_photos(
    masks: list[ImportedMask], photos: dict[str, _Photo], skipped: dict[str, list[str]], accept_empty: bool
) -> Iterator[tuple[ImportedMask, _Photo]]:
    """Yield each mask with its photo, and add the others to `skipped`, by reason."""
    index = PhotoIndex(photos)
    for mask in masks:
        if mask.skip_reason and not (accept_empty and mask.skip_reason == UNANNOTATED):
            skipped[mask.skip_reason].append(str(mask.photo_reference))
            continue
        with translate_format_errors(mask.location):
            names = index.find_matches(mask.photo_reference)
        if len({photos[name].digest for name in names}) > 1:
            raise InputError(
                f"{mask.location}: {mask.photo_reference!r} fits several photos ({format_examples(names)}): "
                "name it with its directory and suffix"
            )
        if names:
            yield mask, photos[names[0]]
        else:
            skipped[UNMATCHED].append(mask.photo_reference)
    if UNMATCHED in skipped and sum(map(len, skipped.values())) == len(masks):
        references = format_examples(list(map(_format_reference, skipped[UNMATCHED])))
        raise InputError(
            f"no mask is named like a photo of the workspace: the masks are {references}; "
            f"the photos are {format_examples(sorted(photos))}"
        )


def _format_reference(reference: str) -> str:
    return redact_secrets(reference)[:MAX_REFERENCE_LENGTH]


def _decode_mask(mask: ImportedMask, photo: _Photo) -> np.ndarray:
    """Return bool of the photo's shape. Raises InputError if the mask has another size, or is malformed."""
    shape = photo.read_shape()
    for height, width in mask.shapes - {shape}:
        advice = "rotate it as a viewer shows the photo" if (width, height) == shape else "resize it"
        raise InputError(
            f"{mask.location} is {width} x {height} pixels, but {photo.name} is {shape[1]} x {shape[0]}: {advice}"
        )
    with translate_format_errors(mask.location):
        return mask.decode(shape)


def _encode_mask(mask: ImportedMask, foreground: np.ndarray) -> bytes:
    return mask.soft_png.read_bytes() if mask.soft_png else encode_png(foreground * np.uint8(255))


def _list_model_masks(directories: Iterable[MaskDirectory]) -> dict[str, list[Path]]:
    """Return the paths of the masks that are as a model wrote them, by photo digest."""
    paths = defaultdict(list)
    for directory in directories:
        for name, entry in directory.entries.items():
            if entry.file_digest and entry.file_digest == entry.generated_digest:
                paths[entry.source].append(directory.path / name)
    return paths


def _is_stored(mask: ImportedMask, foreground: np.ndarray, corrections: CorrectionStore, photo_digest: str) -> bool:
    path = corrections.get_mask_path(photo_digest)
    if not path or corrections.get_correction(photo_digest).mask_deleted:
        return False
    if mask.soft_png:
        return mask.soft_png.read_bytes() == path.read_bytes()
    return np.array_equal(foreground, read_foreground(path))
