"""`unsal runs`, its subcommands and `masks/latest`, on runs that are written without training."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import unsal
from unsal.cli.runs import app
from unsal.flows.pipelines.run_removal import finish_removals, remove_runs
from unsal.flows.report.pages import GENERATOR_TAG
from unsal.storage.default_run import mark_requested, reject_latest_link
from unsal.storage.errors import InputError, WorkspaceBusyError
from unsal.storage.images.png import encode_png
from unsal.storage.outputs.corrections import Correction, CorrectionStore
from unsal.storage.outputs.mask_directory import MaskDirectory
from unsal.storage.outputs.workspace_corrections import collect_corrections, load_corrections
from unsal.storage.run_records import RoundRecord, RunRecord, ScoredSet, SetScores, find_finished_run
from unsal.storage.store.rounds import RoundStore
from unsal.storage.store.run_files import check_group_is_replaceable
from unsal.storage.workspace import Workspace

PHOTO_NAMES = ("a", "b", "c", "d")  # also their digests


def create_run(workspace, name, method="rounds", **settings):
    rounds = RoundStore.create(workspace.store, name, {"image": PHOTO_NAMES})
    rounds.resize_rounds(1)
    rounds.write_shard(1, range(4), {"prediction": np.zeros((4, 2, 2))})
    fields = {"network": "", "statistics": {"confidence": 0.75}, "losses": [], "valid_losses": [], "seconds": 1}
    record = RunRecord(name=name, method=method, settings=settings, fingerprint="", photo_directory=None)
    record.rounds, record.finished = [RoundRecord(number=1, stage=0, verdict="settled", **fields)], datetime.now(UTC)
    record.save(workspace)
    workspace.get_model_path(name).write_bytes(bytes(2_000_000))
    if method == "rounds":
        write_masks(workspace, name)
        workspace.report.mkdir(exist_ok=True)
        workspace.get_page_path(name).write_bytes(GENERATOR_TAG)
    mark_requested(workspace, record)
    return record


def write_masks(workspace, run_name):
    masks = MaskDirectory(workspace.masks / run_name, CorrectionStore(workspace.corrections))
    for name in masks.start_update({f"{photo}.png": (photo, photo) for photo in PHOTO_NAMES}, "model"):
        text = {"Source": name[0], "Maker": "model", "Confidence": "0.5", "Area": "0.0"}
        masks.add_mask(name, encode_png(np.zeros((4, 4), np.uint8), text), text)
    masks.finish_update()


def edit_masks(directory):
    """Correct mask a, delete mask b, and edit the confidence of c."""
    Image.new("L", (4, 4), 255).save(directory / "a.png")
    (directory / "b.png").unlink()
    table_path = directory / "confidence.csv"
    table_path.write_text(table_path.read_text().replace("c.png,0.5", "c.png,0.25"))


def assert_edits_are_corrections(workspace):
    corrections = load_corrections(workspace)[0]
    assert np.asarray(Image.open(corrections.get_mask_path("a"))).all()
    assert list(map(corrections.get_correction, "bcd")) == [
        Correction(mask_deleted=True),
        Correction(confidence=0.25),
        Correction(),
    ]


def list_run_files(workspace, run_name):
    return {path for path in workspace.root.rglob("*") if run_name in str(path.relative_to(workspace.root))}


def link_to_sibling(path):
    path.with_name("reviewed").mkdir()
    path.symlink_to("reviewed")


def run_command(workspace, *arguments):
    return CliRunner().invoke(app, ["-w", str(workspace.root), *arguments], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("runs"))
    create_run(workspace, "first", seed=0, size=56)
    create_run(workspace, "second", seed=1, size=56, split_seed=None)
    record = create_run(workspace, "baseline", "bl2", seed=0)
    scores = SetScores(metrics={"images": 2, "adaptive_f": 0.875, "mae": 0.125})
    record.sets["ECSSD"] = ScoredSet(fingerprint="", trained_on=0, rounds={1: scores})
    record.save(workspace)
    return workspace.root


@pytest.fixture
def workspace(template_directory, tmp_path):
    return Workspace(shutil.copytree(template_directory, tmp_path / "workspace", symlinks=True))


def test_table_has_differing_settings_scores_size_and_default(workspace):
    lines = [" ".join(line.split()) for line in run_command(workspace).splitlines()]
    assert lines[0] == "Run Date Photos Size Scores Settings"
    assert lines[1].startswith("first 20") and lines[1].endswith("4 2 MB confidence 0.750 seed=0")
    assert lines[2].startswith("* second 20") and lines[2].endswith("seed=1")
    assert lines[3].endswith("ECSSD: F 0.875, MAE 0.125 seed=0") and lines[4] == ""
    assert [row["run"] for row in json.loads(run_command(workspace, "--json")) if row["default"]] == ["second"]


def test_default_run_and_link_follow_the_last_selection_or_request(workspace):
    assert workspace.latest_masks.readlink() == Path("second")
    run_command(workspace, "use", "first")
    assert find_finished_run(workspace).name == str(workspace.latest_masks.readlink()) == "first"
    assert "no masks" in run_command(workspace, "use", "baseline")
    assert find_finished_run(workspace).name == "baseline" and not workspace.latest_masks.is_symlink()
    mark_requested(workspace, find_finished_run(workspace, "second"))
    assert find_finished_run(workspace).name == str(workspace.latest_masks.readlink()) == "second"


@pytest.mark.parametrize(
    "create_path", [Path.mkdir, Path.touch, lambda path: path.symlink_to("../report"), link_to_sibling]
)
def test_user_path_called_latest_is_kept(workspace, create_path):
    workspace.latest_masks.unlink()
    create_path(workspace.latest_masks)
    inode = workspace.latest_masks.lstat().st_ino
    assert "is not unsal's link" in run_command(workspace, "use", "first")
    assert workspace.latest_masks.lstat().st_ino == inode


def test_edits_through_the_link_count_once(workspace):
    edit_masks(workspace.latest_masks)
    assert set(collect_corrections(workspace)[1]) == {"first", "second"}
    assert_edits_are_corrections(workspace)
    assert len(list(workspace.corrections.glob("*/*.json"))) == 3


@pytest.mark.integration
def test_removal_keeps_corrections_user_files_and_other_runs(workspace):
    edit_masks(workspace.masks / "second")
    directories = ("masks/second", "runs/second", "report/second", "store.zarr/runs/second")
    user_paths = {workspace.root / directory / "notes.txt" for directory in directories}
    for path in user_paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("notes")
    user_paths.add(shutil.copy(workspace.masks / "second/d.png", workspace.masks / "second/copy.png"))
    other_files = list_run_files(workspace, "first")

    assert "Kept, since unsal did not write them" in run_command(workspace, "remove", "second")
    assert set(filter(Path.is_file, list_run_files(workspace, "second"))) == user_paths
    assert list_run_files(workspace, "first") == other_files and workspace.latest_masks.readlink() == Path("first")
    remove_runs(workspace, ["first", "baseline"])
    assert not workspace.latest_masks.is_symlink() and "has no runs" in run_command(workspace)
    create_run(workspace, "second")
    assert_edits_are_corrections(workspace)
    assert np.asarray(Image.open(workspace.latest_masks / "a.png")).all()


def test_invalid_removal_changes_nothing(workspace):
    expected = list_run_files(workspace, "first")
    with pytest.raises(InputError, match=r"no run called '\.\.'"):
        remove_runs(workspace, ["first", ".."])
    with workspace.lock(), pytest.raises(WorkspaceBusyError):
        remove_runs(workspace, ["first"])
    (workspace.masks / "first/confidence.csv").write_text("image,mask,confidence\na,a.png,high\n")
    with pytest.raises(InputError, match="needs a number"):
        remove_runs(workspace, ["first"])
    assert list_run_files(workspace, "first") == expected


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:Object at")  # zarr's, for a directory whose metadata is deleted
def test_removal_survives_an_interruption_after_each_step(workspace, monkeypatch):
    edit_masks(workspace.masks / "second")
    unlink, replace, completed_steps = Path.unlink, Path.replace, set()

    def interrupt_once(*step):
        if step not in completed_steps:
            completed_steps.add(step)
            raise KeyboardInterrupt

    def unlink_and_interrupt(path, missing_ok=False):
        existed = path.exists()
        unlink(path, missing_ok)
        if existed and "second" in str(path.relative_to(workspace.root)):
            interrupt_once(path)

    def replace_and_interrupt(path, target):
        replace(path, target)
        interrupt_once(target, target.read_bytes() if target.is_file() else None)

    monkeypatch.setattr(Path, "unlink", unlink_and_interrupt)
    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    for step_count in range(100):
        if not list(workspace.runs.glob("second/*.json")):
            break
        with pytest.raises(KeyboardInterrupt):
            remove_runs(workspace, ["second"])
        assert_edits_are_corrections(workspace)
        if step_count % 6 == 0:
            assert "first" in unsal.open_store(workspace.root)["runs"] and "first" in run_command(workspace)
    assert step_count > 20 and not any(map(Path.is_file, list_run_files(workspace, "second")))


@pytest.mark.integration
def test_committed_removal_is_listed_and_finished_by_the_next_job(workspace):
    (workspace.runs / "second/run.json").rename(workspace.runs / "second/removed.json")
    assert "partly removed" in run_command(workspace)
    finish_removals(workspace)
    assert not list_run_files(workspace, "second") and workspace.latest_masks.readlink() == Path("first")


def test_paths_in_the_link_are_rejected_whether_it_exists_or_not(workspace):
    reject_latest_link(workspace, workspace.masks / "second/latest", "--out")
    for _ in range(2):
        with pytest.raises(InputError, match="--out cannot be in"):
            reject_latest_link(workspace, workspace.runs / "../masks/latest/maps", "--out")
        workspace.latest_masks.unlink(missing_ok=True)


@pytest.mark.integration
def test_a_users_array_and_backup_survive_removal_and_retraining(workspace):
    check_group_is_replaceable(workspace.store, "second")
    RoundStore(workspace.store, "second", writable=True).group.create_array("truth", data=np.ones(4))
    backup = shutil.copytree(workspace.runs / "second", workspace.runs / "second-backup")
    remove_runs(workspace, ["second"])
    assert (backup / "model.safetensors").exists() and not (workspace.runs / "second").exists()
    assert list(RoundStore(workspace.store, "second").group.array_keys()) == ["truth"]
    with pytest.raises(InputError, match="holds truth"):
        check_group_is_replaceable(workspace.store, "second")
