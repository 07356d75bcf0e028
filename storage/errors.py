"""The errors for invalid user input, and the redaction of credentials in messages."""

import re


class InputError(Exception):
    """Invalid user input. The message is one line that names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


class WorkspaceBusyError(InputError):
    """Another job holds the workspace's lock or its store's lease."""


def may_contain_secret(url: str) -> bool:
    """Return whether `url` has user information or a query. It needs no scheme: a Dask address may have none."""
    return "@" in url or "?" in url


def redact_secrets(text: str) -> str:
    """Replace the user, password and query of each URL in `text` by `***`. A `?` without `key=` is part of a name."""
    text = re.sub(r"(?<=://)(?:[^\s/]*:\S*|[^\s/]*)@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"/=]+=[^\s'\"]*", r"\1***", text)
