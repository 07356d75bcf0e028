"""The latency of the review page in Chromium: opening it, a click, and the next photo after a decision.

python benchmarks/review.py WORKSPACE [--photo-count 30000]

It works on a temporary copy. --photo-count pads the default run's manifest with entries that have no files.
A latency lasts from the input to the next frame that shows its result, and starts on an idle server. The
CPU times are those of the same interval: on a busy machine, their sum bounds the latency of an idle one.
"""

import argparse
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from measure import UNSAL
from playwright.sync_api import Page, sync_playwright

from unsal.storage.outputs.manifest import read_manifest, write_manifest
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

REPEAT_COUNT = 3
WAIT_FOR_CHANGE = """(id) => { window.change = new Promise((resolve) => {
  const element = document.getElementById(id), text = element.textContent;
  const onMutation = () => element.textContent !== text && requestAnimationFrame(() => setTimeout(resolve));
  new MutationObserver(onMutation).observe(element, { childList: true });
}) }"""


def pad_manifest(workspace: Workspace, photo_count: int) -> None:
    """Set the confidences so that real photos are at the start and at the median, from where the page takes them."""
    directory = workspace.masks / find_finished_run(workspace).name
    entries = read_manifest(directory)
    real_count, template = len(entries), replace(next(iter(entries.values())), file_digest=None, cells=None, area=0.5)
    for index, entry in enumerate(entries.values()):
        entry.confidence, entry.area = 0.1 if index < real_count / 2 else 0.3, 0.5
    for index in range(real_count, photo_count):
        fields = {"image": f"padding/{index}.jpg", "source": f"{index:024x}", "confidence": 0.2 if index % 2 else 0.4}
        entries[f"padding/{index}.png"] = replace(template, **fields)
    write_manifest(directory, entries)


def read_cpu_seconds(server: psutil.Process) -> np.ndarray:
    """Return the CPU time of the server, and that of Chromium's processes."""
    browser_seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            browser_seconds += sum(process.cpu_times()[:2]) if "chrom" in process.name() else 0
    return np.array([sum(server.cpu_times()[:2]), browser_seconds])


def measure_page(page: Page, server: psutil.Process, url: str) -> dict[str, list[list[float]]]:
    results = defaultdict(list)

    def measure_action(title: str, action: Callable[[], object]) -> None:
        cpu_seconds, start_time = read_cpu_seconds(server), time.monotonic()
        action()
        results[title].append([time.monotonic() - start_time, *(read_cpu_seconds(server) - cpu_seconds)])

    def measure_key(title: str, key: str, element_id: str) -> None:
        while server.cpu_percent(interval=1):
            page.wait_for_timeout(1000)
        page.evaluate(WAIT_FOR_CHANGE, element_id)
        measure_action(title, lambda: (page.keyboard.press(key), page.evaluate("() => window.change")))

    measure_action("opening", lambda: (page.goto(url), page.locator("#photo-name:not(:empty)").wait_for()))
    for _ in range(REPEAT_COUNT):
        measure_key("click", "Space", "photo-decision")
        measure_key("save, and next photo", "Enter", "photo-name")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--photo-count", type=int, default=0)
    arguments = parser.parse_args()
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, sync_playwright() as driver:
        workspace = Workspace(shutil.copytree(arguments.workspace, Path(directory, "workspace"), symlinks=True))
        pad_manifest(workspace, arguments.photo_count)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        command = [UNSAL, "review", "-w", workspace.root, "--port", "0"]
        # The lock keeps the server from predicting masks for the padding.
        with workspace.lock(), psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                results = measure_page(page, server, re.search(r"http://\S+", server.stdout.readline())[0])
            finally:
                for process in (*server.children(), server):
                    process.kill()
    for title, rows in results.items():
        print("{}: median {:.2f} s; CPU: server {:.2f} s, browser {:.2f} s".format(title, *np.median(rows, axis=0)))


if __name__ == "__main__":
    main()
