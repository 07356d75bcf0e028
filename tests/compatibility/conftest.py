"""All that these tests know of unsal's internals. The tests themselves use only what users do."""

import tarfile
from pathlib import Path

import pytest

from unsal.flows.jobs.job import Job
from unsal.flows.labelling.pipeline import label_photos
from unsal.flows.training.run import Run


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The extracted fixture: `photos/`, the weights, `unsal-workspace/`, and the masks in `expected/`."""
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("format-1.tar.zst")) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def compute_run_name():
    def compute_name(photo_directory, workspace, preset, method):
        job = Job(str(photo_directory), str(workspace), preset=preset, method=method)
        with job.lock_workspace():
            label_photos(job)
            return Run(job).record.name

    return compute_name
