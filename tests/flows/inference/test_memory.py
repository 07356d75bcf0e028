"""A photo that does not fit in memory is logged and skipped, and the others are processed."""

import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.prediction import predict_photos
from unsal.learner.model import Model
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images import memory
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.workspace import Workspace

FAILING_ALLOCATIONS = {
    "numpy": lambda: np.empty(2**60, np.uint8),
    "torch": lambda: torch.empty(2**60, dtype=torch.uint8),
    "opencv": lambda: cv2.resize(np.zeros((2, 2, 4)), (2**27, 2**27)),
}


@pytest.fixture
def photo_directory(tmp_path):
    (directory := tmp_path / "photos").mkdir()
    for name, size in (("a.jpg", 32), ("large.jpg", 2000), ("z.jpg", 32)):
        Image.new("RGB", (size, size), "red").save(directory / name)
    return directory


def assert_only_large_photo_is_skipped(photo_directory, model_path, capfd):
    output_directory = photo_directory.parent / "masks"
    write_predictions(
        photo_directory, output_directory, Workspace(photo_directory.parent), str(model_path), device="cpu"
    )
    assert sorted(path.name for path in output_directory.glob("*.png")) == ["a.png", "z.png"]
    assert "large.jpg is too large for the available memory" in " ".join(capfd.readouterr().err.split())
    results = predict_photos(Model.load(model_path, "cpu"), scan_collection(photo_directory).photos, "Scoring")
    assert [photo.name for photo, _ in results] == ["a.jpg", "z.jpg"]


@pytest.mark.parametrize("library", FAILING_ALLOCATIONS)
def test_failed_allocation_skips_the_photo(photo_directory, model_path, monkeypatch, capfd, library):
    predict = Model.predict
    monkeypatch.setattr(
        Model,
        "predict",
        lambda model, pixels, *_: FAILING_ALLOCATIONS[library]() if len(pixels) > 32 else predict(model, pixels),
    )
    assert_only_large_photo_is_skipped(photo_directory, model_path, capfd)


def test_photo_exceeding_available_memory_is_skipped(photo_directory, model_path, monkeypatch, capfd):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 35e6)
    assert_only_large_photo_is_skipped(photo_directory, model_path, capfd)
    with pytest.raises(UnreadableImage, match="needs about 40 MB, and 35 MB are free"):
        read_photo(photo_directory / "large.jpg")
    assert read_photo(photo_directory / "large.jpg", min_size=250).shape == (250, 250, 3)


def test_other_errors_are_not_reported_as_out_of_memory():
    with pytest.raises(RuntimeError, match="shape"), memory.reserve_memory(0):
        torch.zeros(3).view(2)


MEMINFO = {"proc/meminfo": "MemFree:  1 kB\nMemAvailable:   900 kB\nSwapFree:  100 kB\n"}
CGROUP_V1 = {
    "proc/self/cgroup": "4:memory:/docker/not-mounted\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "4000\n",
    "sys/fs/cgroup/memory/memory.stat": "active_file 1\ntotal_active_file 200\ntotal_inactive_file 30\n",
}
CGROUP_V2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/memory.max": "7000\n",
    "sys/fs/cgroup/pod/memory.current": "4000\n",
    "sys/fs/cgroup/pod/memory.stat": "active_file 200\ninactive_file 30\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [({}, math.inf), (MEMINFO, 1_024_000), (MEMINFO | CGROUP_V1, 1230), (MEMINFO | CGROUP_V2, 3230)],
)
def test_available_memory_respects_the_container_limit(tmp_path, files, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert memory.get_available_bytes(tmp_path) == expected
