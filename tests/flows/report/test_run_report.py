import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

from unsal.flows.report import write_report
from unsal.flows.report.gallery import Gallery
from unsal.flows.report.run_report import render_report
from unsal.flows.report.statistics import TILE_SIZE, compute_agreement_matrix
from unsal.flows.report.strips import MISSING_COLOUR, StripWriter
from unsal.learner.metrics.saliency import METRIC_TITLES
from unsal.storage.csv_files import write_csv
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.colour_map import COLOUR_MAP
from unsal.storage.images.png import write_png
from unsal.storage.outputs.paths import assign_output_names
from unsal.storage.run_records import RoundRecord, RunRecord, ScoredSet, SetScores, find_finished_run
from unsal.storage.store.labels import LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration

LABELLERS = ("rbd", "dsr", "mc", "hs")
INJECTION_NAMES = ["<img src=x onerror=alert(1)>.jpg", "=1+1.jpg", "</script><!--.jpg", "#50% off?.jpg", "'=quoted.jpg"]
RED, GREEN = (200, 0, 0), (0, 200, 0)


def write_labels(workspace, colours, grid_size=16):
    """Store single-colour photos, with their colour as digest. The noisy maps are 0.2, 0.4, 0.6 and 0.8 everywhere."""
    labels = LabelStore.open_or_create(workspace.store, grid_size, LABELLERS, "test")
    pending = labels.assign_rows([PhotoEntry(str(colour), name, "train", 30, 40) for name, colour in colours.items()])
    maps = np.linspace(0.2, 0.8, 4)[:, None, None] * np.ones((grid_size, grid_size))
    photos = {row: np.full((grid_size, grid_size, 3), colours[entry.image]) for row, entry in pending.items()}
    labels.write_shard({row: (photo, maps) for row, photo in photos.items()})
    labels.mark_done(list(pending))


def create_run(workspace, digests, verdicts=("moving", "settled"), **maps):
    """Return a finished run in which the first photo is the most confident. Each map is constant."""
    photo_count = len(digests)
    columns = {"image": list(digests), "split": ["train"] * photo_count, "digest": list(map(str, digests.values()))}
    rounds = RoundStore.create(workspace.store, "run", columns)
    rounds.resize_rounds(len(verdicts))
    record = RunRecord(name="run", method="rounds", settings={"seed": 7}, fingerprint="", photo_directory=None)
    for number, verdict in enumerate(verdicts, 1):
        arrays = {name: np.full((photo_count, 16, 16), value) for name, value in {"prediction": 0.4, **maps}.items()}
        rounds.write_shard(number, range(photo_count), {**arrays, "confidence": np.linspace(0.9, 0.5, photo_count)})
        statistics = {"confidence": 0.7, "area": 0.4}
        fields = {"stage": 0, "network": "probe", "losses": [0.5], "valid_losses": [], "seconds": 61}
        record.rounds.append(RoundRecord(number=number, verdict=verdict, statistics=statistics, **fields))
    record.finished = datetime.now(UTC)
    return record


def write_masks(workspace, confidences, *, with_pngs=True):
    mask_names = assign_output_names(confidences)
    for mask_name in mask_names.values() if with_pngs else ():
        write_png(workspace.masks / "run" / mask_name, np.full((30, 40), 255, np.uint8))
    rows = [(name, mask_names[name], confidence, 1) for name, confidence in confidences.items()]
    write_csv(workspace.masks / "run" / "confidence.csv", ("image", "mask", "confidence", "area"), rows)


def read_listing(page_path):
    listing = json.loads(re.search('type="application/json">(.*?)</script>', page_path.read_text(encoding="utf-8"))[1])
    return {row[0]: dict(zip(listing["fields"], row, strict=True)) for row in listing["rows"]}


