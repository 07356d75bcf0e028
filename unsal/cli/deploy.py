"""The command `unsal deploy`."""

from typer import Typer

from unsal.flows.orchestration.api import check_api, get_api_url
from unsal.flows.runtime.environment import suspend_gc
from unsal.storage.errors import InputError

app = Typer(rich_markup_mode=None)


@app.command()
def deploy() -> None:
    """Create the Prefect work pool, and register the flows as deployments."""
    with suspend_gc():
        if not (api_url := get_api_url()):
            raise InputError(
                "No Prefect API is configured: start a server, and set PREFECT_API_URL, such as to "
                "http://127.0.0.1:4200/api"
            )
        check_api(api_url)
        from unsal.flows.orchestration.deployments import WORK_POOL_NAME, register_deployments

    print(f"Deployments: {', '.join(register_deployments())}")
    print(f"Start a worker with: prefect worker start --pool {WORK_POOL_NAME}")
