import errno
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from PIL import Image

from unsal.cli import launch
from unsal.flows.pipelines import result_cache
from unsal.flows.pipelines.output_state import read_splits, write_splits
from unsal.flows.pipelines.result_cache import ResultCache
from unsal.flows.runtime import console
from unsal.storage.errors import InputError
from unsal.storage.images.files import UnreadableImage, translate_errors
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration

SETTINGS = {"backbone": "resnet18.a1_in1k", "size": 48, "output_stride": 16, "rounds": 1, "epochs": 1, "workers": 1}
INPUTS = ("photos/images/000.jpg", "photos/masks/000.png", "photos/train.txt", "test/images/001.jpg")
INPUTS += ("test/masks/001.png", "weights", "my.py", "maps/000.png", "code/report.html", "code/main.py")
OUTPUTS = ("masks/{run}/**/000.png", "masks/{run}/confidence.csv", "masks/{run}/.manifest.json", "report/{run}.html")
OUTPUTS += ("report/{run}/*.jpg", "runs/{run}/run.json", "runs/{run}/model.safetensors", "mlflow.db")
OUTPUTS += ("store.zarr/runs/{run}/prediction/zarr.json", "store.zarr/runs/{run}/digest/c/0")
OUTPUTS += ("store.zarr/evaluation/{run}/zarr.json",)


def rewrite_with_same_metadata(file):
    """Change the content of `file`, but keep its size and modification time."""
    before = file.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def restore_afterwards(file):
    """Restore the inode too, since MLflow keeps its database open."""
    content, link = file.read_bytes(), file.with_name(".backup")
    link.hardlink_to(file)
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)
        link.rename(file)
        file.write_bytes(content)


def list_flows_of_repeat(command, monkeypatch):
    """Repeat the command, and return the names of the flows that it starts."""
    flow_names, run_flow = [], launch.run_flow
    with monkeypatch.context() as patch:
        patch.setattr(launch, "run_flow", lambda name, *rest: flow_names.append(name) or run_flow(name, *rest))
        patch.setattr(console, "skip_reasons", [])
        assert launch.run_cached("run", command.parameters) == command.run_name
        assert sorted(console.skip_reasons) == sorted(set(command.skip_reasons))
    return flow_names


@pytest.fixture(scope="module")
def first_run(make_shapes, tmp_path_factory):
    """A finished `run` with a truncated photo, a broken test photo, and its workspace among its photos."""
    root = tmp_path_factory.mktemp("result-cache")
    photos, test = make_shapes(root / "photos", 3), make_shapes(root / "test", 2, seed=1)
    (photos / "images/002.jpg").write_bytes((photos / "images/002.jpg").read_bytes()[:2000])
    (test / "images/000.jpg").write_text("no photo")
    workspace = Workspace.from_path(photos / "workspace")
    parameters = {"photos": str(photos), "workspace": str(workspace.root), "test": [str(test)], "preset": "paper"}
    command = SimpleNamespace(root=root, workspace=workspace, parameters=parameters | {"settings": SETTINGS})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(console, "skip_reasons", skip_reasons := [])
        command.run_name, command.skip_reasons = launch.run_cached("run", command.parameters), skip_reasons
    command.was_cached = bool(ResultCache("run", command.parameters).load_entry())
    return command


@pytest.fixture
def command(first_run):
    """`first_run` with a valid entry, which the files that another test has restored would otherwise invalidate."""
    ResultCache("run", first_run.parameters).save_result(first_run.run_name, first_run.skip_reasons)
    assert ResultCache("run", first_run.parameters).load_entry()
    return first_run


@pytest.fixture
def label_parameters(make_shapes, tmp_path, monkeypatch):
    """The parameters of a cached command that has every kind of input."""
    monkeypatch.setattr(result_cache, "PACKAGE_DIRECTORY", tmp_path / "code")
    photos, test = make_shapes(tmp_path / "photos", 2), make_shapes(tmp_path / "test", 2)
    for file in (tmp_path / name for name in (*INPUTS, "workspace/store.zarr/zarr.json")):
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_text('{"attributes": {"unsal_format": 1}}')
    settings = {"weights": str(tmp_path / "weights"), "own_labellers": [f"{tmp_path}/my.py:f", f"{tmp_path}/maps"]}
    parameters = {"photos": str(photos), "workspace": str(tmp_path / "workspace"), "test": [str(test)]}
    ResultCache("label", parameters := parameters | {"settings": settings}).save_result(2)
    assert ResultCache("label", parameters).load_entry().result == 2
    return parameters


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("change", [rewrite_with_same_metadata, os.remove, lambda file: file.rename(f"{file}.old")])
def test_changed_input_invalidates_entry(label_parameters, tmp_path, name, change):
    change(tmp_path / name)
    assert not ResultCache("label", label_parameters).load_entry()


@pytest.mark.parametrize("name", ["photos/images/new.jpg", "photos/test.txt", "test/masks/new.png", "maps/new.png"])
def test_new_input_invalidates_entry(label_parameters, tmp_path, name):
    (tmp_path / "photos/.DS_Store").touch()
    assert ResultCache("label", label_parameters).load_entry()
    (tmp_path / name).touch()
    assert not ResultCache("label", label_parameters).load_entry()


def test_different_command_has_no_entry(label_parameters, monkeypatch):
    for change in ({"preset": "quick"}, {"test": []}, {"settings": label_parameters["settings"] | {"seed": 1}}):
        assert not ResultCache("label", label_parameters | change).load_entry()
    assert not ResultCache("run", label_parameters).load_entry()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    assert not ResultCache("label", label_parameters).load_entry()