def read_tile_colours(page_path, name):
    """Return the colour at the centre of each tile of a photo's strip."""
    with Image.open(page_path.with_suffix("") / read_listing(page_path)[name]["file"]) as strip:
        return np.asarray(strip)[strip.height // 2, TILE_SIZE // 2 :: TILE_SIZE].astype(int)


def approximate_colours(*colours):
    return pytest.approx(np.array([np.broadcast_to(colour, 3) for colour in colours]), abs=4)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "work #1 50%")


@pytest.fixture
def record(workspace):
    """`a.jpg` is in the rounds, and `b.jpg` is only labelled and masked."""
    write_labels(workspace, {"a.jpg": RED, "b.jpg": GREEN})
    write_masks(workspace, {"a.jpg": 0.9, "b.jpg": 0.3})
    return create_run(workspace, {"a.jpg": RED})


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def browser_page(browser):
    """A browser page that fails the test on any console error, dialog or network request."""
    page, errors = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    yield page
    page.close()
    assert errors == []


def get_visible_names(browser_page):
    return browser_page.locator("#photos .name").all_text_contents()


def test_strip_contains_the_photo_its_noisy_maps_and_each_round(workspace):
    write_labels(workspace, {"a.jpg": RED})
    page_path = write_report(workspace, create_run(workspace, {"a.jpg": RED}, refined=1.0, variance=0.1))
    assert page_path == workspace.report / "run.html"
    assert read_tile_colours(page_path, "a.jpg") == approximate_colours(
        RED, 51, 102, 153, 204, *[255, 102, COLOUR_MAP[-1]] * 2
    )


@pytest.mark.parametrize(
    ("variance", "maximum", "colour"), [(2e-4, "0.0002", COLOUR_MAP[-1]), (0.0, "1e-09", COLOUR_MAP[0])]
)
def test_variance_limit_is_estimated_from_the_data(workspace, variance, maximum, colour):
    write_labels(workspace, {"a.jpg": RED})
    page_path = write_report(workspace, create_run(workspace, {"a.jpg": RED}, variance=variance))
    assert f"{maximum} or more" in page_path.read_text(encoding="utf-8")
    assert read_tile_colours(page_path, "a.jpg")[-1:] == approximate_colours(colour)


def test_photo_outside_the_rounds_shows_its_mask_file(workspace, record):
    page_path = write_report(workspace, record)
    assert read_listing(page_path)["b.jpg"]["confidence"] == 0.3
    assert read_tile_colours(page_path, "b.jpg") == approximate_colours(GREEN, 51, 102, 153, 204, MISSING_COLOUR, 255)


@pytest.mark.parametrize("table", [None, "image;mask;confidence;area\na.jpg;a.png;0,9;1", "image,mask,area\na.jpg"])
def test_photos_are_listed_without_a_usable_table(workspace, record, table):
    path = workspace.masks / "run" / "confidence.csv"
    path.write_text(table) if table else path.unlink()
    confidences = {name: row["confidence"] for name, row in read_listing(write_report(workspace, record)).items()}
    assert confidences == {"a.jpg": 0.9, "b.jpg": None}


def test_labels_with_the_same_names_but_other_digests_are_ignored(workspace, record):
    write_labels(workspace, {"a.jpg": (0, 0, 200), "b.jpg": (0, 0, 100), "c.jpg": (0, 0, 50)})
    page_path = write_report(workspace, record)
    assert set(read_listing(page_path)) == {"a.jpg", "b.jpg"}
    assert read_tile_colours(page_path, "a.jpg") == approximate_colours(*[MISSING_COLOUR] * 5, 102, 102)
    assert read_tile_colours(page_path, "b.jpg") == approximate_colours(*[MISSING_COLOUR] * 6, 255)


def test_renamed_photo_is_matched_by_digest_at_another_grid_size(workspace, record):
    write_labels(workspace, {"a.jpg": GREEN, "renamed.jpg": RED}, grid_size=24)
    assert read_tile_colours(write_report(workspace, record), "a.jpg")[:2] == approximate_colours(RED, 51)


