"""The socket and token of an HTTP server, and running an ASGI app on them."""

import errno
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from unsal.flows.runtime.http_authentication import SameSite, TokenMiddleware
from unsal.flows.runtime.http_lingering import LingeringCloseMiddleware
from unsal.storage.errors import InputError

LOOPBACK_HOST = "127.0.0.1"
SHUTDOWN_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Listener:
    """A listening socket, and the token that its clients must send."""

    server_socket: socket.socket
    token: str = field(repr=False)

    @property
    def host(self) -> str:
        """The bound address, as written in a URL."""
        address = self.server_socket.getsockname()[0]
        return f"[{address}]" if ":" in address else address

    @property
    def port(self) -> int:
        return self.server_socket.getsockname()[1]

    @property
    def origin(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def login_url(self) -> str:
        """The URL that gives a browser the token's cookie."""
        return f"{self.origin}/?token={self.token}"

    def create_server(
        self, app: ASGIApp, same_site: SameSite = "strict", shutdown_timeout: int = SHUTDOWN_TIMEOUT_SECONDS
    ) -> uvicorn.Server:
        """Return a server of `app` behind the token. It sends no lifespan events."""
        host_names = (self.host, "localhost") if is_loopback(self.host) else None
        # Browsers share cookies among a host's ports.
        app = LingeringCloseMiddleware(TokenMiddleware(app, self.token, f"unsal-{self.port}", same_site, host_names))
        return uvicorn.Server(
            uvicorn.Config(
                app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=shutdown_timeout
            )
        )

    def serve_app(
        self,
        app: ASGIApp,
        message: str,
        same_site: SameSite = "strict",
        shutdown_timeout: int = SHUTDOWN_TIMEOUT_SECONDS,
    ) -> None:
        """Print `message`, and serve `app` until SIGINT or SIGTERM. Open requests then get `shutdown_timeout` s."""
        server = self.create_server(app, same_site, shutdown_timeout)
        with suppress(KeyboardInterrupt):
            print(f"{message} (Ctrl-C stops it)", flush=True)
            server.run([self.server_socket])


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def open_listener(port: int, host: str = LOOPBACK_HOST, token: str | None = None) -> Iterator[Listener]:
    """Listen on `port`, or on any free port if it is 0. The default `token` is random. Raises InputError."""
    try:
        server_socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if cause := {errno.EACCES: "needs privileges", errno.EADDRINUSE: "is in use"}.get(error.errno or 0):
            raise InputError(f"Port {port} {cause}: choose another with --port") from None
        raise InputError(f"Cannot listen on {host!r}: it must be an address of this machine") from None
    with server_socket:
        # asyncio sets this only if `proto` is IPPROTO_TCP. Without it, a response's body waits 40 ms for an ACK.
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Listener(server_socket, token or secrets.token_urlsafe())
