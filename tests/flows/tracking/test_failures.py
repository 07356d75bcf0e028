"""Tracking servers that fail."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from unsal.flows.runtime import console

pytestmark = pytest.mark.integration


@pytest.fixture
def proxy(ui, http_client, monkeypatch, request):
    """A tracking server that forwards to `ui`, unless `get_failure(path)` returns a status code or "disconnect"."""
    state = SimpleNamespace(get_failure=lambda path: None, paths=[], experiment_name=request.node.name)

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.paths.append(self.path)
            if (failure := state.get_failure(self.path)) == "disconnect":
                return
            if failure:
                self.send_error(failure)
                return
            headers = {name: self.headers.get(name, "") for name in ("Authorization", "Content-Type")}
            response = http_client.request(self.command, self.path, content=body, headers=headers)
            self.send_response(response.status_code)
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = do_PATCH = forward_request

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.uri = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", state.uri)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", ui.token)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", state.experiment_name)
        yield state
        server.shutdown()


def test_unreachable_server_is_reported_in_one_line_without_the_password(
    proxy, workspace, monkeypatch, capsys, track_job
):
    proxy.get_failure = lambda path: "disconnect"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri.replace("//", "//user:secret%2F@"))
    for name in ("USERNAME", "PASSWORD"):
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", "")
    track_job(workspace)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("MLflow tracking failed: no connection") and "secret" not in line
    assert len(proxy.paths) == 1  # each further request could wait for a timeout
    variables = [os.environ[f"MLFLOW_TRACKING_{name}"] for name in ("URI", "USERNAME", "PASSWORD")]
    assert variables == [proxy.uri, "user", "secret/"]


@pytest.mark.parametrize(
    ("endpoint", "accepted_count", "failure"),
    [
        ("log-batch", 2, "disconnect"),
        ("log-batch", 4, 503),
        ("runs/outputs", 0, "disconnect"),
    ],
)
def test_next_job_logs_what_a_failure_left_out(
    proxy, workspace, endpoint, accepted_count, failure, track_job, assert_complete_log
):
    proxy.get_failure = lambda path: sum(endpoint in seen for seen in proxy.paths) > accepted_count and failure
    track_job(workspace)
    assert len(console.skip_reasons) == 1 and "\n" not in console.skip_reasons[0]
    proxy.get_failure = lambda path: None
    track_job(workspace)
    assert len(console.skip_reasons) == 1
    assert_complete_log(proxy.uri, proxy.experiment_name)


def test_server_without_logged_models_gets_everything_else(proxy, workspace, track_job, assert_complete_log):
    proxy.get_failure = lambda path: "logged-models" in path and 404
    track_job(workspace)
    assert (
        len(console.skip_reasons) == 1
        and "logged-models" in console.skip_reasons[0]
        and "<" not in console.skip_reasons[0]
    )
    proxy.get_failure = lambda path: None
    assert_complete_log(proxy.uri, proxy.experiment_name, models=[])