def test_strips_are_kept_when_their_labels_are_removed(workspace, record):
    write_report(workspace, record)
    write_labels(workspace, {"b.jpg": (0, 0, 200)})
    page_path = write_report(workspace, record)
    assert np.array([read_tile_colours(page_path, name)[0] for name in ("a.jpg", "b.jpg")]) == approximate_colours(
        RED, GREEN
    )


def test_without_labels_unchanged_photos_are_read_from_their_directory(workspace, tmp_path):
    for name in ("same.png", "changed.png"):
        Image.new("RGB", (40, 30), RED).save(tmp_path / name)
    record = create_run(
        workspace, {"same.png": compute_file_digest(tmp_path / "same.png"), "changed.png": "0", "gone.png": "1"}
    )
    record.photo_directory = str(tmp_path)
    page_path = write_report(workspace, record)
    assert read_tile_colours(page_path, "same.png") == approximate_colours(RED, 102, 102)
    assert read_tile_colours(page_path, "changed.png") == approximate_colours(MISSING_COLOUR, 102, 102)
    assert read_tile_colours(page_path, "gone.png") == approximate_colours(MISSING_COLOUR, 102, 102)


def test_only_changed_strips_are_rewritten(workspace, record):
    def list_strip_files():
        return {(file.name, file.stat().st_ino) for file in (workspace.report / "run").iterdir()}

    write_report(workspace, record)
    (workspace.report / "run" / "unsal-strip-mine.jpg").write_text("user data")
    before = list_strip_files()
    write_png(workspace.masks / "run" / "b.png", np.zeros((30, 40), np.uint8))
    assert read_tile_colours(write_report(workspace, record), "b.jpg")[-1:] == approximate_colours(0)
    assert (len(list_strip_files()), len(list_strip_files() & before)) == (3, 2)


def test_strip_file_names_are_stable(workspace, record):
    """Existing reports are redrawn if these names change."""
    record.id = "fixed"
    assert read_listing(write_report(workspace, record))["a.jpg"]["file"] == "unsal-strip-1e83f8562922b22d11ad6d9b.jpg"


@pytest.mark.parametrize("name", ["run.html", "run"])
def test_user_file_is_not_replaced(workspace, record, name):
    workspace.report.mkdir()
    (workspace.report / name).write_text("user data")
    with pytest.raises(InputError, match="move it"):
        write_report(workspace, record)
    assert (workspace.report / name).read_text() == "user data"


def test_page_contains_no_absolute_path(workspace, record):
    record.photo_directory = "/home/private/holiday"
    record.settings = {"weights": "/home/private/w.safetensors", "own_labellers": ["/home/private/my.py:f"]}
    html = write_report(workspace, record).read_text(encoding="utf-8")
    assert "private" not in html
    assert all(name in html for name in (">holiday<", " w.safetensors<", " my.py:f<"))


def test_agreement_is_soft_iou(workspace, record):
    matrix, sample_size = compute_agreement_matrix(Gallery(workspace, record))
    levels = np.array([0.2, 0.4, 0.6, 0.8, 0.4])
    assert sample_size == 1
    assert matrix == pytest.approx(np.minimum.outer(levels, levels) / np.maximum.outer(levels, levels), abs=0.01)


