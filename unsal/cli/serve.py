"""The command `unsal serve`."""

import os
import re
import sys
from typing import Annotated, Literal

from typer import Option, Typer

from unsal.cli import launch, options
from unsal.server.prediction.limits import Limits
from unsal.storage.errors import InputError

TOKEN_VARIABLE = "UNSAL_TOKEN"
SHUTDOWN_TIMEOUT_SECONDS = 30

app = Typer(rich_markup_mode=None)


@app.command()
def serve(
    model: options.Model = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help=f"Any but loopback needs a token in {TOKEN_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8000,
    max_megabytes: Annotated[int, Option(min=1, help="Of a request's body.")] = Limits.max_megabytes,
    max_megapixels: Annotated[int, Option(min=1, help="Of an uploaded image.")] = Limits.max_megapixels,
    max_queue: Annotated[int, Option(min=0, help="Requests that may wait. More get 503.")] = Limits.max_queue,
    upload_timeout: Annotated[
        float, Option(min=0.1, metavar="SECONDS", help="For a stalled or very slow upload.")
    ] = Limits.upload_timeout,
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Option()] = "auto",
    workspace: options.Workspace = options.DEFAULT_WORKSPACE,
) -> None:
    """Serve a model over HTTP: POST a photo, get its mask or cut-out."""
    from unsal.flows.runtime.http_listener import is_loopback, open_listener
    from unsal.storage.run_records import find_model_file

    if not (token := _read_token()) and not is_loopback(host):
        raise InputError(f"--host {host} is not loopback, so set {TOKEN_VARIABLE}, such as to $(openssl rand -hex 32)")
    model_path = find_model_file(launch.open_workspace(workspace), model)
    limits = Limits(max_megabytes, max_megapixels, max_queue, upload_timeout)
    with open_listener(port, host, token) as listener:
        with launch.prepare_imports():
            from unsal.flows.inference.loading import load_model
            from unsal.learner.threads import divide_threads
            from unsal.server.prediction.routes import create_prediction_app

        loaded_model = load_model(model_path, device)
        print(f"Model: {model_path}", file=sys.stderr)
        # The user's own token is long-lived, so it stays out of logs.
        message = _format_usage(listener.origin, f"${TOKEN_VARIABLE}" if token else listener.token)
        with divide_threads(loaded_model.device) as thread_count:
            prediction_app = create_prediction_app(loaded_model, thread_count, limits)
            listener.serve_app(prediction_app, message, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS)


def _read_token() -> str | None:
    """Return the token that the user has set, if any. It must be valid in a header, a cookie and a URL."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise InputError(f"{TOKEN_VARIABLE} must have at least 16 characters, all of them letters, digits, - or _")
    return token or None


def _format_usage(origin: str, token: str) -> str:
    return (
        f'Try: curl -f -H "Authorization: Bearer {token}" -F photo=@photo.jpg -o mask.png {origin}/predict\n'
        f"The API is at {origin}/?token={token}"
    )
