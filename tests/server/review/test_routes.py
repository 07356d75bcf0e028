import io
import os
import shutil
import sys
import time
from base64 import b64decode, b64encode

import httpx
import numpy as np
import pytest
from PIL import Image

from unsal.flows.review.delivery import update_default_masks
from unsal.flows.review.jobs import BackgroundJobs
from unsal.flows.review.session import ReviewSession
from unsal.server.review.app import create_review_app
from unsal.storage.default_run import select_default_run
from unsal.storage.errors import InputError, WorkspaceBusyError
from unsal.storage.images.png import read_source_digest
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.run_records import find_finished_run

pytestmark = pytest.mark.integration


@pytest.fixture
def workspace(create_workspace):
    return create_workspace()


@pytest.fixture
def client(workspace, serve_in_thread):
    with serve_in_thread(create_review_app(ReviewSession(workspace), BackgroundJobs(workspace))) as (_, client):
        yield client


@pytest.fixture
def digest(client):
    """The digest of plain.jpg."""
    return client.get("/api/photos").json()["photos"][-1][0]


def encode_layer(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


def decide(client, digest, action, **fields):
    state = client.get(f"/api/photos/{digest}").json()
    body = {"action": action, "revision": state["revision"], "mask_key": state["mask_key"]} | fields
    return client.post(f"/api/photos/{digest}/decision", json=body)


def read_corrected_mask(workspace, digest):
    return np.asarray(Image.open(CorrectionStore(workspace.corrections).get_mask_path(digest)))


def test_undecided_photos_come_first_and_the_least_confident_of_them_first(client):
    digests, _, confidences, _ = zip(*client.get("/api/photos").json()["photos"], strict=True)
    assert list(confidences) == sorted(confidences)
    decide(client, digests[0], "reject")
    assert [(row[0], row[3]) for row in client.get("/api/photos").json()["photos"]] == [
        *((digest, None) for digest in digests[1:]),
        (digests[0], "rejected"),
    ]


def test_an_edit_layer_changes_only_the_pixels_that_it_covers(client, digest, workspace):
    expected = np.random.default_rng(0).integers(256, size=(120, 160), dtype=np.uint8)
    Image.fromarray(expected).save(workspace.masks / "run/plain.png")  # an edit that no job has collected
    layer = np.zeros((60, 80, 2), np.uint8)
    layer[:10], layer[-10:] = (255, 255), (0, 255)
    assert decide(client, digest, "accept", edit_layer=encode_layer(layer)).json()["decision"] == "edited"
    mask = read_corrected_mask(workspace, digest)
    np.testing.assert_array_equal(mask[21:-21], expected[21:-21])
    assert (mask[:19].min(), mask[-19:].max()) == (255, 0)


def test_decisions_are_saved_during_a_job_and_delivered_after_it(client, digest, workspace):
    path = workspace.masks / "run/plain.png"
    with workspace.lock():
        assert decide(client, digest, "empty").json() == {"revision": 1, "decision": "empty"}
        with pytest.raises(WorkspaceBusyError):
            update_default_masks(workspace)
    update_default_masks(workspace)
    assert Image.open(path).getextrema() == (0, 0)
    client.post(f"/api/photos/{digest}/restoration", json={"number": 0, "revision": 1})
    assert client.get(f"/api/photos/{digest}").json()["mask_key"] == "run"
    update_default_masks(workspace)
    assert read_source_digest(path) == digest


def test_a_decision_on_an_outdated_revision_is_a_conflict(client, digest, workspace):
    decide(client, digest, "reject")
    assert decide(client, digest, "empty", revision=0).status_code == 409
    assert len(CorrectionStore(workspace.corrections).read_history(digest)) == 1


@pytest.mark.parametrize("edit_layer", [b64encode(b"no PNG").decode(), encode_layer(np.zeros((1, 2049), np.uint8))])
def test_an_invalid_edit_layer_saves_nothing(client, digest, workspace, edit_layer):
    assert decide(client, digest, "accept", edit_layer=edit_layer).status_code == 400
    assert not workspace.corrections.exists()


def test_maps_omit_what_the_store_lacks(client, digest):
    maps = client.get(f"/api/photos/{client.get('/api/photos').json()['photos'][0][0]}/maps").json()
    assert [item["title"] for item in maps] == ["RBD", "DSR", "MC", "HS", "Label", "Prediction", "Variance"]
    assert Image.open(io.BytesIO(b64decode(maps[0]["url"].partition(",")[2]))).getextrema() == (128, 128)
    assert client.get(f"/api/photos/{digest}/maps").json() == []


def test_a_replaced_photo_is_not_served(client, digest, workspace):
    (workspace.root.parent / "photos/plain.jpg").write_text("another file")
    response = client.get(f"/api/photos/{digest}/view.jpg")
    assert response.status_code == 400 and "is missing or has changed" in response.json()["detail"]


def test_requests_need_the_token_the_origin_and_a_photo_of_the_run(client, digest, workspace):
    for path in ("/", "/main.js", "/api/photos", f"/api/photos/{digest}/view.jpg"):
        assert httpx.get(client.base_url.join(path), trust_env=False).status_code == 401
    assert client.post("/api/update", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    (outside_path := workspace.root.parent / "outside.txt").write_text("private")
    encoded_path = ("../" * 12 + os.fspath(outside_path)).replace("/", "%2F")
    for path in (f"/{encoded_path}", f"/api/photos/{encoded_path}", "/%2E%2E/app.py", "/api/photos/%2E%2E/view.jpg"):
        assert client.get(path).status_code == 404


def test_the_page_follows_the_default_run_once_it_has_masks(client, digest, workspace):
    record = find_finished_run(workspace).model_copy(update={"name": "next", "id": "next"})
    shutil.copytree(workspace.runs / "run", workspace.runs / "next")
    select_default_run(workspace, record)
    assert client.get("/api/photos").json()["run"] == "run"
    shutil.copytree(workspace.masks / "run", workspace.masks / "next")
    assert client.get("/api/photos").json()["run"] == "next"
    assert decide(client, digest, "accept", mask_key="run").status_code == 409


def test_an_update_reports_its_progress_and_outcome(workspace, monkeypatch):
    script = """
import sys
from unsal.flows.runtime.console import track_progress
list(track_progress("Masks", range(3)))
print(*sys.argv[1:])
"""
    monkeypatch.setattr("unsal.flows.review.jobs.UNSAL_COMMAND", (sys.executable, "-c", script))
    with BackgroundJobs(workspace) as jobs:
        jobs.request_update()
        while (status := jobs.read_update_status()).state == "running":
            time.sleep(0.05)
    assert (status.state, status.outcome) == ("finished", [f"update -w {workspace.root}"])
    assert [line.split()[:2] for line in status.progress] == [["Masks", "3/3"]]


def test_a_run_without_masks_is_refused(workspace):
    (workspace.masks / "run/confidence.csv").unlink()
    with pytest.raises(InputError, match="has no masks"):
        ReviewSession(workspace)