def test_photo_changed_during_command_invalidates_entry(label_parameters, tmp_path):
    cache = ResultCache("label", label_parameters)
    rewrite_with_same_metadata(tmp_path / INPUTS[0])
    cache.save_result(2)
    assert not ResultCache("label", label_parameters).load_entry()


@pytest.mark.parametrize(
    ("error", "is_permanent"),
    [
        (OSError("image file is truncated"), True),
        (PermissionError(errno.EACCES, "Permission denied"), True),
        (OSError(errno.EIO, "Input/output error"), False),
        (MemoryError(), False),
    ],
)
def test_only_a_permanent_skip_is_cached(label_parameters, tmp_path, error, is_permanent):
    with pytest.raises(UnreadableImage) as raised, translate_errors(tmp_path / "a.jpg"):
        raise error
    ResultCache("label", parameters := label_parameters | {"test": []}).save_result(1, [str(raised.value)])
    assert bool(ResultCache("label", parameters).load_entry()) == is_permanent


def test_source_files_include_linked_packages():
    names = {path.relative_to(result_cache.PACKAGE_DIRECTORY).as_posix() for path in result_cache.list_source_files()}
    assert {"__init__.py", "cli/main.py", "flows/jobs/job.py", "handcrafted/rbd.py", "learner/model.py"} <= names
    assert "storage/workspace.py" in names and any(name.endswith("/report.html") for name in names)


def test_repeat_reports_unreadable_photos_and_starts_no_flow(command, monkeypatch):
    assert command.was_cached and all(name in str(command.skip_reasons) for name in ("000.jpg", "002.jpg"))
    assert list_flows_of_repeat(command, monkeypatch) == []


def test_repeat_imports_no_slow_library(command, unsal):
    options = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    options += ["--preset=paper", "-w", command.workspace.root, "--test", *command.parameters["test"]]
    result = unsal("run", command.parameters["photos"], *options, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Nothing has changed" in result.stderr and "Skipped: " in result.stderr and command.run_name in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "mlflow", "prefect", "dask", "zarr", "numba", "scipy"}


@pytest.mark.parametrize("pattern", OUTPUTS)
@pytest.mark.parametrize("change", [rewrite_with_same_metadata, os.remove])
def test_changed_output_invalidates_entry(command, pattern, change):
    with restore_afterwards(next(command.workspace.root.glob(pattern.format(run=command.run_name)))) as file:
        change(file)
        assert not ResultCache("run", command.parameters).load_entry()


def test_deleted_mlflow_artifact_invalidates_entry(command):
    with restore_afterwards(next(command.workspace.mlflow_artifacts.glob("*/artifacts/*.png"))) as file:
        file.unlink()
        assert not ResultCache("run", command.parameters).load_entry()


@pytest.mark.parametrize("table", ["runs", "experiments", "logged_models"])
def test_deletion_in_mlflow_invalidates_entry(command, table):
    with restore_afterwards(command.workspace.mlflow_database) as path:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"UPDATE {table} SET lifecycle_stage = 'deleted'")
        assert not ResultCache("run", command.parameters).load_entry()


def test_training_without_photo_directory_is_never_cached(command):
    ResultCache("rounds", parameters := command.parameters | {"photos": None}).save_result(command.run_name)
    assert not ResultCache("rounds", parameters).load_entry()


def test_repeat_is_refused_while_another_job_writes(command):
    with command.workspace.lock(), pytest.raises(InputError, match="Another unsal job"):
        launch.run_cached("run", command.parameters)


def test_repeat_after_labelling_other_photos_only_restores_the_labels(command, make_shapes, tmp_path, monkeypatch):
    label_parameters = {name: command.parameters[name] for name in ("workspace", "preset", "settings")}
    launch.run_flow("label", label_parameters | {"photos": command.parameters["photos"]})
    assert list_flows_of_repeat(command, monkeypatch) == []
    launch.run_cached("label", label_parameters | {"photos": str(make_shapes(tmp_path, 1, seed=2))})
    assert list_flows_of_repeat(command, monkeypatch) == ["label"]
    assert len(LabelStore(command.workspace.store).read_finished_entries()) == 2
    assert list_flows_of_repeat(command, monkeypatch) == []


def test_repeat_restores_the_splits_that_another_seed_has_replaced(command, monkeypatch):
    expected = read_splits(command.workspace)
    write_splits(command.workspace, ["valid"] * len(expected))
    assert list_flows_of_repeat(command, monkeypatch) == []
    assert read_splits(command.workspace) == expected == ["train"] * 3


def test_entry_outlives_other_commands_until_a_mask_of_another_run_is_edited(command, unsal, monkeypatch):
    workspace, parameters = command.workspace, command.parameters
    launch.run_cached("run", parameters | {"test": []})  # adds the scores of a split to the record and the report
    launch.run_flow("rounds", parameters | {"photos": None})
    assert unsal("report", "-w", workspace.root).returncode == 0
    other_name = launch.run_cached("run", parameters | {"test": [], "settings": SETTINGS | {"learning_rate": 0.002}})
    assert find_finished_run(workspace).name == other_name
    assert list_flows_of_repeat(command, monkeypatch) == []
    assert find_finished_run(workspace).name == workspace.latest_masks.resolve().name == command.run_name
    assert unsal("runs", "use", command.run_name, "-w", workspace.root).returncode == 0
    assert list_flows_of_repeat(command, monkeypatch) == []

    edited_path = next((workspace.masks / other_name).rglob("000.png"))
    Image.new("L", (120, 90), 255).save(edited_path)
    assert launch.run_cached("run", parameters) == command.run_name
    assert next((workspace.masks / command.run_name).rglob("000.png")).read_bytes() == edited_path.read_bytes()
    assert list_flows_of_repeat(command, monkeypatch) == []
