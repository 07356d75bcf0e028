"""Checks and photo selection that the export formats share."""

import json
from collections.abc import Mapping
from pathlib import Path

from unsal.flows.runtime.console import logger
from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.store.labels import PHOTO_COLUMNS, PhotoEntry
from unsal.storage.store.rounds import RoundStore


def write_json(path: Path, document: object) -> None:
    """Write compact ASCII JSON atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document, separators=(",", ":")), encoding="ascii")


def read_run_entries(round_store: RoundStore) -> list[PhotoEntry]:
    """Return a run's photos, in row order."""
    return list(map(PhotoEntry, *map(round_store.read_column, PHOTO_COLUMNS), strict=False))


def filter_by_confidence(confidences: Mapping[int, float], minimum: float | None) -> list[int]:
    """Return the keys whose confidence, rounded as in confidence.csv, reaches `minimum`. Raises InputError if none."""
    keys = [key for key, confidence in confidences.items() if minimum is None or round(confidence, 4) >= minimum]
    if not keys:
        raise InputError(f"No photo has a confidence of {minimum}: the highest is {max(confidences.values()):.4f}")
    if len(keys) < len(confidences):
        logger.info(f"Left out, confidence below {minimum}: {len(confidences) - len(keys):,}")
    return keys