def test_import_loads_no_torch_prefect_or_mlflow():
    script = "import sys, unsal.flows.report; assert not {'torch', 'prefect', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_page_shows_scores_and_dropped_rounds(workspace, browser_page):
    def build_scores(value):
        return SetScores(
            metrics={"images": 5, **dict.fromkeys(METRIC_TITLES, value)}, precision=[0.2, 1], recall=[1, 0.1]
        )

    write_labels(workspace, {"a.jpg": RED})
    record = create_run(workspace, {"a.jpg": RED}, ("moving", "drifted"))
    rounds = {1: build_scores(0.125), 2: build_scores(0.25)}
    record.sets[INJECTION_NAMES[0]] = ScoredSet(
        fingerprint="", trained_on=3, labellers={"rbd": build_scores(0.5)}, rounds=rounds
    )
    browser_page.goto(write_report(workspace, record).as_uri())
    assert "the last one drifted" in browser_page.inner_text("#rounds")
    assert browser_page.inner_text("#scores h3") == INJECTION_NAMES[0]
    assert "3 of these photos were trained on" in browser_page.inner_text("#scores .warning")
    assert browser_page.locator("#scores tr > th:first-child").all_inner_texts()[1:] == [
        "RBD",
        "round 1",
        "round 2 (dropped)",
    ]
    assert browser_page.inner_text("#scores tr.final .best") == "0.125"
    assert browser_page.locator("#scores svg").last.locator("polyline").count() == 3


def test_markup_in_photo_names_is_shown_as_text(workspace, browser_page):
    colours = {name: (40 * index, 0, 0) for index, name in enumerate(INJECTION_NAMES)}
    write_labels(workspace, colours)
    write_masks(workspace, {name: index / 10 for index, name in enumerate([*INJECTION_NAMES, "@only masked.jpg"])})
    page_path = write_report(workspace, create_run(workspace, {INJECTION_NAMES[0]: colours[INJECTION_NAMES[0]]}))
    assert all(
        read_tile_colours(page_path, name)[-1:] == approximate_colours(255)
        for name in [*INJECTION_NAMES[1:], "@only masked.jpg"]
    )
    browser_page.goto(page_path.as_uri())
    assert get_visible_names(browser_page) == [*INJECTION_NAMES, "@only masked.jpg"]
    assert browser_page.evaluate("[...document.images].map(image => image.naturalWidth)") == [7 * TILE_SIZE] * 6
    for name in INJECTION_NAMES:
        browser_page.fill("#search", name.upper())
        assert get_visible_names(browser_page) == [name]


def test_gallery_of_30000_photos_is_paginated(workspace, record, browser_page):
    page_path = write_report(workspace, record)
    file_name = read_listing(page_path)["a.jpg"]["file"]
    write_masks(workspace, {f"{index}.jpg": 0.5 - index / 1e5 for index in range(29_998)}, with_pngs=False)
    gallery = Gallery(workspace, record)
    page_path.write_text(render_report(StripWriter(gallery, workspace.report), [file_name] * 30_000), encoding="utf-8")
    browser_page.goto(page_path.as_uri())
    assert (len(get_visible_names(browser_page)), browser_page.inner_text("#count")) == (40, "1\N{EN DASH}40 of 30,000")
    browser_page.select_option("#order", label="By name")
    browser_page.click("#next")
    assert get_visible_names(browser_page)[:2] == ["40.jpg", "41.jpg"]
    browser_page.fill("#search", "29997")
    assert get_visible_names(browser_page) == ["29997.jpg"]
    assert browser_page.is_disabled("#previous") and browser_page.is_disabled("#next")


def test_gallery_of_a_real_run_sorts_and_filters(finished, tmp_path, browser_page):
    ignored = shutil.ignore_patterns("report", "mlartifacts", "*.safetensors")
    workspace = Workspace(shutil.copytree(finished, tmp_path / "moved", ignore=ignored))
    page_path = write_report(workspace, find_finished_run(workspace))
    confidences = {name: row["confidence"] for name, row in read_listing(page_path).items()}
    browser_page.goto(page_path.as_uri())
    assert "MAE by round" in browser_page.inner_text("#scores")
    assert [confidences[name] for name in get_visible_names(browser_page)] == sorted(confidences.values())
    browser_page.select_option("#order", label="Most confident first")
    assert [confidences[name] for name in get_visible_names(browser_page)] == sorted(confidences.values(), reverse=True)
    for name in INJECTION_NAMES[:2]:
        browser_page.fill("#search", name)
        assert get_visible_names(browser_page) == [name]
