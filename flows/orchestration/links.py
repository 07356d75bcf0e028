"""Links from flow runs to `unsal ui`, whose port may change after they are published. Imports Prefect lazily."""

import re
from pathlib import Path

from unsal.flows.orchestration.api import get_api_url
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.errors import flatten_message
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import redact_secrets

TIMEOUT_SECONDS = 5
_LINK_ORIGIN = re.compile(r"(?<=\]\()http://127\.0\.0\.1:\d+")


def get_link_key(root: Path) -> str:
    """Return the artifact key of the links to the UI of the workspace at `root`."""
    return f"mlflow-{compute_fingerprint(str(root))}"


def update_mlflow_links(root: Path, origin: str) -> None:
    """Point the workspace's links at `origin`, if a Prefect API is configured. A failure is only logged."""
    try:
        if get_api_url():
            _replace_origins(get_link_key(root), origin)
    except Exception as error:  # the UI works without Prefect
        logger.warning("The links in Prefect are not updated: %s", redact_secrets(flatten_message(error))[:200])


def _replace_origins(key: str, origin: str) -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import ArtifactUpdate
    from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    key_filter, offset = ArtifactFilter(key=ArtifactFilterKey(any_=[key])), 0
    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client({"timeout": TIMEOUT_SECONDS}, sync_client=True) as client,
    ):
        while links := client.read_artifacts(artifact_filter=key_filter, offset=offset):
            offset += len(links)
            for link in links:
                if (markdown := _LINK_ORIGIN.sub(origin, str(link.data))) != link.data:
                    client.update_artifact(link.id, ArtifactUpdate(data=markdown))
