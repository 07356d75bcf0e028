"""Edits in `masks/<run>/` follow the photo's content into later runs and exports."""

import json
import os
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from pycocotools.coco import COCO

from unsal.cli import commands
from unsal.flows.export.coco import export_coco
from unsal.flows.export.labels import export_round
from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.run_masks import update_run_masks
from unsal.learner.model import Model
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.png import read_source_digest
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.run_records import RoundRecord, RunRecord
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")]

CORRECTED_PIXELS = np.pad(np.ones((10, 20), bool), ((5, 75), (30, 70)))


@pytest.fixture
def photo_directory(make_shapes, tmp_path):
    return make_shapes(tmp_path / "shapes", 5) / "images"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def update_masks(workspace, photo_directory, model_path):
    """Return a function that runs the mask stage for a finished run called `name`, and returns its mask directory."""

    def update_run(name="first"):
        scanned_photos = scan_collection(photo_directory, with_splits=False).photos
        with workspace.open_for_writing():
            if not workspace.get_model_path(name).exists():
                create_run(name, scanned_photos)
            update_run_masks(workspace, name, scanned_photos)
        return workspace.masks / name

    def create_run(name, scanned_photos):
        photo_count, digests = len(scanned_photos), [compute_file_digest(photo.path) for photo in scanned_photos]
        columns = {"image": [photo.name for photo in scanned_photos], "digest": digests}
        columns |= {"split": ["train"] * photo_count, "height": [90] * photo_count, "width": [120] * photo_count}
        rounds = RoundStore.create(workspace.store, name, columns)
        rounds.resize_rounds(1)
        rounds.write_shard(
            1,
            range(photo_count),
            {"prediction": np.zeros((photo_count, 8, 8)), "confidence": np.full(photo_count, 0.5)},
        )
        record = RunRecord(
            name=name, method="rounds", settings={}, fingerprint="", photo_directory=str(photo_directory)
        )
        empty_fields = {"network": "", "statistics": {}, "losses": [], "valid_losses": []}
        record.rounds = [RoundRecord(number=1, stage=0, verdict="moving", seconds=1, **empty_fields)]
        record.finished = datetime.now(UTC)
        record.save(workspace)
        shutil.copy(model_path, workspace.get_model_path(name))

    return update_run


@pytest.fixture
def read_coco(workspace, tmp_path):
    """Return a function that exports a run, and returns each image's annotations with their masks."""
    numbers = count()

    def export_and_read(run_name=None):
        export_coco(workspace, path := tmp_path / f"{next(numbers)}.json", run_name)
        coco = COCO(path)
        return {
            image["file_name"]: [item | {"mask": coco.annToMask(item)} for item in coco.imgToAnns[image_id]]
            for image_id, image in coco.imgs.items()
        }

    return export_and_read


def list_masks(directory):
    return sorted(path.stem for path in directory.glob("*.png"))


def get_confidences(directory):
    return {Path(row.mask).stem: row.confidence for row in read_confidence_rows(directory)}


def write_table(directory, confidences):
    lines = [f"{stem}.jpg,{stem}.png,{confidence}" for stem, confidence in confidences.items()]
    (directory / "confidence.csv").write_text("\n".join(["image,mask,confidence", *lines]))


def make_edits(directory):
    """Correct 000, delete the mask 001, edit the confidence of 002, delete the row 003. Return the bytes of 000."""
    Image.fromarray(CORRECTED_PIXELS).save(directory / "000.png")
    (directory / "001.png").unlink()
    confidences = get_confidences(directory) | {"002": 0.987}
    del confidences["003"]
    write_table(directory, confidences)
    return (directory / "000.png").read_bytes()


def assert_edits(directory, corrected_png, prefix="", added=()):
    masks, rows = (
        sorted([*(f"{prefix}{number:03}" for number in numbers), *added]) for numbers in ((0, 2, 3, 4), (0, 2, 4))
    )
    assert (list_masks(directory), sorted(get_confidences(directory))) == (masks, rows)
    assert (directory / f"{prefix}000.png").read_bytes() == corrected_png
    assert get_confidences(directory)[f"{prefix}002"] == 0.987


def rename_photos(photo_directory):
    for path in list(photo_directory.glob("0*")):
        path.rename(photo_directory / f"new{path.name}")


def convert_to_legacy(directory, photo_directory):
    """Convert `directory` to the format of unsal 0.1: an index of photo digests, and no manifest."""
    (directory / ".manifest.json").unlink(missing_ok=True)
    sources = {f"{path.stem}.png": compute_file_digest(path) for path in photo_directory.iterdir()}
    (directory / ".sources.json").write_text(json.dumps(sources))


@pytest.mark.parametrize("is_legacy", [False, True])
def test_edits_survive_a_repeat_a_new_photo_and_a_rename(update_masks, photo_directory, read_coco, is_legacy):
    directory = update_masks()
    if is_legacy:
        convert_to_legacy(directory, photo_directory)
    corrected_png = make_edits(directory)
    assert_edits(update_masks(), corrected_png)
    Image.new("RGB", (120, 90), "blue").save(photo_directory / "added.jpg")
    assert_edits(update_masks("second"), corrected_png, added=["added"])
    rename_photos(photo_directory)
    assert_edits(update_masks("second"), corrected_png, "new", ["added"])
    assert sorted(read_coco()) == ["added.jpg", "new000.jpg", "new002.jpg", "new004.jpg"]


