import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image, ImageDraw

from unsal.flows.runtime.console import configure_logging
from unsal.flows.runtime.environment import configure_environment
from unsal.storage.datasets.sample import write_sample

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any import of onnxruntime

COMMAND_TIMEOUT = 900
INITIAL_ENVIRONMENT = pytest.StashKey[dict[str, str]]()
INJECTION_NAMES = ("<img src=x onerror=alert(1)>.jpg", "=1+1.jpg")
INTEGRATION_FIXTURES = {
    "data",
    "release_directory",
    "finished",
    "prefect_api",
    "prefect_server",
    "start_process",
    "unsal",
}


def pytest_configure(config):
    """Set up the process as the command does, and isolate the tests from the developer's servers."""
    configure_environment()
    configure_logging()
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    os.environ["PREFECT_HOME"] = home.name
    os.environ["PREFECT_LOGGING_TO_API_ENABLED"] = "false"
    for name in (
        "PREFECT_API_URL",
        "PREFECT_PROFILE",
        "MLFLOW_TRACKING_URI",
        "MLFLOW_EXPERIMENT_NAME",
        "MLFLOW_EXPERIMENT_ID",
    ):
        os.environ.pop(name, None)
    config.stash[INITIAL_ENVIRONMENT] = dict(os.environ)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark integration tests, and send the tests that share an expensive fixture to one process."""
    for item in items:
        if INTEGRATION_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.integration)
        group = "finished" if "finished" in item.fixturenames else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.get_closest_marker("integration") is None)  # short tests last balance the workers


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    if not os.environ.get("UNSAL_TEST_DATA"):
        pytest.skip("needs real data: set UNSAL_TEST_DATA to the directory that holds ECSSD, DUTS-TE and the others")
    return Path(os.environ["UNSAL_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def unsal(pytestconfig, tmp_path_factory):
    """A function that runs the command in a new process, and returns its CompletedProcess.

    The process is forked from `command_server.py`, and runs the Python source `script` with the arguments in sys.argv.
    With `env` or another option of `subprocess.run`, the installed command runs instead and imports its own libraries.
    """
    directory, stack = tmp_path_factory.mktemp("streams"), ExitStack()
    output_paths = [directory / "stdout", directory / "stderr"]

    @cache
    def start_server():
        command = [sys.executable, "-P", Path(__file__).with_name("command_server.py")]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": pytestconfig.stash[INITIAL_ENVIRONMENT]}
        return stack.enter_context(subprocess.Popen(command, text=True, **options))

    def run_command(*arguments, cwd=".", script="from unsal.cli.main import main; main()", **options):
        argv = [str(Path(sys.executable).with_name("unsal")), *map(str, arguments)]
        if options:
            return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=COMMAND_TIMEOUT, **options)
        for path in output_paths:
            path.unlink(missing_ok=True)  # a killed command's child process may still have it open
            path.touch()
        request = {"script": script, "argv": argv, "cwd": Path(cwd).absolute(), "environment": dict(os.environ)}
        request |= {"stream_paths": [os.devnull, *output_paths], "timeout": COMMAND_TIMEOUT}
        print(json.dumps(request, default=str), file=start_server().stdin, flush=True)
        status = int(start_server().stdout.readline())
        return subprocess.CompletedProcess(argv, status, *(path.read_text() for path in output_paths))

    with stack:
        yield run_command


@pytest.fixture(scope="session", autouse=True)
def _reuse_empty_mlflow_database():
    """Run MLflow's migrations, which take two seconds, for the first new database only, and copy it for the others."""
    gc.freeze()  # the modules that collection has imported, which each full garbage collection would traverse
    if not (module := sys.modules.get("mlflow.db")):
        yield
        return
    upgrade_database, contents = module.upgrade, []

    def copy_or_upgrade(arguments, **options):
        is_new = not (path := Path(unquote(arguments[0].removeprefix("sqlite:///")))).exists()
        if is_new and contents:
            path.write_bytes(contents[0])
            return
        upgrade_database(arguments, **options)
        if is_new:
            contents.append(path.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "upgrade", copy_or_upgrade)
        yield


@pytest.fixture(scope="session")
def make_shapes():
    """A function that draws a data set of coloured discs on grey noise, as `images/` and `masks/`."""

    def draw_shapes(directory, photo_count, seed=0):
        rng = np.random.default_rng(seed)
        for name in ("images", "masks"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        for index in range(photo_count):
            photo = Image.fromarray(rng.integers(110, 140, (90, 120, 3), dtype=np.uint8))
            mask = Image.new("L", photo.size)
            ImageDraw.Draw(mask).circle(rng.integers((45, 38), (75, 52)).tolist(), int(rng.integers(16, 26)), 255)
            photo.paste(tuple(rng.permutation([230, 30, int(rng.integers(256))]).tolist()), mask=mask)
            photo.save(directory / "images" / f"{index:03}.jpg", quality=95)
            mask.save(directory / "masks" / f"{index:03}.png")
        return directory

    return draw_shapes


@pytest.fixture(scope="session")
def finished(tmp_path_factory, unsal, make_shapes):
    """A workspace after a tiny `unsal run`. Use `workspace_copy` to modify it.

    Its photos are in `../photos` and its test set in `../shapes`. UNSAL_TEST_WORKSPACE names a path to cache it at.
    """
    workspace = Path(os.environ.get("UNSAL_TEST_WORKSPACE") or tmp_path_factory.mktemp("finished") / "workspace")
    workspace = workspace.resolve()
    if not list(workspace.glob("report/*.html")):
        photos = write_sample(workspace.parent / "photos")
        for name, source in zip(INJECTION_NAMES, ("coffee.png", "astronaut.png"), strict=True):
            Image.open(photos / source).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photos / name)
        shapes = make_shapes(workspace.parent / "shapes", 3)
        tiny = ["--set", "size=140", "--set", "rounds=2", "--set", "tuned_views=16"]
        result = unsal("run", photos, "-w", workspace, "--test", shapes, *tiny)
        assert result.returncode == 0, result.stderr
    return workspace


@pytest.fixture
def workspace_copy(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "copy", symlinks=True))


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The file of a tiny untrained model."""
    from unsal.learner.model import Model  # lazily: torch must load after pytest_configure
    from unsal.learner.networks import NetworkConfig, build_network

    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    Model(build_network(NetworkConfig("deeplab", "test_resnet", 32)), 32).save(path)
    return path
