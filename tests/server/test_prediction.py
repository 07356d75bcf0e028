"""`unsal serve`: results, refusals, the queue, the documentation page and the command."""

import io
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image

from unsal.cli.commands import app as command
from unsal.flows.inference.loading import load_model
from unsal.flows.inference.options import OutputOptions
from unsal.flows.runtime.http_listener import is_loopback
from unsal.server.prediction import routes
from unsal.server.prediction.limits import Limits
from unsal.server.prediction.schema import PredictionParameters
from unsal.storage.errors import InputError
from unsal.storage.images.files import InvalidImage

LIMITS = Limits(max_megabytes=2, max_megapixels=1, max_queue=1, upload_timeout=60)
PIXELS = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


JPEG, PNG = (encode_image(Image.fromarray(PIXELS), name) for name in ("JPEG", "PNG"))
HUGE_PNG = encode_image(Image.new("1", (1001, 1000)), "PNG")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_request_count(client, expected_count):
    wait_until(lambda: client.get("/health").json()["request_count"] == expected_count)


@contextmanager
def open_request(listener, body, content_length):
    """Yield the socket of a request that has sent `body`, which may be shorter than `content_length`."""
    with socket.create_connection((listener.host, listener.port), timeout=60) as connection:
        headers = f"Host: localhost\r\nAuthorization: Bearer {listener.token}\r\nContent-Length: {content_length}"
        connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        yield connection


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path, "cpu")


@pytest.fixture(scope="module")
def server(serve_in_thread, model):
    with serve_in_thread(routes.create_prediction_app(model, 1, LIMITS)) as (listener, client):
        yield SimpleNamespace(listener=listener, client=client)


@pytest.fixture
def gate(monkeypatch):
    """Blocks each prediction until `gate.opened` is set, and counts those that have started."""
    gate, encode_output = SimpleNamespace(opened=threading.Event(), call_count=0), routes.encode_output

    def encode_when_opened(*arguments):
        gate.call_count += 1
        assert gate.opened.wait(60)
        return encode_output(*arguments)

    monkeypatch.setattr(routes, "encode_output", encode_when_opened)
    yield gate
    gate.opened.set()


def test_parameters_are_the_output_options():
    assert dict(PredictionParameters()) == {field.name: field.default for field in fields(OutputOptions)}


@pytest.mark.parametrize(
    "parameters",
    [{}, {"kind": "overlay", "format": "webp"}, {"threshold": "0.4", "margin": "5%"}, {"background": "#ff8000"}],
)
def test_result_equals_that_of_predict(server, model_path, tmp_path, parameters):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotated
    (photo_path := tmp_path / "photo.jpg").write_bytes(
        photo := encode_image(Image.fromarray(PIXELS), "JPEG", exif=exif)
    )
    output_path = tmp_path / f"result.{parameters.get('format', 'png')}"
    arguments = [photo_path, "--out", output_path, "--model", model_path, "--device", "cpu", "-w", tmp_path / "none"]
    arguments += [f"--{name}={value}" for name, value in parameters.items()]
    command(["predict", *map(str, arguments)], standalone_mode=False)
    for response in (
        server.client.post("/predict", params=parameters, content=photo),
        server.client.post("/predict", params=parameters, files={"photo": ("../é.png", photo)}),
        server.client.post("/predict", data={"background": ""} | parameters, files={"file": photo}),
    ):
        assert response.headers["content-type"] == f"image/{output_path.suffix[1:]}"
        assert all(0 <= float(response.headers[f"unsal-{name}"]) <= 1 for name in ("confidence", "area"))
        np.testing.assert_array_equal(Image.open(io.BytesIO(response.content)), Image.open(output_path))


def test_uploaded_background_equals_its_colour(server):
    background = encode_image(Image.new("RGB", (600, 600), "blue"), "BMP")  # over 1 MB, so it is spooled to disk
    responses = (
        server.client.post("/predict?format=JPG", files={"background": background, "photo": PNG}),
        server.client.post("/predict?format=jpeg&background=blue", content=PNG),
    )
    np.testing.assert_array_equal(*(Image.open(io.BytesIO(response.content)) for response in responses))


