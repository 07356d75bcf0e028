"""Kill a tiny `unsal run` at seeded times, resume it, and compare the result with that of an uninterrupted run.

python benchmarks/kills.py --kills 20 --in-a-row 5 --seed 0
"""

import argparse
import math
import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import batched, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import psutil
import xarray as xr
from PIL import Image, ImageDraw

PHOTO_COUNT = 70  # three shards
TINY_SETTINGS = {
    "default": "size=56 rounds=2 tuned_views=32",
    "paper": "backbone=resnet18.a1_in1k size=48 output_stride=16 rounds=2 epochs=3 batch=8",
}
PAPER_INTERVAL = 4  # in workspaces. Only that preset has several epochs on so few photos.
PHASES = ("labelling", "training", "predicting")
BAR_PATTERN = re.compile(r"(Labelling|Round \d+: [a-z ]*[a-z]|Masks) +[━╸╺ ]*(\d+/\d+)")
SHOW_CURSOR, ANSI_STYLE = "\x1b[?25h", re.compile(r"\x1b\[[\d;]*m")  # the first ends a bar
POLL_SECONDS, EXIT_TIMEOUT_SECONDS, JOB_TIMEOUT_SECONDS = 0.02, 30, 900


@dataclass(frozen=True)
class KillPoint:
    """`delay` seconds after a progress bar has started and `file_count` files match `pattern`."""

    bar: str
    pattern: str
    file_count: int
    delay: float