def test_exports_apply_edits_in_another_run_without_a_repeat(update_masks, workspace, read_coco, tmp_path):
    directory, _ = update_masks(), update_masks("second")
    corrected_png = make_edits(directory)
    annotations = read_coco("second")
    assert sorted(annotations) == ["000.jpg", "002.jpg", "004.jpg"]
    np.testing.assert_array_equal(annotations["000.jpg"][0]["mask"], CORRECTED_PIXELS)
    for _ in range(2):
        export_round(workspace, tmp_path / "labels", 1, run_name="second")
    assert list_masks(tmp_path / "labels") == ["000", "002", "004"]
    assert (tmp_path / "labels/000.png").read_bytes() == corrected_png
    export_round(workspace, tmp_path / "confident", 1, run_name="second", min_confidence=0.9)
    assert list_masks(tmp_path / "confident") == ["002"]


def test_coco_keeps_a_corrected_mask_below_min_confidence(update_masks, workspace, tmp_path):
    directory = update_masks()
    Image.open(directory / "000.png").point(lambda level: 255 - level).save(directory / "000.png")
    export_coco(workspace, path := tmp_path / "confident.json", directory.name, min_confidence=1)
    assert [image["file_name"] for image in json.loads(path.read_text())["images"]] == ["000.jpg"]


def test_coco_follows_renamed_photos_and_omits_removed_and_changed_ones(update_masks, photo_directory, read_coco):
    update_masks()
    (photo_directory / "000.jpg").rename(photo_directory / "renamed.jpg")
    (photo_directory / "001.jpg").unlink()
    Image.new("RGB", (120, 90)).save(photo_directory / "002.jpg")
    assert sorted(read_coco()) == ["003.jpg", "004.jpg", "renamed.jpg"]


def test_correction_follows_the_photo_digest_and_not_its_name(update_masks, photo_directory, tmp_path):
    corrected_png = make_edits(update_masks())
    (photo_directory / "000.jpg").rename(tmp_path / "removed.jpg")
    (photo_directory / "004.jpg").rename(photo_directory / "000.jpg")
    assert read_source_digest(update_masks() / "000.png") == compute_file_digest(photo_directory / "000.jpg")
    (tmp_path / "removed.jpg").rename(photo_directory / "returned.jpg")
    assert (update_masks() / "returned.png").read_bytes() == corrected_png


def test_masks_that_are_renamed_with_their_photos_are_not_edits(update_masks, photo_directory):
    directory = update_masks()
    for parent, suffix in ((photo_directory, "jpg"), (directory, "png")):
        for old, new in (("000", "renamed"), ("001", "000"), ("002", "001")):
            (parent / f"{old}.{suffix}").rename(parent / f"{new}.{suffix}")
    expected = {path.stem: compute_file_digest(path) for path in photo_directory.iterdir()}
    assert {path.stem: read_source_digest(path) for path in update_masks().glob("*.png")} == expected
    assert get_confidences(directory).keys() == expected.keys()


def test_the_latest_correction_wins_and_earlier_ones_stay_stored(update_masks, workspace):
    first_png = make_edits(update_masks())
    directory = update_masks("second")
    chunks = PngImagePlugin.PngInfo()  # as from an editor that keeps text chunks
    for key, text in Image.open(directory / "004.png").text.items():
        chunks.add_text(key, text)
    for name in ("000.png", "004.png"):
        Image.new("L", (120, 90), 7).save(directory / name, pnginfo=chunks)
    assert [Image.open(update_masks() / name).getextrema() for name in ("000.png", "004.png")] == [(7, 7)] * 2
    assert first_png in [path.read_bytes() for path in workspace.corrections.rglob("*.png")]


@pytest.mark.parametrize("pattern", ["", "*.*", "*.png"])
def test_removing_all_masks_regenerates_them(update_masks, pattern):
    corrected_png = make_edits(update_masks())
    directory = update_masks()
    for path in directory.glob(pattern) if pattern else ():
        path.unlink()
    if not pattern:
        shutil.rmtree(directory)
    assert_edits(update_masks(), corrected_png)


def test_revert_restores_the_masks_and_rows_of_the_model(update_masks, workspace, photo_directory):
    directory = update_masks()
    expected = {path.name: path.read_bytes() for path in directory.glob("[!.]*")}
    make_edits(directory)
    update_masks()
    commands.app(["revert", str(photo_directory / "001.jpg"), "-w", str(workspace.root)], standalone_mode=False)
    assert (update_masks() / "001.png").read_bytes() == expected["001.png"]
    assert get_confidences(directory)["002"] == 0.987
    commands.app(["revert", str(photo_directory), "-w", str(workspace.root)], standalone_mode=False)
    assert {path.name: path.read_bytes() for path in update_masks().glob("[!.]*")} == expected