def test_named_path_or_url_is_not_read(server, tmp_path):
    (path := tmp_path / "photo.png").write_bytes(PNG)
    for location in (str(path), f"{server.listener.origin}/static/favicon.png"):
        for response, expected_detail in (
            (server.client.post("/predict", params={"background": location}, content=PNG), "nor a colour"),
            (server.client.post("/predict", files={"photo": (None, location)}), "one photo as a file"),
            (server.client.post("/predict", content=location), "not an image"),
        ):
            assert response.status_code == 400 and expected_detail in response.json()["detail"]


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_detail"),
    [
        ({"content": b""}, 400, "cannot read the photo: it is empty"),
        ({"content": JPEG[:-500]}, 400, "truncated"),
        ({"content": PNG[:-500]}, 400, "cannot read the photo"),
        ({"files": {"photo": PNG, "background": b"text"}}, 400, "cannot read the background"),
        ({"files": {"photo": PNG, "background": PNG}, "params": {"background": "red"}}, 400, "send only one"),
        ({"files": {"photo": PNG, "background": PNG}, "params": {"kind": "map"}}, 400, "needs kind cutout"),
        ({"files": [("photo", PNG), ("photo", PNG)]}, 400, "one photo"),
        ({"content": PNG, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, "Invalid form"),
        ({"content": PNG, "params": {"kind": "classes"}}, 400, "needs a model for segmentation"),
        ({"content": PNG, "params": {"threshold": "nan"}}, 400, "threshold must be"),
        ({"content": PNG, "params": {"knd": "map"}}, 422, "query.knd"),
        ({"files": {"photo": PNG}, "data": {"kind": "mask"}}, 422, "kind: Input should be 'map'"),
        ({"content": HUGE_PNG}, 413, "1001 x 1000, the photo exceeds 1 megapixels"),
        ({"files": {"photo": PNG, "background": HUGE_PNG}}, 413, "the background exceeds"),
        ({"content": bytes(2_000_001)}, 413, "exceeds 2 MB"),
        ({"content": [bytes(100_000)] * 21}, 413, "exceeds 2 MB"),  # chunked, so it has no Content-Length
    ],
)
def test_invalid_request_is_refused_before_the_queue(server, gate, request_options, expected_status, expected_detail):
    with open_request(server.listener, PNG, len(PNG)):
        wait_until(lambda: gate.call_count)
        response = server.client.post("/predict", **request_options)
    gate.opened.set()
    wait_for_request_count(server.client, 0)
    assert response.status_code == expected_status and expected_detail in response.json()["detail"]


def test_broken_uploads_do_not_accumulate_messages(server):
    server.client.post("/predict", files={"photo": ("first.jpg", b"first")})
    message_count = len(InvalidImage.messages)
    assert server.client.post("/predict", files={"photo": ("second.jpg", b"second")}).status_code == 400
    assert len(InvalidImage.messages) == message_count


def test_full_queue_gives_503_and_abandoned_requests_leave_it(server, gate):
    with ThreadPoolExecutor() as executor:
        running = executor.submit(server.client.post, "/predict", content=PNG)
        wait_until(lambda: gate.call_count)
        for body in (PNG[:100], PNG):
            with open_request(server.listener, body, len(PNG)):
                wait_for_request_count(server.client, 2)
                response = server.client.post("/predict", content=PNG)
                assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            wait_for_request_count(server.client, 1)
        gate.opened.set()
        assert running.result().status_code == server.client.post("/predict", content=PNG).status_code == 200
    assert gate.call_count == 2


def test_oversized_body_is_refused_before_it_is_sent(server):
    with open_request(server.listener, b"", 10**12) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_stalled_upload_gets_408(serve_in_thread, model):
    app = routes.create_prediction_app(model, 1, Limits(upload_timeout=0.05))
    with serve_in_thread(app) as (listener, _), open_request(listener, PNG[:100], len(PNG)) as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_upload_of_single_bytes_gets_408(serve_in_thread, model):
    app = routes.create_prediction_app(model, 1, Limits(upload_timeout=0.3))
    with serve_in_thread(app) as (listener, _), open_request(listener, b"", len(PNG)) as connection:
        for _ in range(1000):
            if select.select([connection], [], [], 0.02)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("The server still accepts the upload")
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_lack_of_memory_gives_503(server, monkeypatch):
    monkeypatch.setattr(routes, "encode_output", lambda *_: np.empty(2**60, np.uint8))
    response = server.client.post("/predict", content=PNG)
    assert response.status_code == 503 and "available memory" in response.json()["detail"]


@pytest.mark.integration
def test_documentation_page_predicts_without_another_host(server):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        page, urls, messages = driver.chromium.launch(executable_path=chromium).new_page(), [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(server.listener.login_url)
        page.get_by_text("Predict Photo").click()
        page.locator("input[type=file]").first.set_input_files({"name": "a.png", "mimeType": "", "buffer": PNG})
        page.get_by_role("button", name="Execute").click()
        page.locator(".live-responses-table img[src^='blob:']").wait_for()
    assert all(url.removeprefix("blob:").startswith(server.listener.origin) for url in urls) and not messages


def test_only_loopback_addresses_are_loopback():
    assert all(map(is_loopback, ("127.0.0.1", "127.0.0.2", "::1", "[::1]", "localhost")))
    assert not any(map(is_loopback, ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example.com")))


@pytest.mark.parametrize(
    ("token", "expected_message"), [("", "is not loopback, so set UNSAL_TOKEN"), ("secret", "at least 16 characters")]
)
def test_other_address_needs_the_users_token(monkeypatch, tmp_path, token, expected_message):
    monkeypatch.setenv("UNSAL_TOKEN", token)
    with pytest.raises(InputError, match=expected_message):
        command(["serve", "--host", "0.0.0.0", "-w", str(tmp_path)], standalone_mode=False)


@pytest.mark.integration
def test_command_serves_until_interrupted(model_path, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSAL_TOKEN", token := "token-with-24-characters")
    arguments = [sys.executable, "-c", "from unsal.cli.main import main; main()", "serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*arguments, "--model", model_path], cwd=tmp_path, **pipes) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/predict", usage := process.stdout.readline())[0]
            with httpx.Client(trust_env=False, timeout=120) as client:
                assert client.post(url, content=PNG).status_code == 401
                assert client.post(url, content=PNG, headers={"Authorization": f"Bearer {token}"}).status_code == 200
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (0, f"Model: {model_path}\n")
    assert token not in usage + stdout and not list(tmp_path.iterdir())
