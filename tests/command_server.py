"""Runs each command in a process forked from this one, which has spent the ten seconds that the imports take.

Standard input has one JSON request on each line, and standard output gets the exit status of each.
"""

import gc
import importlib
import json
import os
import signal
import sys

from unsal.cli.main import configure_process


def serve_requests():
    """Return a request in its forked process. The server itself exits at the end of standard input."""
    configure_process()
    gc.disable()
    for module in ("commands", "training"):
        importlib.import_module(f"unsal.flows.pipelines.{module}")
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


def run_request(script, argv, cwd, environment, stream_paths, timeout):
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    signal.alarm(timeout)
    sys.argv = argv
    exec(script, {})


if __name__ == "__main__":
    run_request(**serve_requests())
