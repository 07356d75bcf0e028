"""A workspace's MLflow experiment."""

import os
import re
import time
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import version

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from unsal.flows.tracking import backend
from unsal.storage.run_records import load_run_records
from unsal.storage.workspace import Workspace

VERSIONED_PACKAGES = ("unsal", "torch", "timm", "numpy", "numba", "zarr", "dask", "prefect", "mlflow")


class Experiment:
    """Finds runs by their tags, so that resumed work continues in them. It connects on first use, not when created."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @cached_property
    def client(self) -> MlflowClient:
        return backend.open_tracking_store(self.workspace)

    @cached_property
    def experiment_id(self) -> str:
        """The ID of the experiment. The first access also marks the workspace's interrupted runs as killed."""
        experiment_id = self._get_or_create_experiment()
        # The caller holds the workspace's lock, so no other process can be running one of its runs.
        record_ids = {record.id for record in load_run_records(self.workspace).values()}
        for run in self.client.search_runs([experiment_id], "status = 'RUNNING'"):
            if not backend.get_external_uri() or run.data.tags.get("unsal.id") in record_ids:
                self.client.set_terminated(run.info.run_id, "KILLED")
        return experiment_id

    def _get_or_create_experiment(self) -> str:
        if backend.get_external_uri() and (experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return experiment_id
        if not (experiment := self.client.get_experiment_by_name(name := backend.get_experiment_name())):
            return self.client.create_experiment(name, backend.get_artifact_location(self.workspace))
        if experiment.lifecycle_stage == "deleted":  # in MLflow's UI; its name stays reserved
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def get_or_create_run(
        self,
        name: str,
        tags: Mapping[str, str],
        params: Mapping[str, object],
        parent_id: str | None = None,
        elapsed_seconds: float = 0,
    ) -> Run:
        """Return the run with `tags`, or a new one that started `elapsed_seconds` ago.

        `tags` go into a query unescaped, so must hold no user input.
        """
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        if not (run := next(iter(self.client.search_runs([self.experiment_id], query)), None)):
            tags = {**tags, **{f"version.{package}": version(package) for package in VERSIONED_PACKAGES}}
            if parent_id:
                tags["mlflow.parentRunId"] = parent_id
            start_time = int((time.time() - elapsed_seconds) * 1000)
            run = self.client.create_run(self.experiment_id, start_time, tags, name)
        if params and not run.data.params:
            self.client.log_batch(run.info.run_id, params=[Param(key, str(value)) for key, value in params.items()])
        return run

    def get_or_create_summary(self, name: str, tags: Mapping[str, str], parent_id: str | None = None) -> str:
        """Return the ID of a finished run of no duration, for results that belong to no single training."""
        run = self.get_or_create_run(name, tags, {}, parent_id)
        self.client.set_terminated(run.info.run_id, end_time=run.info.start_time)
        return run.info.run_id

    def log_changed_metrics(self, run_id: str, metrics: Mapping[str, float]) -> None:
        logged = self.client.get_run(run_id).data.metrics
        self.log_metrics(run_id, {key: value for key, value in metrics.items() if logged.get(key) != value})

    def log_metrics(self, run_id: str, metrics: Mapping[str, float], step: int = 0) -> None:
        timestamp = int(time.time() * 1000)
        self.client.log_batch(run_id, metrics=[Metric(key, value, timestamp, step) for key, value in metrics.items()])


def prefix_metrics(set_name: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return `metrics` keyed by `<set_name>/<key>`, with `set_name` reduced to the characters that MLflow allows."""
    prefix = re.sub(r"[^\w-]+", "_", set_name)[-150:]
    return {f"{prefix}/{key}": value for key, value in metrics.items()}
