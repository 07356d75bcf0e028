"""A changed input causes exactly the work that depends on it."""

import json
import os
import re
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from unsal import handcrafted
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.pipelines.commands import run_pipeline, train_unsupervised
from unsal.learner import trainer
from unsal.storage import digests
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace


def record_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    return calls


def read_stored_arrays(workspace):
    """Return the bytes of each photo's stored pixels and noisy maps, by its name."""
    labels = LabelStore(workspace / "store.zarr")
    return {
        entry.image: labels.read_photos([row]).tobytes() + labels.read_noisy_maps([row]).tobytes()
        for row, entry in labels.read_finished_entries().items()
    }


def read_gallery(workspace, run):
    """Return each photo's split, statistics and strip in the report."""
    page = workspace.get_page_path(run).read_text()
    listing = json.loads(re.search(r'id="listing"[^>]*>(.*?)</script>', page)[1])
    return {name: (columns, (workspace.report / run / file).read_bytes()) for name, file, *columns in listing["rows"]}


def rewrite_with_same_metadata(file):
    """Change the content of `file`, but keep its size and modification time."""
    before = file.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.integration
def test_only_new_content_is_labelled_and_maps_follow_their_photos(make_shapes, tmp_path, monkeypatch):
    photos, extra_photos = make_shapes(tmp_path / "a", 5) / "images", make_shapes(tmp_path / "b", 2, seed=1) / "images"
    label_directory(str(tmp_path / "extra"), str(extra_photos))
    label_directory(str(workspace := tmp_path / "workspace"), str(photos))
    old, new = read_stored_arrays(workspace), read_stored_arrays(tmp_path / "extra")
    calls = record_calls(monkeypatch, handcrafted, "compute_saliency_maps")

    (photos / "000.jpg").unlink()
    shutil.copy(extra_photos / "000.jpg", photos / "001.jpg")
    shutil.copy(extra_photos / "001.jpg", photos / "0 added.jpg")
    for source, target in (("002", "renamed"), ("003", "002"), ("004", "003")):
        (photos / f"{source}.jpg").rename(photos / f"{target}.jpg")
    shutil.copy(photos / "renamed.jpg", photos / "copy.jpg")
    label_directory(str(workspace), str(photos))
    expected = {"001.jpg": new["000.jpg"], "0 added.jpg": new["001.jpg"], "002.jpg": old["003.jpg"]}
    expected |= {"003.jpg": old["004.jpg"], "renamed.jpg": old["002.jpg"], "copy.jpg": old["002.jpg"]}
    assert (len(calls), read_stored_arrays(workspace)) == (2, expected)

    for name in ("0 added.jpg", "001.jpg", "renamed.jpg"):
        (photos / name).unlink()
        del expected[name]
    label_directory(str(workspace), str(photos))
    assert (len(calls), read_stored_arrays(workspace)) == (2, expected)


@pytest.mark.integration
def test_renamed_photos_keep_run_and_changed_photo_starts_new_run(make_shapes, tiny_paper, tmp_path, monkeypatch):
    photos, workspace = make_shapes(tmp_path / "old", 4), Workspace.from_path(tmp_path / "workspace")
    (photos / "test.txt").write_text("003")
    tiny_paper["settings"]["rounds"] = 1
    run = run_pipeline(str(workspace.root), str(photos), **tiny_paper)
    masks = workspace.masks / run
    pixels = {row.image: np.array(Image.open(masks / row.mask)) for row in read_confidence_rows(masks)}
    gallery, scores = read_gallery(workspace, run), find_finished_run(workspace).sets
    label_calls, train_calls = (
        record_calls(monkeypatch, handcrafted, "compute_saliency_maps"),
        record_calls(monkeypatch, trainer, "train_network"),
    )

    photos, moves = photos.rename(tmp_path / "new"), {"000": "z", "001": "000", "002": "002", "003": "001"}
    for old, new in moves.items():
        (photos / f"images/{old}.jpg").rename(photos / f"images/{new}.jpg")
        (photos / f"masks/{old}.png").rename(photos / f"masks/{new}.png")
    (photos / "test.txt").write_text("001")
    assert run_pipeline(str(workspace.root), str(photos), **tiny_paper) == run
    assert (label_calls, train_calls) == ([], [])
    names = {f"images/{new}.jpg": f"images/{old}.jpg" for old, new in moves.items()}
    assert sorted(file.stem for file in masks.rglob("*.png")) == sorted(moves.values())
    assert [row.image for row in read_confidence_rows(masks)] == sorted(names)
    for row in read_confidence_rows(masks):
        np.testing.assert_array_equal(Image.open(masks / row.mask), pixels[names[row.image]])
    assert RoundStore(workspace.store, run).read_column("image") == ["images/z.jpg", "images/000.jpg", "images/002.jpg"]
    assert read_gallery(workspace, run) == {new: gallery[old] for new, old in names.items()}
    assert (find_finished_run(workspace).sets, find_finished_run(workspace).photo_directory) == (scores, str(photos))

    model = workspace.get_model_path(run).read_bytes()
    Image.open(photos / "images/z.jpg").rotate(180).save(photos / "images/z.jpg")
    assert train_unsupervised(str(workspace.root), str(photos), **tiny_paper) != run
    assert (len(train_calls), workspace.get_model_path(run).read_bytes()) == (1, model)


@pytest.mark.integration
def test_photo_replaced_during_labelling_gets_no_maps(make_shapes, tmp_path, monkeypatch):
    photos, original = make_shapes(tmp_path, 2) / "images", handcrafted.compute_saliency_maps

    def replace_photo_and_compute(pixels):
        shutil.copy(photos / "000.jpg", photos / "001.jpg")
        return original(pixels)

    monkeypatch.setattr(handcrafted, "compute_saliency_maps", replace_photo_and_compute)
    assert label_directory(str(tmp_path / "workspace"), str(photos)) == 1
    assert list(read_stored_arrays(tmp_path / "workspace")) == ["000.jpg"]


def test_valid_split_depends_on_content(tmp_path):
    def list_valid_contents():
        return sorted(photo.path.read_text() for photo in scan_collection(tmp_path).photos if photo.split == "valid")

    for number in range(60):
        (tmp_path / f"{number}.jpg").write_text(str(number))
    before = list_valid_contents()
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"new {file.name}")
    assert list_valid_contents() == before != []
    (tmp_path / "copy.jpg").write_text(before[0])
    assert list_valid_contents() == [before[0], *before]


def test_digest_cache_detects_change_with_same_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "TIMESTAMP_RESOLUTION_SECONDS", -1)
    (photo := tmp_path / "a.jpg").write_bytes(b"one")
    (other := tmp_path / "b.jpg").write_bytes(b"eno")
    first, second = digests.compute_file_digests([photo, other])
    digests.save_digest_cache(tmp_path / "digests", [photo])
    monkeypatch.setattr(digests, "_cache", {})  # as in the next process
    digests.load_digest_cache(tmp_path / "digests")
    reads = record_calls(monkeypatch, digests.hashlib, "file_digest")
    assert (digests.compute_file_digest(photo), len(reads)) == (first, 0)
    rewrite_with_same_metadata(photo)
    assert digests.compute_file_digest(photo) == second != first


def test_recently_modified_file_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "TIMESTAMP_RESOLUTION_SECONDS", 600)
    monkeypatch.setattr(digests, "read_file_signature", lambda _: "constant, as with a coarse clock")
    (photo := tmp_path / "a.jpg").write_bytes(b"one")
    first = digests.compute_file_digest(photo)
    photo.write_bytes(b"two")
    assert digests.compute_file_digest(photo) != first
