"""SIGKILL at fixed points of a run. benchmarks/kills.py, whose comparison this uses, kills at random times."""

import os
import runpy
import signal
from pathlib import Path
from types import SimpleNamespace

from unsal.storage.store.labels import LabelStore
from unsal.storage.store.layout import SHARD_SIZE

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "kills.py"
PHOTO_COUNT = SHARD_SIZE + 2  # two shards, so that a kill can fall between them
KILLED_COMMAND = """
import os, signal, sys
from unsal.cli.main import main
from unsal.flows.runtime.observer import Observer, install_observer

kill_title, kill_fraction = sys.argv.pop(1), float(sys.argv.pop(1))

class KillingObserver(Observer):
    def update_progress(self, title, completed, total):
        if title == kill_title and kill_fraction * total < completed < total:
            os.kill(os.getpid(), signal.SIGKILL)

with install_observer(KillingObserver()):
    main()
"""


def test_a_run_that_is_killed_in_each_phase_ends_with_the_same_result(unsal, tmp_path):
    benchmark = SimpleNamespace(**runpy.run_path(str(BENCHMARK)))
    photos = benchmark.draw_photos(tmp_path / "photos", PHOTO_COUNT)
    killed, reference = tmp_path / "killed", tmp_path / "reference"
    assignments = [*benchmark.TINY_SETTINGS["paper"].split(), "epochs=2", "workers=1"]
    arguments = ["run", photos, "--preset=paper", *(f"--set={assignment}" for assignment in assignments)]

    def run_until_killed(title, fraction):
        result = unsal(title, fraction, *arguments, "-w", killed, script=KILLED_COMMAND)
        assert result.returncode == -signal.SIGKILL, result.stderr

    run_until_killed("Labelling", 0)
    assert 0 < len(LabelStore(killed / "store.zarr").read_finished_entries()) < PHOTO_COUNT
    run_until_killed("Round 1: training", 0.5)
    assert [file.name for file in killed.glob("runs/*/*.checkpoint")] == ["round-1.checkpoint"]
    run_until_killed("Round 2: predicting", 0.5)
    assert not list(killed.glob("runs/*/model.safetensors"))

    for workspace, options in (
        (killed, {}),
        (reference, {"env": os.environ}),
    ):  # a new interpreter has another hash seed
        result = unsal(*arguments, "-w", workspace, **options)
        assert result.returncode == 0, result.stderr
    assert benchmark.list_differences(killed, reference) == []
