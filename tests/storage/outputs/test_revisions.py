"""Several writers of corrections, none of which holds the workspace lock."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from unsal.storage.images.png import encode_png
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.outputs.corrections import Correction, CorrectionStore, RevisionConflictError
from unsal.storage.outputs.mask_directory import MaskDirectory
from unsal.storage.outputs.workspace_corrections import collect_corrections, deliver_corrections, load_corrections
from unsal.storage.workspace import Workspace

PHOTOS = {f"nested/{digest}.png": (f"nested/{digest}.jpg", digest) for digest in "abc"}


def encode_user_png(level):
    Image.new("L", (4, 4), level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def add_model_masks(directory, names):
    for name in names:
        text = {"Source": PHOTOS[name][1], "Maker": "model", "Confidence": "0.5", "Area": "0"}
        directory.add_mask(name, encode_png(np.zeros((4, 4), np.uint8), text), text)


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    directory = MaskDirectory(workspace.masks / "run", CorrectionStore(workspace.corrections))
    add_model_masks(directory, directory.start_update(PHOTOS, "model"))
    directory.finish_update()
    return workspace


@pytest.fixture
def store(workspace):
    return CorrectionStore(workspace.corrections)


def test_one_of_concurrent_writers_of_a_revision_succeeds(workspace, store):
    def try_save_mask(level):
        with suppress(RevisionConflictError):
            return CorrectionStore(workspace.corrections).save_mask("a", "a.jpg", encode_user_png(level), "edited", 0)

    with ThreadPoolExecutor(8) as executor:
        (revision,) = filter(None, executor.map(try_save_mask, range(8)))
    assert [item.correction for item in store.read_history("a")] == [revision.correction]


def test_restoring_adds_a_revision(store):
    first = store.save_mask("a", "a.jpg", encode_user_png(9), "imported")
    assert store.save_mask("a", "a.jpg", encode_user_png(9), "imported").number == 1
    store.reject_mask("a", "a.jpg", 1)
    assert store.restore_revision("a", "a.jpg", 1, 2).correction == first.correction
    assert store.restore_revision("a", "a.jpg", 0, 3).correction == Correction()
    assert [revision.origin for revision in store.read_history("a")] == ["imported", "rejected", "imported", None]


def test_delivery_updates_files_and_rows(workspace, store):
    store.save_mask("a", "a.jpg", encode_user_png(255), "edited")
    store.reject_mask("b", "b.jpg")
    assert deliver_corrections(workspace, "run") == []
    assert (workspace.masks / "run/nested/a.png").read_bytes() == encode_user_png(255)
    rows = read_confidence_rows(workspace.masks / "run")
    assert [(row.mask, row.area) for row in rows] == [("nested/a.png", 1), ("nested/c.png", 0)]
    store.restore_revision("b", "b.jpg", 0)
    assert deliver_corrections(workspace, "run") == ["nested/b.png"]


@pytest.mark.parametrize("has_older_view", [False, True])
def test_an_earlier_file_edit_is_stored_and_does_not_undo_a_revision(workspace, store, has_older_view):
    (workspace.masks / "run/nested/a.png").write_bytes(encode_user_png(1))
    (workspace.masks / "run/nested/b.png").unlink()
    older_view = load_corrections(workspace)[0]
    for digest in "ab":
        store.save_mask(digest, "photo.jpg", encode_user_png(2), "edited", 0)
    if has_older_view:
        older_view.save()
    deliver_corrections(workspace, "run")
    assert {(workspace.masks / f"run/nested/{name}.png").read_bytes() for name in "ab"} == {encode_user_png(2)}
    assert encode_user_png(1) in [path.read_bytes() for path in workspace.corrections.glob("a/*.png")]


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_update_with_an_older_view_keeps_later_revisions(workspace, store, is_killed):
    store.save_mask("a", "a.jpg", encode_user_png(1), "imported")
    shutil.rmtree(workspace.masks / "run")
    directory = MaskDirectory(workspace.masks / "run", collect_corrections(workspace)[0])
    for digest in "ab":
        store.save_mask(digest, "photo.jpg", encode_user_png(2), "edited")
    add_model_masks(directory, directory.start_update(PHOTOS, "model"))
    if is_killed:
        deliver_corrections(workspace, "run")
    else:
        directory.finish_update()
    assert {(workspace.masks / f"run/nested/{name}.png").read_bytes() for name in "ab"} == {encode_user_png(2)}
    assert [len(store.read_history(digest)) for digest in "abc"] == [2, 1, 0]