class SimulatedKill(BaseException):
    pass


def test_a_kill_at_any_write_is_not_an_edit(update_masks, workspace, photo_directory, tmp_path, monkeypatch):
    corrected_png = make_edits(update_masks())
    rename_photos(photo_directory)
    snapshot = shutil.copytree(workspace.root, tmp_path / "snapshot")

    def limit_writes(function, writes, limit):
        def write_or_kill(*arguments, **options):
            if not arguments[0].name.endswith(".tmp") or len(arguments) > 1:
                writes.append(arguments)
                if len(writes) > limit:
                    raise SimulatedKill
            return function(*arguments, **options)

        return write_or_kill

    for limit in count():
        writes = []
        with monkeypatch.context() as patch, suppress(SimulatedKill):
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, limit_writes(getattr(Path, name), writes, limit))
            update_masks()
        assert_edits(update_masks(), corrected_png, "new")
        if len(writes) <= limit:
            break
        shutil.rmtree(workspace.root)
        shutil.copytree(snapshot, workspace.root)
    assert limit > 15


def test_an_interrupted_legacy_update_is_not_an_edit(update_masks, photo_directory):
    directory = update_masks()
    convert_to_legacy(directory, photo_directory)
    (directory / "000.png").unlink()
    write_table(directory, {"000": 0.1})
    os.utime(directory / "confidence.csv", (0, 0))
    assert list_masks(update_masks()) == sorted(get_confidences(directory)) == ["000", "001", "002", "003", "004"]


def test_changes_during_prediction_are_kept(update_masks, photo_directory, monkeypatch):
    directory, predict = update_masks(), Model.predict
    Image.new("RGB", (120, 90), "blue").save(photo_directory / "added.jpg")

    def predict_after_changes(*arguments):
        make_edits(directory)
        Image.new("RGB", (120, 90), "red").save(photo_directory / "added.jpg")
        return predict(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "predict", predict_after_changes)
        update_masks()
    corrected_png = (directory / "000.png").read_bytes()
    assert_edits(update_masks(), corrected_png, added=["added"])
    assert read_source_digest(directory / "added.png") == compute_file_digest(photo_directory / "added.jpg")


def test_only_changed_photos_are_predicted_and_corrupt_ones_have_no_mask(update_masks, photo_directory, monkeypatch):
    make_edits(update_masks())
    Image.new("RGB", (9, 9)).save(photo_directory / "002.jpg")
    (photo_directory / "004.jpg").write_text("broken")
    shapes, predict = [], Model.predict
    monkeypatch.setattr(Model, "predict", lambda *arguments: shapes.append(arguments[1].shape) or predict(*arguments))
    assert (list_masks(update_masks()), shapes) == (["000", "002", "003"], [(9, 9, 3)])


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8", "; ")])
def test_table_saved_by_a_spreadsheet_retains_all_cells(update_masks, photo_directory, encoding, delimiter):
    (photo_directory / "000.jpg").rename(photo_directory / "café.jpg")
    table = update_masks() / "confidence.csv"
    lines = [["geprüft", "Image", "mask", "confidence"]]
    for row in read_confidence_rows(table.parent):
        note = "schön, größer" if row.image == "café.jpg" else ""
        lines.append([note, row.image, row.mask, "0,99" if note else str(row.confidence).replace(".", ",")])
    table.write_text("\r\n".join(map(delimiter.join, lines)), encoding)
    update_masks()
    (photo_directory / "café.jpg").rename(photo_directory / "tea.jpg")
    header, *rows = (update_masks("second") / "confidence.csv").read_text("utf-8-sig").splitlines()
    assert (header, len(rows)) == ("image,mask,confidence,area,geprüft", 5)
    assert rows[-1].startswith("tea.jpg,tea.png,0.99,") and rows[-1].endswith(',"schön, größer"')


def test_misencoded_name_raises_instead_of_deleting_the_row(update_masks, photo_directory):
    (photo_directory / "000.jpg").rename(photo_directory / "猫.jpg")
    table = update_masks() / "confidence.csv"
    table.write_text(table.read_text("utf-8-sig"), "cp1252", errors="replace")
    with pytest.raises(InputError, match=r"lacks mask '猫.png' and lists '\?.png'"):
        update_masks()


def test_user_files_in_the_workspace_are_kept(update_masks, workspace):
    directory, hex_digits = update_masks(), "0" * 32
    paths = [workspace.root / "corrections/a/000001.json", directory / f"notes.{hex_digits}.tmp"]
    paths += [directory / f"video.{hex_digits}.partial", directory / "backup.png"]
    for path in (*paths, leftover := directory / f".{hex_digits}.tmp"):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(directory / "004.png", path)
    update_masks()
    assert [path.exists() for path in (*paths, leftover)] == [True] * 4 + [False]


def test_predict_refuses_the_mask_directory_of_a_run(update_masks, workspace, photo_directory):
    with pytest.raises(InputError, match="own masks"):
        write_predictions(photo_directory, update_masks(), workspace, options=OutputOptions("binary"), overwrite=True)