class CommandProcess:
    """One process of the command, monitored through the progress bars that it would draw on a terminal."""

    def __init__(self, photo_directory: Path, workspace: Path, preset: str) -> None:
        self.workspace, self.log = workspace, photo_directory.with_name(f"{workspace.name}.log")
        command = [Path(sys.executable).with_name("unsal"), "run", photo_directory, "-w", workspace, "--preset", preset]
        command += [f"--set={setting}" for setting in TINY_SETTINGS[preset].split()]
        terminal = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | terminal, start_new_session=True
            )
        self.children: set[psutil.Process] = set()
        self.durations: dict[str, float] = {}  # of each bar in seconds, in order of appearance
        self.bar, self.steps, self.in_bar, self.read_bytes = "", "", False, 0
        self.start_time = self.poll_time = self.children_time = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        for process in filter(is_alive, (self.process, *self.children)):
            process.kill()
        self.process.wait()

    @property
    def output(self) -> str:
        return ANSI_STYLE.sub("", self.log.read_text(encoding="utf-8", errors="replace"))

    @property
    def phase(self) -> str:
        return f"{self.bar.lower()} at {self.steps}" if self.in_bar else f"after {self.bar.lower()}"

    def poll(self) -> bool:
        """Parse new output, and return whether the process is still running."""
        time.sleep(POLL_SECONDS)
        running, now = self.process.poll() is None, time.monotonic()
        exit_unless(now - self.start_time < JOB_TIMEOUT_SECONDS, f"The job has timed out: {self.phase}")
        if self.in_bar:
            self.durations[self.bar] = self.durations.get(self.bar, 0) + now - self.poll_time
        self.poll_time = now
        if (size := self.log.stat().st_size) > self.read_bytes:
            self.read_bytes, output = size, self.output
            if bars := list(BAR_PATTERN.finditer(output)):
                (self.bar, self.steps), self.in_bar = bars[-1].groups(), SHOW_CURSOR not in output[bars[-1].end() :]
        if now > self.children_time + 2:
            self.update_children()
        return running

    def update_children(self) -> None:
        self.children_time = time.monotonic()
        with suppress(psutil.NoSuchProcess):
            self.children.update(self.process.children(recursive=True))

    def wait_for_kill_point(self, point: KillPoint, bar_order: Sequence[str]) -> None:
        """Wait for `point`, or for the next bar if an earlier process has already passed it."""
        later_bars, deadline = bar_order[bar_order.index(point.bar) + 1 :], math.inf
        while time.monotonic() < deadline:
            if not self.poll():
                raise SystemExit(f"The job ended before its kill:\n{self.output[-3000:]}")
            reached = self.bar == point.bar and len(list(self.workspace.glob(point.pattern))) >= point.file_count
            if reached or self.bar in later_bars:
                deadline = min(deadline, time.monotonic() + point.delay)
        self.update_children()

    def wait_for_exit(self) -> int:
        """Wait for the process and its descendants, and return its exit status."""
        while self.poll():
            pass
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        while survivors := list(filter(is_alive, self.children)):
            exit_unless(time.monotonic() < deadline, f"Processes are still running: {survivors}")
            time.sleep(0.1)
        return self.process.returncode


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def exit_unless(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(message)


def draw_photos(directory: Path, photo_count: int = PHOTO_COUNT) -> Path:
    """Write photos of coloured discs on grey noise, and return `directory`."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(photo_count):
        photo = Image.fromarray(rng.integers(110, 140, (90, 120, 3), dtype=np.uint8))
        colour = tuple(rng.permutation([230, 30, rng.integers(256)]).tolist())
        ImageDraw.Draw(photo).circle(rng.integers((45, 38), (75, 52)).tolist(), 16 + index % 10, colour)
        photo.save(directory / f"{index:03}.jpg", quality=95)
    return directory


def run_to_completion(photo_directory: Path, workspace: Path, preset: str) -> dict[str, float]:
    """Run the command to completion, and return the duration of each bar in seconds."""
    with CommandProcess(photo_directory, workspace, preset) as job:
        exit_unless(job.wait_for_exit() == 0, f"The job has failed:\n{job.output[-3000:]}")
        return job.durations


def choose_kill_point(phase: str, preset: str, durations: dict[str, float], rng: random.Random) -> KillPoint:
    """Return a point after some shards or epochs of a bar, early enough in the next one to hit it under load."""
    bar = rng.choice([title for title in durations if title.lower().endswith(phase)])
    round_number = int(re.sub(r"\D", "", bar) or 0)
    if phase == "labelling":
        pattern, file_count, fraction = "store.zarr/labels/noisy/c/*/0/0/0", rng.randrange(2), 0.8
    elif phase == "training":
        pattern = f"runs/*/round-{round_number}.checkpoint"
        file_count, fraction = rng.randrange(2) * (preset == "paper"), 0.5
    else:
        pattern = f"store.zarr/runs/*/prediction/c/{round_number - 1}/*/0/0"
        file_count, fraction = rng.randrange(3), 0.3
    if file_count:  # little work remains: a third of the epochs, or a short shard
        fraction = 0.3 if phase == "training" else 0.1 / file_count**2
    return KillPoint(bar, pattern, file_count, rng.random() * fraction * durations[bar])


def list_differences(workspace: Path, reference: Path) -> list[str]:
    """Return the names of the results that differ between the two workspaces."""
    actual, expected = read_results(workspace), read_results(reference)
    names = sorted(actual.keys() ^ expected.keys())
    for name in sorted(actual.keys() & expected.keys()):
        first, second = actual[name], expected[name]
        if not (first.identical(second) if isinstance(first, xr.DataArray) else first == second):
            names.append(name)
    return names


def read_results(workspace: Path) -> dict[str, object]:
    """Return the store's arrays and attributes, the bytes of weights, masks and table, and the MLflow statuses."""
    results: dict[str, object] = {}
    for path, group in xr.open_groups(workspace / "store.zarr", engine="zarr", consolidated=False).items():
        results[f"store {path}"] = {name: value for name, value in group.attrs.items() if name != "date"}
        results |= {f"store {path}/{name}": group[name] for name in group.variables}
    for pattern in ("runs/*/*.safetensors", "masks/*/*.png", "masks/*/confidence.csv"):
        exit_unless(files := list(workspace.glob(pattern)), f"{workspace} has no {pattern}")
        results |= {str(file.relative_to(workspace)): file.read_bytes() for file in files}
    with closing(sqlite3.connect(workspace / "mlflow.db")) as database:
        results["MLflow"] = runs = sorted(database.execute("SELECT name, status FROM runs"))
    exit_unless({status for _, status in runs} == {"FINISHED"}, f"MLflow's runs have not all finished: {runs}")
    return results


def kill_and_resume(
    photo_directory: Path, workspace: Path, preset: str, points: Sequence[KillPoint], bar_order: Sequence[str]
) -> bool:
    """Kill the job at each point, resume it to completion, and return whether its result equals the reference."""
    for point in sorted(points, key=lambda point: (bar_order.index(point.bar), point.file_count, point.delay)):
        with CommandProcess(photo_directory, workspace, preset) as job:
            job.wait_for_kill_point(point, bar_order)
            job.process.kill()
            job.wait_for_exit()
        target = f"{point.delay:.2f} s after file {point.file_count} of {point.bar.lower()}"
        outcome = f"hit {job.phase:<32} {len(job.children)} children exited"
        print(f"{workspace.name}: {outcome} (target: {target})", flush=True)
    run_to_completion(photo_directory, workspace, preset)
    differences = list_differences(workspace, workspace.with_name(preset))
    print(f"{workspace.name}: " + (f"DIFFERS in {', '.join(differences)}" if differences else "identical"), flush=True)
    return not differences


def run_benchmark(directory: Path, arguments: argparse.Namespace) -> bool:
    photo_directory, rng = draw_photos(directory / "photos"), random.Random(arguments.seed)
    phases = list(islice(cycle(PHASES), arguments.kills))
    phase_groups = list(batched(phases, arguments.in_a_row, strict=False))
    presets = [
        arguments.preset or ("default" if (index + 1) % PAPER_INTERVAL else "paper")
        for index in range(len(phase_groups))
    ]
    with ThreadPoolExecutor(arguments.at_once) as pool:
        references = {
            name: pool.submit(run_to_completion, photo_directory, directory / name, name)
            for name in dict.fromkeys(presets)
        }
        futures = []
        for number, (preset, group) in enumerate(zip(presets, phase_groups, strict=True), start=1):
            durations = references[preset].result()
            points = [choose_kill_point(phase, preset, durations, rng) for phase in group]
            workspace = directory / f"{number}-{preset}"
            futures.append(pool.submit(kill_and_resume, photo_directory, workspace, preset, points, list(durations)))
    return all(future.result() for future in futures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--in-a-row", type=int, default=5, help="kills of one workspace before it runs to completion")
    parser.add_argument("--at-once", type=int, default=1, help="workspaces that run concurrently")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--preset", choices=TINY_SETTINGS, help="default: paper in every fourth workspace")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new directory in which to leave the workspaces")
    arguments = parser.parse_args()
    if min(arguments.kills, arguments.in_a_row, arguments.at_once) < 1:
        parser.error("--kills, --in-a-row and --at-once must be at least 1")
    with TemporaryDirectory(prefix="unsal-kills-") as temporary:
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        is_identical = run_benchmark(arguments.keep or Path(temporary), arguments)
    sys.exit(not is_identical)


if __name__ == "__main__":
    main()
