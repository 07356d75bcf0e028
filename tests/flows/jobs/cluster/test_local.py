"""Dask's worker processes on this machine, and the sockets that a command opens."""

import os
import signal
import subprocess
import time

import pytest

from unsal.flows.jobs.cluster import local
from unsal.flows.jobs.cluster.batches import map_batches
from unsal.storage.errors import InputError

BLOCKING_LABELLER = """
import os, pathlib, time

def block(photo):
    pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
    time.sleep(600)
"""


def test_run_opens_no_listener_and_does_not_import_prefect(start_process, make_shapes, tiny_paper, tmp_path):
    photos = make_shapes(tmp_path / "shapes", 33) / "images"
    settings = tiny_paper["settings"] | {"rounds": 1, "epochs": 1, "max_photos": 4, "workers": 2}
    options = ["--preset=paper", *(f"--set={name}={value}" for name, value in settings.items())]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    listeners, worker_pids, log_file = set(), set(), tmp_path / "log"
    with (
        log_file.open("w") as log,
        start_process("unsal", "run", photos, *options, cwd=tmp_path, env=environment, stderr=log) as command,
    ):
        while command.poll() is None:
            listeners |= command.list_listeners()
            worker_pids |= {process.pid for process in command.list_processes()[1:]}
            time.sleep(0.1)
    output = log_file.read_text()
    assert command.returncode == 0, output[-3000:]
    assert listeners == set()
    assert len(worker_pids) >= 2 and "Noisy maps: 33 photos" in output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert imported & {"dask", "prefect"} == {"dask"}


def test_label_ignores_a_lower_case_proxy(unsal, make_shapes, closed_port, tmp_path):
    proxy = {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "example.invalid"}
    result = unsal("label", make_shapes(tmp_path / "shapes", 1), cwd=tmp_path, env=os.environ | proxy)
    assert result.returncode == 0 and "Noisy maps: 1 photos" in result.stderr, result.stderr


@pytest.mark.parametrize(("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_busy_workers_exit_with_the_command(start_process, make_shapes, tmp_path, signal_number, expected_status):
    (tmp_path / "custom.py").write_text(BLOCKING_LABELLER)
    arguments = "label", make_shapes(tmp_path / "shapes", 33), "--set=workers=2", "--set=own_labellers=custom.py:block"
    with start_process("unsal", *arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as command:
        command.wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(command.pid, signal_number)
        _, output = command.communicate(timeout=120)  # returns once every descendant has closed the pipe
    assert command.returncode == expected_status
    assert "Traceback" not in output


@pytest.mark.integration
def test_workers_ignore_sigint():
    def process_batch(batch):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)
        return batch

    assert sorted(map_batches(process_batch, [[1], [2]], worker_count=1)) == [[(1, 1)], [(2, 2)]]


@pytest.mark.integration
def test_a_worker_death_repeats_only_the_running_batch(tmp_path):
    def process_batch(batch):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{batch[0]} ")
        if len((tmp_path / "log").read_text().split()) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return [-item for item in batch]

    results = [pair for pairs in map_batches(process_batch, [[0, 1], [2, 3], [4, 5]], worker_count=1) for pair in pairs]
    assert sorted(results) == [(item, -item) for item in range(6)]
    started = (tmp_path / "log").read_text().split()
    assert sorted(started) == sorted(["0", "2", "4", started[1]])


@pytest.mark.integration
def test_only_the_items_that_kill_their_workers_fail():
    def process_batch(batch):
        if 3 in batch:
            os._exit(1)
        time.sleep(0.2)  # so that this batch is running when the other worker dies
        return [-item for item in batch]

    results = dict(
        pair for pairs in map_batches(process_batch, [[0, 1], [2, 3, 4], [5]], worker_count=2) for pair in pairs
    )
    assert str(results.pop(3)).startswith("3 kills every worker")
    assert results == {item: -item for item in (0, 1, 2, 4, 5)}


@pytest.mark.integration
def test_an_error_in_a_worker_keeps_its_type_and_message():
    def process_batch(batch):
        raise InputError("Batch is invalid")

    with pytest.raises(InputError) as error:
        list(map_batches(process_batch, [[1], [2]], worker_count=1))
    assert str(error.value) == "Batch is invalid"


@pytest.mark.integration
def test_the_default_worker_count_follows_the_cpu_quota(monkeypatch):
    monkeypatch.setattr("dask.system.LINUX", True)
    monkeypatch.setattr("dask.system._try_extract_cgroup_cpu_quota", lambda: (50_000, 100_000))

    def process_batch(batch):
        time.sleep(0.2)
        return [os.getpid()]

    assert len({pid for [(_, pid)] in map_batches(process_batch, [[1], [2], [3]])}) == 1


@pytest.mark.parametrize(("quota", "user_value", "expected"), [(2, None, "2"), (64, None, None), (2, "7", "7")])
def test_threads_stay_within_the_cpu_quota(monkeypatch, quota, user_value, expected):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": user_value} if user_value else {})
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(local, "cpu_count", lambda: quota)
    local.limit_threads_to_quota()
    assert os.environ.get("OMP_NUM_THREADS") == expected
