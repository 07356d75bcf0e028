"""The FastAPI app that each server starts from: security headers, and errors as one line of JSON."""

from dataclasses import dataclass
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unsal.flows.runtime.errors import flatten_message
from unsal.learner.errors import LearnerError
from unsal.storage.errors import InputError, WorkspaceBusyError

DEFAULT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(title: str, openapi_url: str | None = None) -> FastAPI:
    """Return an app without routes. `Listener.serve_app` adds authentication.

    An error's body is `{"detail": message}`. Its status is 409 for WorkspaceBusyError, 422 for an invalid parameter,
    and 400 for any other InputError or LearnerError.
    """
    # FastAPI's own documentation pages load scripts from other hosts.
    app = FastAPI(title=title, version=version("unsal"), openapi_url=openapi_url, docs_url=None, redoc_url=None)
    app.add_middleware(_DefaultHeadersMiddleware)
    for error_type in (InputError, LearnerError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _create_error_response)
    return app


async def _create_error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"}, 422)
    return JSONResponse({"detail": flatten_message(error)}, 409 if isinstance(error, WorkspaceBusyError) else 400)


@dataclass
class _DefaultHeadersMiddleware:
    """Adds each of DEFAULT_HEADERS that a response lacks."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self.app(scope, receive, send_with_headers)
