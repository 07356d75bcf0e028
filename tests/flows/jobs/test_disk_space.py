import shutil
from types import SimpleNamespace

import pytest

from unsal.flows.jobs import disk_space
from unsal.flows.jobs.job import Job
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.pipelines.commands import run_pipeline, train_supervised, train_unsupervised
from unsal.storage.errors import InputError

pytestmark = pytest.mark.integration

WEIGHT_BYTES = 45e6  # of resnet18


@pytest.fixture
def set_free_bytes(monkeypatch):
    return lambda free_bytes: monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_bytes))


@pytest.mark.parametrize(
    ("pipeline", "free_bytes"), [(label_directory, 1e5), (run_pipeline, WEIGHT_BYTES), (train_supervised, WEIGHT_BYTES)]
)
def test_oversized_job_fails_before_any_work(pipeline, free_bytes, make_shapes, tiny_paper, set_free_bytes, tmp_path):
    photo_directory, workspace = make_shapes(tmp_path / "shapes", 3), tmp_path / "workspace"
    set_free_bytes(free_bytes)
    message = rf"needs about \d+ MB in .*workspace, and the disk has {free_bytes / 1e6:.0f} MB"
    with pytest.raises(InputError, match=message):
        pipeline(str(workspace), str(photo_directory), **tiny_paper)
    assert [path.name for path in workspace.rglob("[!.]*")] == ["store.zarr"]


def test_masks_are_counted_for_labelled_photos(make_shapes, tiny_paper, monkeypatch, tmp_path):
    arguments = str(tmp_path / "workspace"), str(make_shapes(tmp_path / "shapes", 2))
    label_directory(*arguments, **tiny_paper)
    monkeypatch.setattr(disk_space, "MASK_BYTES_PER_PIXEL", 1e15)
    with pytest.raises(InputError, match="needs about"):
        run_pipeline(*arguments, **tiny_paper)
    assert not (tmp_path / "workspace" / "runs").exists()


def test_finished_run_needs_no_space_but_new_settings_do(make_shapes, tiny_paper, set_free_bytes, tmp_path):
    photo_directory, workspace = make_shapes(tmp_path / "shapes", 4) / "images", tmp_path / "workspace"
    truncated_path = photo_directory / "000.jpg"
    truncated_path.write_bytes(
        truncated_path.read_bytes()[:2000]
    )  # its header is intact, so it keeps a row without maps
    settings = tiny_paper["settings"] | {"rounds": 1, "epochs": 1}
    arguments = {"workspace": str(workspace), "photos": str(photo_directory), "preset": "paper"}
    run_name = train_unsupervised(**arguments, settings=settings)

    set_free_bytes(0)
    assert train_unsupervised(**arguments, settings=settings) == run_name
    set_free_bytes(WEIGHT_BYTES)
    with pytest.raises(InputError, match="needs about"):
        train_unsupervised(**arguments, settings=settings | {"seed": 1})
    assert [path.name for path in (workspace / "runs").iterdir()] == [run_name]

    larger_job = Job(str(photo_directory), str(workspace), preset="paper", settings=settings | {"size": 400})
    assert disk_space.estimate_label_bytes(larger_job) == 4 * (400**2 - 336**2) * (
        disk_space.PHOTO_BYTES + disk_space.NOISY_MAPS_BYTES
    )
