"""A run's photos as MLflow data sets, which fill the UI's Dataset column."""

import json
from pathlib import PureWindowsPath

from mlflow.entities import Dataset, DatasetInput, InputTag

from unsal.storage.datasets.conventions import PHOTO_WORDS
from unsal.storage.errors import redact_secrets
from unsal.storage.run_records import RunRecord

MAX_NAME_LENGTH = 200
DIGEST_LENGTH = 8  # as in the digests that MLflow computes


def build_dataset_inputs(record: RunRecord) -> list[DatasetInput]:
    """Return the training photos, and then each scored set. A digest is the start of the content's fingerprint."""
    directory = redact_secrets(record.photo_directory or "")
    path = PureWindowsPath(directory)  # accepts both separators
    name = (path.parent.name if path.name.lower() in PHOTO_WORDS else "") or path.name or "photos"
    return [
        _build_input(name, record.fingerprint, "training", directory),
        *(_build_input(title, scored_set.fingerprint, "eval", title) for title, scored_set in record.sets.items()),
    ]


def _build_input(name: str, digest: str, context: str, location: str) -> DatasetInput:
    source_type = "s3" if location.startswith("s3://") else "local"
    dataset = Dataset(name[-MAX_NAME_LENGTH:], digest[:DIGEST_LENGTH], source_type, json.dumps({"uri": location}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
