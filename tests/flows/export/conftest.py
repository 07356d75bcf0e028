from datetime import UTC, datetime

import numpy as np
import pytest

from unsal.cli.export import app
from unsal.storage.csv_files import write_csv
from unsal.storage.images.png import write_png
from unsal.storage.outputs.confidence import ConfidenceRow
from unsal.storage.run_records import RoundRecord, RunRecord
from unsal.storage.store.labels import PHOTO_COLUMNS, LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

GRID_SIZE = 32
RUN_NAME = "tiny"
MASK_NAMES = {"=1+1.jpg": "=1+1.png", "a.jpg": "a.jpg.png", "a.webp": "a.webp.png", "deep/é.jpg": "deep/é.png"}
ENTRIES = [PhotoEntry(str(row), name, "train", 20 + row, 50 - row) for row, name in enumerate(MASK_NAMES)]
CONFIDENCES = np.float32([0.9, 0.5, 0.7, 0.95])


def build_constant_maps(*levels):
    return np.float32(levels)[:, None, None] / 255 * np.ones((GRID_SIZE, GRID_SIZE), np.float32)


def build_mask(entry):
    levels = np.full((entry.height, entry.width), 127, np.uint8)
    levels[2 : 9 + int(entry.digest), 5:30] = 128
    return levels


@pytest.fixture
def workspace(tmp_path):
    """A finished run of two rounds whose maps are known. Only the second has refined labels."""
    workspace = Workspace.from_path(tmp_path / "work space")
    labels = LabelStore.open_or_create(workspace.store, GRID_SIZE, ("rbd", "hs"), "test")
    labels.assign_rows(ENTRIES)
    labels.write_shard(
        {row: (np.zeros((GRID_SIZE, GRID_SIZE, 3), np.uint8), build_constant_maps(row, 10 + row)) for row in range(3)}
    )
    labels.mark_done([0, 1, 2])

    rounds = RoundStore.create(
        workspace.store, RUN_NAME, {name: [getattr(entry, name) for entry in ENTRIES] for name in PHOTO_COLUMNS}
    )
    rounds.resize_rounds(2)
    rounds.write_shard(
        1, range(4), {"prediction": build_constant_maps(20, 21, 22, 23), "confidence": CONFIDENCES[::-1]}
    )
    rounds.write_shard(2, range(4), {"prediction": build_constant_maps(30, 31, 32, 33), "confidence": CONFIDENCES})
    rounds.write_shard(2, range(4), {"refined": build_constant_maps(40, 41, 42, 43)})
    fields = {"stage": 0, "network": "deeplab", "verdict": "moving", "statistics": {}, "losses": [], "valid_losses": []}
    record = RunRecord(
        name=RUN_NAME, method="rounds", settings={}, fingerprint="", photo_directory=None, finished=datetime.now(UTC)
    )
    record.rounds = [RoundRecord(number=number, seconds=1, **fields) for number in (1, 2)]
    record.save(workspace)

    for entry in ENTRIES:
        write_png(workspace.masks / RUN_NAME / MASK_NAMES[entry.image], build_mask(entry))
    rows = zip(MASK_NAMES, MASK_NAMES.values(), CONFIDENCES, [0.2] * 4, strict=True)
    write_csv(workspace.masks / RUN_NAME / "confidence.csv", ConfidenceRow._fields, rows)
    return workspace


@pytest.fixture
def export(workspace, tmp_path):
    def run_export(arguments, output_path=tmp_path / "out"):
        app([*arguments.split(), "--out", str(output_path), "-w", str(workspace.root)], standalone_mode=False)
        return output_path

    return run_export


@pytest.fixture
def mask_directory(workspace):
    return workspace.masks / RUN_NAME
