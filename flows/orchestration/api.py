"""The user's Prefect API, if there is one. Prefect takes a second to import, so this module imports it lazily."""

import os
from pathlib import Path

from unsal.flows.runtime.errors import flatten_message
from unsal.storage.errors import InputError

# Prefect can get an API URL only through these, and through profiles.toml in its home directory.
SETTINGS_VARIABLES = {"PREFECT_API_URL", "PREFECT_PROFILE", "PREFECT_PROFILES_PATH"}
SETTINGS_FILES = (".env", "prefect.toml", "pyproject.toml")


def get_api_url() -> str | None:
    """Return the API URL in Prefect's settings, which are loaded only if one of their sources exists."""
    profiles = Path(os.environ.get("PREFECT_HOME") or "~/.prefect", "profiles.toml").expanduser()
    has_variable = any(name.upper() in SETTINGS_VARIABLES for name in os.environ)
    if not has_variable and not any(path.exists() for path in (profiles, *map(Path, SETTINGS_FILES))):
        return None
    try:
        from prefect.settings import get_current_settings

        return get_current_settings().api.url
    except ValueError as error:
        raise InputError(f"Prefect's settings are invalid: {flatten_message(error)[:300]}") from None


def check_api(url: str) -> None:
    """Raise InputError if a request fails. Prefect's client sends it, with its credentials, CA file and proxies."""
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        cause = f"HTTP {status}" if status else flatten_message(error)[:200]
        if status in (401, 403):
            problem = f"The Prefect server at {url} denies access"
            advice = "set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud"
        elif isinstance(error, OSError) or "CERTIFICATE_VERIFY_FAILED" in cause:  # OSError: an unreadable file
            problem = f"The certificate of the Prefect server at {url} cannot be verified"
            advice = "set PREFECT_API_SSL_CERT_FILE to the certificate file of its authority"
        else:
            problem = f"No Prefect server answers at {url}"
            advice = "start it, or correct or unset PREFECT_API_URL, which should end in /api"
        raise InputError(f"{problem} ({cause}): {advice}") from None
