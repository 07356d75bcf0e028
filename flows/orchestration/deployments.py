"""Registration of the flows without a checkout. A test keeps it equal to prefect.yaml."""

from contextlib import suppress
from importlib.metadata import version
from typing import Any

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from unsal.flows.orchestration import flows

WORK_POOL_NAME = "unsal"
WORKER_VARIABLES = {"DO_NOT_TRACK": "1", "PYTHONSAFEPATH": "1"}


def register_deployments() -> list[str]:
    """Create the work pool if it is missing, and create or update a deployment of each flow. Return their names."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(WorkPoolCreate(name=WORK_POOL_NAME, type="process", base_job_template=template))
        return [_register_flow(client, flow) for flow in vars(flows).values() if isinstance(flow, Flow)]


def _register_flow(client: SyncPrefectClient, flow: Flow[..., Any]) -> str:
    """Return the deployment's name. An update keeps the user's pool, queue, schedules, parameters and variables."""
    full_name = f"{flow.name}/{flow.name}"
    fields: dict[str, Any] = {
        "entrypoint": f"{flows.__name__}.{flow.name}",
        "description": flow.description,
        "version": version("unsal"),
        "parameter_openapi_schema": flow.parameters.model_dump(exclude_unset=True),
    }
    try:
        deployment = client.read_deployment_by_name(full_name)
    except ObjectNotFound:
        fields |= {"job_variables": {"env": WORKER_VARIABLES}, "pull_steps": [], "enforce_parameter_schema": True}
        queue_name = "labelling" if flow is flows.label else "training"
        fields |= {"work_pool_name": WORK_POOL_NAME, "work_queue_name": queue_name}
        client.create_deployment(client.create_flow(flow), flow.name, **fields)
    else:
        job_variables = deployment.job_variables or {}
        job_variables["env"] = WORKER_VARIABLES | (job_variables.get("env") or {})
        client.update_deployment(deployment.id, DeploymentUpdate(job_variables=job_variables, **fields))
    return full_name
