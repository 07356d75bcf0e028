"""ASGI middleware that admits only same-origin requests with a token."""

from dataclasses import dataclass
from secrets import compare_digest
from typing import Literal

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

type SameSite = Literal["strict", "lax"]


@dataclass
class TokenMiddleware:
    """Accepts `token` as a bearer token or as a cookie, which a request for `/?token=` receives.

    `host_names` are the accepted names in the Host header, with any port. None accepts every name.
    """

    app: ASGIApp
    token: str
    cookie_name: str
    same_site: SameSite
    host_names: tuple[str, ...] | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._intercept_request(HTTPConnection(scope)) or self.app
        await handler(scope, receive, send)

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return the response to send instead of the app's, if any."""
        host = request.headers.get("host", "")
        if self.host_names and not {host, host.rpartition(":")[0]} & set(self.host_names):
            return JSONResponse({"detail": f"The Host header must be one of {', '.join(self.host_names)}"}, 403)
        # To SameSite and to MLflow's CORS rules, a page on another port of this host is trusted.
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "Cross-origin requests are refused"}, 403)
        if request.scope["path"] == "/" and self._is_valid_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)  # the browser keeps the fragment
            response.set_cookie(self.cookie_name, self.token, httponly=True, samesite=self.same_site)
            return response
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_valid_token(bearer_token) or self._is_valid_token(request.cookies.get(self.cookie_name, "")):
            return None
        message = "Open the URL that unsal has printed, or send its token in the header 'Authorization: Bearer TOKEN'"
        return JSONResponse({"detail": message}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_valid_token(self, candidate: str) -> bool:
        return compare_digest(candidate.encode(), self.token.encode())
