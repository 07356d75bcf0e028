import threading
from contextlib import contextmanager

import httpx
import pytest

from unsal.flows.runtime.http_listener import open_listener


@pytest.fixture(scope="session")
def serve_in_thread():
    """A context manager that serves an app on a free port, and yields its Listener and an authenticated client."""

    @contextmanager
    def serve_app(app):
        with open_listener(0) as listener:
            server = listener.create_server(app)
            thread = threading.Thread(target=server.run, args=([listener.server_socket.dup()],))
            thread.start()
            headers = {"Authorization": f"Bearer {listener.token}"}
            try:
                with httpx.Client(base_url=listener.origin, headers=headers, trust_env=False, timeout=120) as client:
                    yield listener, client
            finally:
                server.should_exit = True
                thread.join()

    return serve_app
