import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image, ImageDraw

from unsal.flows.inference.run_masks import update_run_masks
from unsal.learner.model import Model, Prediction
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.digests import compute_file_digest
from unsal.storage.run_records import RoundRecord, RunRecord
from unsal.storage.store.labels import LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

# In the page's order.
NAMES = ("<img src=x onerror=alert(1)>.jpg", "#50% off?.jpg", "猫 café/=1+1.jpg", "plain.jpg")
LARGE_NAME = "rotated.jpg"
GRID_SIZE = 16


def draw_photo(width, height, shade):
    """Return a red disc at (0.25, 0.5) and a blue one at (0.75, 0.5) on green, whose red channel is `shade`."""
    photo = Image.new("RGB", (width, height), (shade, 140, 60))
    for x, colour in ((0.25, (240, 20, 20)), (0.75, (20, 20, 240))):
        ImageDraw.Draw(photo).circle((x * width, height / 2), width / 7, colour)
    return photo


def predict_red_disc(model, pixels, *arguments):
    return Prediction((pixels[..., 0] > 180).astype(np.float32), confidence=int(pixels[0, 0, 0]) / 255)


@pytest.fixture
def create_workspace(tmp_path, model_path):
    """A function that creates a finished run, whose masks are the red discs. Only the first photo is in its round."""

    def create_finished_run(*, with_large_photo=False):
        photo_directory, workspace = tmp_path / "photos", Workspace(tmp_path / "workspace")
        for index, name in enumerate(NAMES, 1):
            (photo_directory / name).parent.mkdir(parents=True, exist_ok=True)
            draw_photo(160, 120, 20 * index).save(photo_directory / name, quality=95)
        if with_large_photo:
            (exif := Image.Exif())[0x0112] = 6
            stored = draw_photo(3000, 4000, 120).transpose(Image.Transpose.ROTATE_90)
            stored.save(photo_directory / LARGE_NAME, exif=exif)
        digest = compute_file_digest(photo_directory / NAMES[0])
        labels = LabelStore.open_or_create(workspace.store, GRID_SIZE, ("rbd", "dsr", "mc", "hs"), "test")
        labels.assign_rows([PhotoEntry(digest, NAMES[0], "train", 120, 160)])
        labels.write_shard({0: (np.zeros((GRID_SIZE, GRID_SIZE, 3)), np.full((4, GRID_SIZE, GRID_SIZE), 0.5))})
        labels.mark_done([0])
        rounds = RoundStore.create(workspace.store, "run", {"image": NAMES[:1], "digest": [digest]})
        rounds.resize_rounds(2)  # the second is not written
        maps = np.full((1, GRID_SIZE, GRID_SIZE), 0.2)
        rounds.write_shard(1, range(1), dict.fromkeys(("refined", "prediction", "variance"), maps))
        record = RunRecord(
            name="run", method="rounds", settings={}, fingerprint="", photo_directory=str(photo_directory)
        )
        fields = {"stage": 0, "network": "", "verdict": "moving", "statistics": {}, "losses": [], "valid_losses": []}
        record.rounds = [RoundRecord(number=number, seconds=1, **fields) for number in (1, 2)]
        record.finished = datetime.now(UTC)
        record.save(workspace)
        shutil.copy(model_path, workspace.get_model_path("run"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Model, "predict", predict_red_disc)
            update_run_masks(workspace, "run", scan_collection(photo_directory, with_splits=False).photos)
        return workspace

    return create_finished_run
