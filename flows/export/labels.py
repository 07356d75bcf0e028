"""`unsal export labels`: a labeller's or a round's maps from the store, as a directory of PNGs."""

import io
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from unsal.flows.export.common import filter_by_confidence, read_run_entries
from unsal.flows.runtime.console import logger, track_progress
from unsal.storage.atomic import write_atomically
from unsal.storage.digests import compute_fingerprint, try_compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.png import convert_to_uint8, encode_png, is_replaceable, read_png_text
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.paths import assign_output_names, check_output_paths, find_renamed_outputs
from unsal.storage.outputs.workspace_corrections import load_corrections
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace


def export_labeller(workspace: Workspace, output_directory: Path, labeller: str, *, overwrite: bool = False) -> int:
    """Write the noisy maps of `labeller` as 8-bit PNGs of their photos' sizes, and return their count."""
    labels = LabelStore(workspace.store)
    if labeller.lower() not in labels.labellers:
        raise InputError(f"Unknown labeller {labeller!r}: choose from {', '.join(labels.labellers)}")
    index = labels.labellers.index(labeller.lower())
    entries, rows = labels.read_entries(), labels.read_finished_entries().keys()
    if not rows:
        raise InputError(f"No photo in {workspace.root} is labelled yet: run 'unsal label' to its end")
    if len(rows) < len(entries):
        logger.info(f"Left out, not labelled yet: {len(entries) - len(rows):,}")

    def read_label(row: int) -> np.ndarray:
        return labels.read_noisy_maps([row])[0, index]

    origin = compute_fingerprint(labels.labeller_version, labeller.lower())
    return _write_labels(workspace, output_directory, entries, rows, read_label, origin, overwrite)


def export_round(
    workspace: Workspace,
    output_directory: Path,
    round_number: int,
    field: str | None = None,
    run_name: str | None = None,
    min_confidence: float | None = None,
    *,
    overwrite: bool = False,
) -> int:
    """Write a round's maps, with the user's corrections, as PNGs of their photos' sizes. Return their count.

    `field` is "refined" or "prediction"; by default, the first of these that the run has.
    """
    record = find_finished_run(workspace, run_name)
    if not 1 <= round_number <= len(record.rounds):
        raise InputError(f"Run {record.name} has no round {round_number}: choose from 1 to {len(record.rounds)}")
    round_store = RoundStore(workspace.store, record.name)
    fields = [name for name in ("refined", "prediction") if name in round_store.arrays]
    field = field or fields[0]
    if field not in fields:
        raise InputError(f"Run {record.name} has no {field} maps: choose from {', '.join(fields)}")
    entries, corrections = read_run_entries(round_store), load_corrections(workspace)[0]
    confidences = {}
    for row, confidence in enumerate(round_store.read_rows("confidence", round_number, range(len(entries))).tolist()):
        correction = corrections.get_correction(entries[row].digest)
        if not (correction.mask_deleted or correction.row_deleted):
            confidences[row] = confidence if correction.confidence is None else correction.confidence
    if not confidences:
        raise InputError(f"All masks or rows of run {record.name} are deleted: restore them with 'unsal revert'")
    rows = filter_by_confidence(confidences, min_confidence)
    logger.info(f"Run {record.name}, {record.rounds[round_number - 1].title}: {field}")
    if summary := corrections.summarise_corrections(entry.digest for entry in entries):
        logger.info(f"Corrections: {summary}")

    def read_label(row: int) -> np.ndarray | Path:
        return corrections.get_mask_path(entries[row].digest) or round_store.read_rows(field, round_number, [row])[0]

    origin = compute_fingerprint(record.id, round_number, field)
    return _write_labels(workspace, output_directory, entries, rows, read_label, origin, overwrite, corrections)


def _write_labels(
    workspace: Workspace,
    output_directory: Path,
    entries: Sequence[PhotoEntry],
    rows: Collection[int],
    read_label: Callable[[int], np.ndarray | Path],
    origin: str,
    overwrite: bool,
    corrections: CorrectionStore | None = None,
) -> int:
    """Write the labels of `rows`. File names are assigned to all `entries`, so that a filter renames no file.

    `read_label` returns a square map, or the path of a corrected mask. `origin` identifies the labeller or the round.
    """
    if output_directory.resolve().is_relative_to(workspace.masks):
        raise InputError(f"{workspace.masks} is for the runs' own masks: choose another output directory")
    names = assign_output_names(entry.image for entry in entries)
    paths = [output_directory / names[entry.image] for entry in entries]
    targets = {paths[row]: row for row in rows}

    def build_text_chunks(entry: PhotoEntry) -> dict[str, str]:
        return {"Source": entry.digest, "Origin": compute_fingerprint(origin, entry.own_maps), "Kind": "map"}

    def encode_label(row: int) -> bytes:
        entry, label = entries[row], read_label(row)
        if isinstance(label, Path):
            return label.read_bytes()
        if np.isnan(label).any():
            raise InputError(f"The store has no such map of {entry.image}: choose another round or labeller")
        image = Image.fromarray(convert_to_uint8(label)).resize((entry.width, entry.height), Image.Resampling.BILINEAR)
        return encode_png(np.asarray(image), build_text_chunks(entry))

    def describe_conflict(path: Path) -> str | None:
        chunks, row = read_png_text(path), targets[path]
        if "Source" in chunks:
            is_same = build_text_chunks(entries[row]).items() <= chunks.items()
        else:  # a PNG without these chunks is identified by its pixels
            is_same = chunks["Checksum"] == Image.open(io.BytesIO(encode_label(row))).info.get("Checksum")
        return None if is_same else "the result of another photo, labeller or round"

    exported_corrections = {
        path
        for path, entry in zip(paths, entries, strict=True)
        if corrections and (digest := try_compute_file_digest(path)) and corrections.has_mask(entry.digest, digest)
    }
    excluded_paths = [path for path in paths if path not in targets and path.exists()]
    for path in excluded_paths:
        is_removable = path in exported_corrections or is_replaceable(path)
        if not (overwrite and is_removable):
            advice = "choose another output directory" + (", or remove it with --overwrite" if is_removable else "")
            raise InputError(f"{path} would be mistaken for part of this export: {advice}")
    unverified_paths = [path for path in targets if path not in exported_corrections]
    protected_paths = check_output_paths(unverified_paths, describe_conflict, overwrite=overwrite, has_results=False)
    for path, row in track_progress("Maps", targets.items()):
        if path not in protected_paths:
            png = encode_label(row)  # first, so that an error creates no directory
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(png)
        elif path.is_dir() or path.read_bytes() != encode_label(row):
            logger.info(f"Not replaced, since it was edited or unsal did not write it: {path}")
    entries_by_name = {entry.image: entry for entry in entries}
    for path, name in find_renamed_outputs(names, output_directory):
        if build_text_chunks(entries_by_name[name]).items() <= read_png_text(path).items() and is_replaceable(path):
            path.unlink()
    for path in excluded_paths:
        path.unlink()
    return len(rows)
