"""Time and peak memory of every feature through each interface, and the speed targets, as Markdown.

    python benchmarks/speed.py PHOTOS WORKSPACE [--small 1 100 3000] [--large 1 100 3000] [--only targets interfaces]

Crops of PHOTOS are timed. WORKSPACE holds a finished `unsal run DIR` without options, and DIR still exists.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from crops import LARGE_SIZE, SMALL_SIZE, write_crops
from measure import UNSAL, ResourceUsage, measure_command
from PIL import Image

from unsal.flows.runtime.environment import DEFAULT_VARIABLES
from unsal.learner.devices import select_device, supports_bf16
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

UsageTable = dict[tuple[str, str], ResourceUsage]  # by feature and interface
PREFECT = UNSAL.with_name("prefect")
measure_unsal = partial(measure_command, UNSAL)
# A plain loop would not have the variables that the command sets.
measure_baseline = partial(
    measure_command,
    "env",
    "-uOMP_WAIT_POLICY",
    "-uGOMP_SPINCOUNT",
    "-uTHP_MEM_ALLOC_ENABLE",
    sys.executable,
    Path(__file__).with_name("baselines.py"),
)


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_target(description: str, seconds: float, formula: str, limit: float) -> None:
    print_row(description, f"{seconds:.3g}", formula, f"{limit:.3g}", "yes" if seconds <= limit else "no")


def read_baseline(*arguments: Any) -> Any:
    return json.loads(measure_baseline(*arguments).stdout)


def measure_median_seconds(measure_attempt: Callable[[int], ResourceUsage]) -> float:
    return median(measure_attempt(attempt).wall_seconds for attempt in range(3))


def check_labelling_targets(source: Path, scratch: Path) -> None:
    photo_directory = write_crops(source, scratch / "3000", 3000)
    large_directory = write_crops(source, scratch / "large", 32, LARGE_SIZE)
    labeller_seconds = 3000 * read_baseline("time_labellers_in_memory", photo_directory)
    usage = measure_unsal("label", photo_directory, "-w", scratch / "labelled", "--set", "workers=2")
    description = f"`unsal label`, 3,000 photos, two workers ({usage.peak_gigabytes:.1f} GB)"
    formula = f"1.25 x half the bare labellers' {labeller_seconds:.0f} s, + 15 s"
    print_target(description, usage.wall_seconds, formula, 1.25 * labeller_seconds / 2 + 15)

    small_seconds = read_baseline("time_labelling", photo_directory, scratch / "small.zarr")
    decoding_seconds = read_baseline("time_fastest_decoding", large_directory)
    formula = f"2 x a 400-pixel photo's {small_seconds:.3f} s, + decoding's {decoding_seconds:.3f} s"
    seconds = read_baseline("time_labelling", large_directory, scratch / "large.zarr")
    print_target("Labelling a 12-megapixel JPEG", seconds, formula, 2 * small_seconds + decoding_seconds)


def check_training_targets(scratch: Path) -> None:
    for name, (seconds, in_memory, *fp32) in read_baseline("time_epochs", scratch / "labelled").items():
        formula = f"1.3 x {in_memory:.3g} s in memory"
        print_target(f"An epoch of the {name} network", seconds, formula, 1.3 * in_memory)
        for baseline_seconds in fp32:
            print_target("The same", seconds, f"half of {baseline_seconds:.3g} s in fp32", baseline_seconds / 2)


def check_prediction_targets(source: Path, weights: Path, scratch: Path) -> None:
    photo_directory = write_crops(source, scratch / "1000", 1000)
    speedup = 2.5 if supports_bf16(select_device().type) else 1.8
    baseline_seconds = 1000 * read_baseline("time_sequential_prediction", photo_directory, weights, scratch / "plain")
    usage = measure_unsal("predict", photo_directory, "--model", weights, "--out", scratch / "masks")
    description = f"`unsal predict`, 1,000 photos ({usage.peak_gigabytes:.1f} GB)"
    formula = f"a plain fp32 loop's {baseline_seconds:.0f} s / {speedup}"
    print_target(description, usage.wall_seconds, formula, baseline_seconds / speedup)

    backbone_seconds = measure_median_seconds(lambda _: measure_baseline("load_timm_backbone", weights))
    arguments = "predict", photo_directory / "00000.jpg", "--model", weights, "--out"
    cold_seconds = measure_median_seconds(lambda attempt: measure_unsal(*arguments, scratch / f"cold{attempt}"))
    formula = f"1.3 x {backbone_seconds:.1f} s for torch, timm and the weights"
    print_target("`unsal predict`, one photo, cold", cold_seconds, formula, 1.3 * backbone_seconds)


def check_command_targets(workspace: Workspace) -> None:
    print_target("`unsal --help`", measure_median_seconds(lambda _: measure_unsal("--help")), "", 0.5)
    seconds = measure_median_seconds(lambda _: measure_unsal("run", "--set", "sead=1", expected_status=1))
    print_target("A mistyped setting", seconds, "", 1.5)
    record = find_finished_run(workspace)
    measure_rerun = partial(measure_unsal, "run", record.photo_directory, "-w", workspace.root)
    measure_rerun()  # in case unsal's source has changed since the run
    measure_unsal("report", "-w", workspace.root)
    print_target("A finished `unsal run`, after another command", measure_rerun().wall_seconds, "", 3)


def kill_process_tree(root: psutil.Process) -> None:
    for process in (*root.children(recursive=True), root):
        process.kill()


def wait_for_port(pid: int) -> int:
    """Return the port that the kernel has assigned to a server started with port 0."""
    for _ in range(600):
        for connection in psutil.Process(pid).net_connections():
            if connection.status == psutil.CONN_LISTEN:
                return connection.laddr.port
        time.sleep(0.5)
    raise TimeoutError(f"Process {pid} listens on no port")


@contextmanager
def serve_deployments(scratch: Path) -> Iterator[Callable[..., ResourceUsage]]:
    """Start a server and a worker that polls each second, and yield a function that measures a deployment's run."""
    client_variables = DEFAULT_VARIABLES | {"PREFECT_HOME": str(scratch / "prefect")}
    environment = os.environ | client_variables | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    options = {"env": environment, "cwd": scratch, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    shutil.copy(Path(__file__).parents[1] / "prefect.yaml", scratch)
    with ExitStack() as stack:

        def start_prefect(*arguments: str) -> int:
            process = stack.enter_context(subprocess.Popen([PREFECT, *arguments], start_new_session=True, **options))
            stack.callback(kill_process_tree, psutil.Process(process.pid))
            return process.pid

        def measure_deployment(name: str, **parameters: Any) -> ResourceUsage:
            command = PREFECT, "deployment", "run", f"{name}/{name}", "--watch", "--watch-timeout=86400", "--params"
            variables = (f"{key}={value}" for key, value in client_variables.items())
            parameters_json = json.dumps(parameters, default=str)
            return measure_command("env", *variables, *command, parameters_json, extra_pids=[server, worker])

        server = start_prefect("server", "start", "--host", "127.0.0.1", "--port", "0", "--no-ui")
        environment["PREFECT_API_URL"] = client_variables["PREFECT_API_URL"] = (
            f"http://127.0.0.1:{wait_for_port(server)}/api"
        )
        for _ in range(30):
            time.sleep(5)
            if not subprocess.run([PREFECT, "work-pool", "create", "unsal", "--type", "process"], **options).returncode:
                break
        subprocess.run([PREFECT, "--no-prompt", "deploy", "--all"], check=True, **options)
        worker = start_prefect("worker", "start", "--pool", "unsal")
        time.sleep(8)
        yield measure_deployment


def measure_direct_calls(photo_directory: Path, weights: Path) -> UsageTable:
    maps, truth, workspace = (photo_directory.with_name(name) for name in ("maps", "truth", "ran"))
    usages = {
        ("Label", "Python"): measure_baseline("label_in_python", photo_directory),
        ("Label", "Command"): measure_unsal("label", photo_directory, "-w", photo_directory.with_name("labelled")),
        ("Predict", "Python"): measure_baseline("predict_in_python", photo_directory, weights),
        ("Predict", "Command"): measure_unsal("predict", photo_directory, "--model", weights, "--out", maps),
    }
    truth.mkdir()
    for file in maps.glob("*.png"):
        Image.open(file).point(lambda level: 255 * (level > 127)).convert("1").save(truth / file.name)
    return usages | {
        ("Evaluate", "Python"): measure_baseline("evaluate_in_python", maps, truth),
        ("Evaluate", "Command"): measure_unsal("evaluate", maps, "--truth", truth),
        ("Run `quick`", "Command"): measure_unsal("run", photo_directory, "-w", workspace, "--preset", "quick"),
        ("Report", "Command"): (shutil.rmtree(workspace / "report"), measure_unsal("report", "-w", workspace))[1],
        ("Export COCO", "Command"): measure_unsal(
            "export", "coco", "-w", workspace, "--out", photo_directory.with_name("coco.json")
        ),
    }


def measure_deployments(
    measure_deployment: Callable[..., ResourceUsage], photo_directory: Path, weights: Path
) -> UsageTable:
    first, second, maps = (photo_directory.with_name(f"deployed {name}") for name in ("labels", "run", "maps"))
    measure_flow = partial(measure_deployment, photos=photo_directory)
    return {
        ("Label", "Deployment"): measure_flow("label", workspace=first),
        ("Predict", "Deployment"): measure_flow("predict", workspace=first, model=weights, out=maps),
        ("Run `quick`", "Deployment"): measure_flow("run", workspace=second, preset="quick"),
    }


def report_interfaces(
    source: Path, weights: Path, scratch: Path, small_counts: list[int], large_counts: list[int]
) -> None:
    cases = [(count, SMALL_SIZE, "400 px") for count in small_counts]
    cases += [(count, LARGE_SIZE, "12 MP") for count in large_counts]
    directories = {
        f"{count:,} at {name}": write_crops(source, scratch / f"{count} {name}" / "photos", count, size)
        for count, size, name in cases
    }
    usages = {}
    for title, photo_directory in directories.items():
        usages[title] = measure_direct_calls(photo_directory, weights)
        print(
            title,
            *(f"{key}: {usage.wall_seconds:.1f} s" for key, usage in usages[title].items()),
            sep="\n",
            file=sys.stderr,
        )
    with serve_deployments(scratch) as measure_deployment:
        for title, photo_directory in directories.items():
            usages[title] |= measure_deployments(measure_deployment, photo_directory, weights)
    print_row("Feature", "Interface", *usages)
    print_row(*["---"] * (2 + len(usages)))
    keys = list(next(iter(usages.values())))
    features = [feature for feature, _ in keys]
    for key in sorted(keys, key=lambda key: features.index(key[0])):
        print_row(
            *key, *(f"{case[key].wall_seconds:.1f} s, {case[key].peak_gigabytes:.1f} GB" for case in usages.values())
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("workspace", type=Workspace.from_path)
    for size in ("--small", "--large"):
        parser.add_argument(size, type=int, nargs="*", default=[1, 100, 3000])
    parser.add_argument("--only", nargs="+", choices=["targets", "interfaces"], default=["targets", "interfaces"])
    arguments = parser.parse_args()
    weights = arguments.workspace.get_model_path(find_finished_run(arguments.workspace).name)
    with TemporaryDirectory() as directory:
        scratch = Path(directory)
        if "targets" in arguments.only:
            print_row("What", "Seconds", "Target", "Limit", "Met")
            print_row(*["---"] * 5)
            check_labelling_targets(arguments.photos, scratch)
            check_training_targets(scratch)
            check_prediction_targets(arguments.photos, weights, scratch)
            check_command_targets(arguments.workspace)
            print()
        if "interfaces" in arguments.only:
            report_interfaces(arguments.photos, weights, scratch, arguments.small, arguments.large)


if __name__ == "__main__":
    main()
