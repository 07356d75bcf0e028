"""`unsal ui`: its token, its process and its first page."""

import shutil
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from unsal.flows.tracking.artifacts import ROUND_IMAGE_NAME
from unsal.flows.tracking.tracker import Tracker
from unsal.flows.tracking.ui import serve_ui
from unsal.flows.tracking.ui_address import find_start_route
from unsal.storage.errors import InputError
from unsal.storage.run_records import load_run_records

pytestmark = pytest.mark.integration

GET_EXPERIMENT = "/api/2.0/mlflow/experiments/get-by-name?experiment_name=unsal"


def test_ui_refuses_requests_without_its_token(ui, http_client):
    for path in ("/", "/?token=", "/?token=é", GET_EXPERIMENT, "/ajax-api/3.0/mlflow/assistant/config"):
        assert http_client.get(path).status_code == 401
    for headers in ({"Authorization": "Bearer"}, {"Authorization": f"Bearer {ui.token[:-1]}"}):
        assert http_client.get(GET_EXPERIMENT, headers=headers).status_code == 401
    assert http_client.post("/api/2.0/mlflow/experiments/delete", json={"experiment_id": "1"}).status_code == 401


def test_ui_exchanges_its_token_for_a_cookie(ui, http_client):
    response = http_client.get(ui.url)
    assert (response.status_code, response.headers["location"]) == (303, "/")
    assert {"HttpOnly", "SameSite=lax"} <= set(response.headers["set-cookie"].split("; "))
    experiment = http_client.get(GET_EXPERIMENT, headers={"Origin": ui.origin}).json()["experiment"]
    assert experiment["artifact_location"] == ui.workspace.mlflow_artifacts.as_uri()
    assert http_client.get(GET_EXPERIMENT, headers={"Origin": "http://127.0.0.1:8000"}).status_code == 403


def test_ui_is_one_process_with_one_loopback_socket(ui, http_client):
    assert http_client.get("/health", headers={"Authorization": f"Bearer {ui.token}"}).status_code == 200
    listeners = [socket.laddr for socket in ui.process.net_connections() if socket.status == "LISTEN"]
    assert [f"http://{address.ip}:{address.port}" for address in listeners] == [ui.origin]
    assert listeners[0].ip == "127.0.0.1" and ui.process.children() == []
    with pytest.raises(InputError, match=f"Port {listeners[0].port} is in use"):
        serve_ui(ui.workspace, listeners[0].port)


def test_ui_has_no_assistant(ui, http_client):
    """It runs commands, and sends the runs to a language model."""
    response = http_client.get("/ajax-api/3.0/mlflow/assistant/config", headers={"Authorization": f"Bearer {ui.token}"})
    assert response.status_code == 404


def test_ui_serves_artifacts(ui, http_client):
    image_path = next(ui.workspace.mlflow_artifacts.rglob(ROUND_IMAGE_NAME))
    parameters = {"run_uuid": image_path.parents[1].name, "path": ROUND_IMAGE_NAME}
    response = http_client.get("/get-artifact", params=parameters, headers={"Authorization": f"Bearer {ui.token}"})
    assert response.content == image_path.read_bytes()


def test_printed_url_opens_the_chart_of_rounds_in_a_browser(ui):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        page, urls = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: urls.append(request.url))
        page.goto(ui.url)
        page.wait_for_function(
            """() => [...document.querySelectorAll(".js-plotly-plot")].some(
                plot => plot.data?.some(trace => `${trace.x} ${trace.y}` == "1,2 0.5,0.25"))"""
        )
        assert page.get_by_role("link", name="Runs").first.is_visible()  # the GenAI pages have "Traces" instead
        assert not page.get_by_text("Welcome to MLflow Assistant").count()
    assert {urlsplit(url).netloc for url in urls if url.startswith("http")} == {urlsplit(ui.origin).netloc}


def test_links_of_later_jobs_have_the_port_of_the_ui(ui, copied_workspace):
    for workspace, origin in ((ui.workspace, ui.origin), (copied_workspace, "http://127.0.0.1:5000")):
        tracker = Tracker(workspace, load_run_records(workspace)["tiny"])
        assert tracker.get_run_link()[0] == f"{origin}/#/experiments/1/runs/{tracker.run_id}"


def test_first_page_is_of_the_latest_rounds_run_or_the_named_run(copied_workspace):
    record, run_ids = load_run_records(copied_workspace)["tiny"], {}
    for day, (name, method) in enumerate([("z", "rounds"), ("latest", "rounds"), ("baseline", "bl1")], start=1):
        changes = {"id": name, "name": name, "method": method, "requested": datetime(2027, 1, day, tzinfo=UTC)}
        tracker = Tracker(copied_workspace, record.model_copy(update=changes))
        tracker.record.save(copied_workspace)
        run_ids[name] = tracker.run_id
    assert run_ids["latest"] in find_start_route(tracker.client, copied_workspace)
    assert run_ids["baseline"] in find_start_route(tracker.client, copied_workspace, "baseline")
    with pytest.raises(InputError, match="no rounds of a run called 'typo'"):
        serve_ui(copied_workspace, 0, "typo")
    shutil.rmtree(copied_workspace.runs)
    assert find_start_route(tracker.client, copied_workspace) == "#/experiments"
