"""Run a command, and print its wall time, CPU time and the peak memory of all its processes.

python benchmarks/measure.py unsal run PHOTOS --preset quick
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

UNSAL = Path(sys.executable).with_name("unsal")


@dataclass(frozen=True)
class ResourceUsage:
    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    stdout: str

    def __str__(self) -> str:
        minutes, cpu_minutes = self.wall_seconds / 60, self.cpu_seconds / 60
        return f"{minutes:.1f} minutes, {cpu_minutes:.1f} CPU minutes, peak {self.peak_gigabytes:.2f} GB"


def measure_command(
    *command: Any, extra_pids: Sequence[int] = (), quiet: bool = True, expected_status: int = 0
) -> ResourceUsage:
    """Run `command`, and exit unless it returns `expected_status`. With `quiet`, capture its output.

    The peak memory includes the processes `extra_pids`, such as a worker that runs the command's tasks.
    """
    arguments, pipe = list(map(str, command)), subprocess.PIPE if quiet else None
    start_time, start_cpu_seconds, peak_bytes = time.monotonic(), read_child_cpu_seconds(), 0
    with subprocess.Popen(arguments, stdout=pipe, stderr=pipe, text=True) as child, ThreadPoolExecutor() as pool:
        output = pool.submit(child.communicate)
        while not output.done():
            peak_bytes = max(peak_bytes, sum(map(measure_resident_bytes, [child.pid, *extra_pids])))
            wait([output], timeout=0.25)
    stdout, stderr = output.result()
    if child.returncode != expected_status:
        sys.exit(f"{command} exited with status {child.returncode}, not {expected_status}\n{stderr or ''}")
    cpu_seconds = read_child_cpu_seconds() - start_cpu_seconds
    return ResourceUsage(time.monotonic() - start_time, cpu_seconds, peak_bytes / 1e9, stdout)


def read_child_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def measure_resident_bytes(pid: int) -> int:
    """Return the resident memory of a process and its descendants."""
    total_bytes = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            total_bytes += process.memory_info().rss
    return total_bytes


if __name__ == "__main__":
    print(measure_command(*sys.argv[1:], quiet=False), file=sys.stderr)
