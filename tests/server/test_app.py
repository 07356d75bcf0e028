"""What every server shares: the token, the Host and Origin checks, security headers and error responses."""

from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

from unsal.flows.runtime.http_listener import open_listener
from unsal.server.app import create_app
from unsal.storage.errors import InputError, WorkspaceBusyError


@pytest.fixture(scope="module")
def server(serve_in_thread):
    app = create_app("Test")

    @app.get("/")
    def get_count(count: int = 0):
        if count:
            raise (InputError if count == 1 else WorkspaceBusyError)("Two\nlines")
        return count

    with serve_in_thread(app) as listener_and_client:
        yield listener_and_client


def test_token_is_required_and_is_exchanged_for_a_cookie(server):
    listener, _ = server
    with httpx.Client(base_url=listener.origin, trust_env=False) as client:
        for path in ("/", "/?token=", "/?token=é", "/missing"):
            assert client.get(path).status_code == 401
        assert client.get("/", headers={"Authorization": f"Bearer {listener.token[:-1]}"}).status_code == 401
        cookie_attributes = set(client.get(listener.login_url).headers["set-cookie"].split("; "))
        assert {f"unsal-{listener.port}={listener.token}", "HttpOnly", "SameSite=strict"} <= cookie_attributes
        assert client.get("/").status_code == 200


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # an SSH tunnel
        ({"Host": "localhost"}, 200),
        ({"Host": "localhost.example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(server, headers, expected_status):
    assert server[1].get("/", headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    ("count", "expected_status", "expected_detail"),
    [(1, 400, "Two lines"), (2, 409, "Two lines"), ("x", 422, "query.count: Input should be a valid integer")],
)
def test_error_is_one_line_with_security_headers(server, count, expected_status, expected_detail):
    response = server[1].get("/", params={"count": count})
    assert response.status_code == expected_status and response.json()["detail"].startswith(expected_detail)
    assert response.headers["content-security-policy"].startswith("default-src 'self'")


@pytest.mark.parametrize("body_size", [0, 30_000_000])
def test_client_without_keep_alive_reads_an_early_refusal(server, body_size):
    with closing(HTTPConnection(server[0].host, server[0].port, timeout=60)) as connection:
        connection.request("POST", "/", bytes(body_size), {"Connection": "close"})
        with connection.getresponse() as response:
            assert response.status == 401 and b"Bearer" in response.read()


def test_busy_port_is_an_input_error(server):
    with pytest.raises(InputError, match=f"Port {server[0].port} is in use"), open_listener(server[0].port):
        pass
