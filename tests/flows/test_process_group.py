"""Two CPU processes under gloo give the result of one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray
from PIL import Image
from safetensors.torch import load_file

from unsal.learner.devices import supports_bf16

# Ranks sum the gradient in another order. bf16 also rounds each rank's part of it.
WEIGHT_TOLERANCE, MAP_TOLERANCE = (5e-3, 0.02) if supports_bf16("cpu") else (1e-4, 0.002)
# Five photos in batches of four leave one sample for the last step, and so one rank without any.
SETTINGS = "device=cpu backbone=resnet18.a1_in1k size=48 rounds=2 epochs=2 batch=4 learning_rate=0.01"
RANK_KILLING_COMMAND = """
import multiprocessing, sys
from unsal.cli.main import main
from unsal.flows.runtime.observer import Observer, install_observer

class KillingObserver(Observer):
    def update_progress(self, title, completed, total):
        if title == "Round 1: training" and completed > total / 2:
            for process in multiprocessing.active_children():
                process.kill()

with install_observer(KillingObserver()):
    main()
"""


@pytest.fixture(scope="module")
def reference(unsal, make_shapes, tmp_path_factory):
    """The arguments of a run, and the workspace in which one process has finished it."""
    directory = tmp_path_factory.mktemp("process-group")
    photos = make_shapes(directory / "shapes", 5) / "images"
    arguments = ["run", photos, "--preset=paper", *(f"--set={assignment}" for assignment in SETTINGS.split())]
    result = unsal(*arguments, "-w", directory / "workspace")
    assert result.returncode == 0, result.stderr
    return arguments, directory / "workspace"


def assert_same_run(workspace, reference_workspace):
    (model,) = workspace.glob("runs/*/model.safetensors")
    actual, expected = load_file(model), load_file(reference_workspace / model.relative_to(workspace))
    assert expected["pyramid.0.weight"].abs().max() > 10 * WEIGHT_TOLERANCE or supports_bf16("cpu")
    torch.testing.assert_close(actual, expected, atol=WEIGHT_TOLERANCE, rtol=0)
    actual, expected = (
        xarray.open_zarr(root / "store.zarr", group=f"runs/{model.parent.name}", consolidated=False).prediction
        for root in (workspace, reference_workspace)
    )
    assert abs(actual - expected).mean(("y", "x"), skipna=False).max(skipna=False) < MAP_TOLERANCE
    masks = [path.relative_to(reference_workspace) for path in reference_workspace.glob("masks/latest/*.png")]
    assert len(masks) == 5
    for mask in masks:
        actual, expected = (np.asarray(Image.open(root / mask)) / 255 for root in (workspace, reference_workspace))
        assert np.abs(actual - expected).mean() < MAP_TOLERANCE


def test_two_processes_resume_after_one_is_killed_and_give_the_result_of_one(unsal, reference, tmp_path):
    arguments = [*reference[0], "--set=processes=2", "-w", tmp_path]
    killed = unsal(*arguments, script=RANK_KILLING_COMMAND)
    assert killed.returncode == 1 and "Traceback" not in killed.stderr
    assert killed.stderr.splitlines()[-1].startswith("Error: A training process has ended")
    assert [path.name for path in tmp_path.glob("runs/*/*.checkpoint")] == ["round-1.checkpoint"]
    result = unsal(*arguments)
    assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path, reference[1])


def test_torchrun_gives_the_result_of_one_process(reference, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    programs = Path(sys.executable).parent
    command = [programs / "torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    command += [f"--rdzv-endpoint={tmp_path / 'rendezvous'}", "--local-addr=127.0.0.1", "--no-python"]
    command += [programs / "unsal", *reference[0], "-w", tmp_path / "workspace"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Run: ") == 1
    assert_same_run(tmp_path / "workspace", reference[1])
