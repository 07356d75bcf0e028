"""The whole review in Chromium, against the real command."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from unsal.flows.review.jobs import BackgroundJobs
from unsal.flows.review.session import ReviewSession
from unsal.server.review.app import create_review_app
from unsal.storage.digests import compute_file_digest
from unsal.storage.outputs.corrections import CorrectionStore

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.integration

TIMEOUT_MILLISECONDS = 300_000
LAPTOP = {"viewport": {"width": 1366, "height": 768}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
NAMES = ("<img src=x onerror=alert(1)>.jpg", "#50% off?.jpg", "猫 café/=1+1.jpg", "plain.jpg", "rotated.jpg")
RED_DISC, BLUE_DISC, CENTRE, ABOVE_CENTRE = (0.25, 0.5), (0.75, 0.5), (0.5, 0.5), (0.5, 0.2)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """A function that opens a URL. The test fails on a script error, a dialog or a request to another host."""
    errors = []

    def open_url(url, device):
        page = stack.enter_context(browser.new_context(**device)).new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: urlsplit(request.url).hostname in (None, "127.0.0.1") or errors.append(url))
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield open_url
    assert errors == []


@pytest.fixture
def start_command():
    """A function that starts `unsal review`, and returns its process and URL."""

    def start_review(workspace, port=0):
        command = [Path(sys.executable).with_name("unsal"), "review", "-w", workspace.root, "--port", str(port)]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process, re.search(r"http://\S+", process.stdout.readline())[0]

    with ExitStack() as stack:
        yield start_review


def expect_photo(page, name, decision=""):
    expect(page.locator("#photo-name")).to_have_text(name)
    expect(page.locator("#photo-decision")).to_have_text(decision)


def expect_decided(page, count):
    expect(page.locator("#decided-count")).to_contain_text(f"{count} of")


def locate_point(page, point, aspect_ratio=4 / 3):
    """Return the page coordinates of `point`, in [0, 1] of the fitted photo."""
    box = page.locator("#canvas").bounding_box()
    width = min(box["width"], box["height"] * aspect_ratio) - 24
    x, y = (point[0] - 0.5) * width, (point[1] - 0.5) * width / aspect_ratio
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def read_history(workspace, name):
    store, digest = CorrectionStore(workspace.corrections), compute_file_digest(workspace.root.parent / "photos" / name)
    path = store.get_mask_path(digest)
    return [revision.origin for revision in store.read_history(digest)], path and np.asarray(Image.open(path))


def sample_mask(mask, *points):
    return [bool(mask[int(y * mask.shape[0]), int(x * mask.shape[1])] > 127) for x, y in points]


def test_keyboard_review_and_a_conflict_between_tabs(create_workspace, serve_in_thread, open_page):
    workspace = create_workspace()
    with serve_in_thread(create_review_app(ReviewSession(workspace), BackgroundJobs(workspace))) as (listener, _):
        page, other_page = open_page(listener.login_url, LAPTOP), open_page(listener.login_url, TABLET)
        expect_photo(other_page, NAMES[0])
        expect(page.locator("#maps button:not([inert] *)")).to_have_count(7)
        page.keyboard.press("m")
        expect(page.locator("#map-title")).to_have_text("Noisy maps: RBD")
        page.keyboard.type("b")
        page.keyboard.down("Space")
        page.keyboard.type("w" * 10)
        page.keyboard.up("Space")
        page.keyboard.type("r" + "s" * 10 + "d" * 10 + " ")
        page.keyboard.press("Enter")
        for name, key in zip(NAMES[1:4], "xnx", strict=True):
            expect_photo(page, name)
            page.keyboard.press(key)
        expect_decided(page, 4)
        page.keyboard.press("z")
        expect_decided(page, 3)

        other_page.get_by_role("button", name="No object").tap()
        expect(other_page.get_by_role("alert")).to_contain_text("changed elsewhere")
        expect_photo(other_page, NAMES[0], "Edited")

    origins, masks = zip(*(read_history(workspace, name) for name in NAMES[:4]), strict=True)
    assert origins == (["edited"], ["rejected"], ["empty"], ["rejected", None])
    assert sample_mask(masks[0], RED_DISC, BLUE_DISC, ABOVE_CENTRE, (0.5, 0.8)) == [True, True, True, False]
    assert masks[2].shape == (120, 160) and not masks[2].any()


def test_pointer_review_survives_a_reload_and_a_killed_server(create_workspace, start_command, open_page):
    workspace = create_workspace(with_large_photo=True)
    model_mask = np.asarray(Image.open(workspace.masks / "run/rotated.png"))
    process, url = start_command(workspace)
    page = open_page(url, TABLET)
    expect_photo(page, NAMES[0])
    for point in (BLUE_DISC, RED_DISC):
        page.touchscreen.tap(*locate_point(page, point))
    page.get_by_role("button", name="Save").tap()
    expect_decided(page, 1)
    page.get_by_label("Photo list").click()
    page.get_by_role("listitem").filter(has_text="rotated").click()
    expect_photo(page, "rotated.jpg")
    page.get_by_role("button", name="Brush").click()
    page.mouse.move(*locate_point(page, CENTRE, 3 / 4))
    page.mouse.down()
    page.mouse.move(*locate_point(page, ABOVE_CENTRE, 3 / 4))
    page.mouse.up()
    expect_photo(page, "rotated.jpg", "Unsaved edits")
    page.reload()
    expect_photo(page, "rotated.jpg", "Unsaved edits")

    process.kill()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    origins, mask = read_history(workspace, NAMES[0])
    assert (origins, sample_mask(mask, RED_DISC, BLUE_DISC, CENTRE)) == (["edited"], [False, True, False])
    process, url = start_command(workspace, urlsplit(url).port)
    page.goto(url + "#" + compute_file_digest(workspace.root.parent / "photos/rotated.jpg"))
    expect_photo(page, "rotated.jpg", "Unsaved edits")
    page.get_by_role("button", name="Save").click()
    expect_decided(page, 2)

    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    mask = np.asarray(Image.open(workspace.masks / "run/rotated.png"))
    assert mask.shape == (4000, 3000) and sample_mask(mask, ABOVE_CENTRE) == [True]
    np.testing.assert_array_equal(mask[:, :1350], model_mask[:, :1350])
