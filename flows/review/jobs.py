"""The page's child processes. Each takes the workspace lock, so one thread runs them in turn."""

import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self

from unsal.flows.review import delivery
from unsal.storage.workspace import Workspace

PYTHON_COMMAND = (sys.executable, "-P")
UNSAL_COMMAND = (*PYTHON_COMMAND, "-c", "from unsal.cli.main import main; main()")
DELIVERY_DELAY_SECONDS = 3  # so that one delivery covers several decisions
LIVE_PROGRESS_VARIABLES = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "PYTHONUTF8": "1"}  # of rich
_ESCAPE_SEQUENCE_OR_BAR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[━╸╺]")

type UpdateState = Literal["idle", "running", "finished", "failed"]


@dataclass(frozen=True)
class UpdateStatus:
    state: UpdateState
    progress: list[str]  # the lines of standard error
    outcome: list[str]  # the lines of standard output


class BackgroundJobs:
    """Runs deliveries and updates during a `with` block. On exit it stops an update, and delivers the rest."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._update_state: UpdateState = "idle"
        self._needs_delivery = True  # for edits and decisions that predate this process
        self._is_closing = threading.Event()
        self._is_woken = threading.Event()
        self._thread = threading.Thread(target=self._run_jobs, daemon=True)
        self._log_directory = TemporaryDirectory()
        # Files and not pipes, so that an update outlives a killed server.
        self._log_paths = [Path(self._log_directory.name, name) for name in ("stderr", "stdout")]

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._is_closing.set()
        self._is_woken.set()
        self._thread.join()
        self._log_directory.cleanup()

    def request_delivery(self) -> None:
        self._needs_delivery = True

    def request_update(self) -> None:
        """Start `unsal update`, unless it is running."""
        if self._update_state != "running":
            for path in self._log_paths:
                path.write_bytes(b"")
            self._update_state = "running"
            self._is_woken.set()

    def read_update_status(self) -> UpdateStatus:
        state = self._update_state  # first, so that a finished update has its whole output
        return UpdateStatus(state, *(_read_terminal_lines(path) if state != "idle" else [] for path in self._log_paths))

    def _run_jobs(self) -> None:
        while not self._is_closing.is_set():
            self._is_woken.wait(DELIVERY_DELAY_SECONDS)
            self._is_woken.clear()
            if self._update_state == "running":
                self._update_state = "failed" if self._run_update() else "finished"
            self._deliver_if_needed()
        self._deliver_if_needed()

    def _deliver_if_needed(self) -> None:
        if self._needs_delivery:
            self._needs_delivery = False
            command = [*PYTHON_COMMAND, "-m", delivery.__name__, str(self.workspace.root)]
            # In its own session, Ctrl-C does not interrupt it.
            if subprocess.call(command, start_new_session=True) == delivery.BUSY_STATUS:
                self._needs_delivery = True

    def _run_update(self) -> int:
        """Return the exit status of `unsal update`."""
        command = [*UNSAL_COMMAND, "update", "-w", str(self.workspace.root)]
        with (
            self._log_paths[0].open("ab") as stderr,
            self._log_paths[1].open("ab") as stdout,
            subprocess.Popen(
                command, stdout=stdout, stderr=stderr, env=os.environ | LIVE_PROGRESS_VARIABLES
            ) as process,
        ):
            while process.poll() is None:
                if self._is_closing.wait(0.2):
                    process.terminate()
                    break
        return process.returncode


def _read_terminal_lines(path: Path) -> list[str]:
    """Return the non-empty lines that a terminal would show for the file, without the graphics of progress bars."""
    text = _ESCAPE_SEQUENCE_OR_BAR.sub("", path.read_bytes().decode(errors="replace"))
    lines = (" ".join(line.rstrip("\r").rpartition("\r")[2].split()) for line in text.split("\n"))
    return list(filter(None, lines))
