"""The MLflow runs of one training: a parent run, and a child run for each round."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from mlflow.entities import Metric, Run

from unsal.flows.tracking.artifacts import PICTURES_NAME, REPORT_DIRECTORY, ROUND_IMAGE_NAME
from unsal.flows.tracking.backend import get_external_uri
from unsal.flows.tracking.datasets import build_dataset_inputs
from unsal.flows.tracking.experiment import Experiment, prefix_metrics
from unsal.flows.tracking.failures import tolerate_failure
from unsal.flows.tracking.ui_address import format_run_route, read_origin
from unsal.storage.run_records import RoundRecord, RunRecord
from unsal.storage.workspace import Workspace


class Tracker(Experiment):
    """Logs the run of `record`. The methods defined here report a failure of MLflow and never raise it."""

    def __init__(self, workspace: Workspace, record: RunRecord) -> None:
        super().__init__(workspace)
        self.record, self._was_finished = record, bool(record.finished)

    @cached_property
    def run_id(self) -> str:
        """The ID of the parent run."""
        return self._get_run().info.run_id

    @contextmanager
    def track_status(self) -> Iterator[None]:
        """Set the run's status to RUNNING during the block, and then to FINISHED, FAILED or KILLED."""
        self._set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            self._set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self._set_status("FINISHED")

    @tolerate_failure
    def _set_status(self, status: str) -> None:
        if status == "RUNNING":
            self.client.update_run(self.run_id, status)
        else:  # repeating a finished command must not extend the duration
            end_time = self.client.get_run(self.run_id).info.end_time if self._was_finished else None
            self.client.set_terminated(self.run_id, status, end_time)

    @tolerate_failure
    def log_round(self, round_record: RoundRecord, render_image: Callable[[int], np.ndarray]) -> None:
        """Log what the round's child run lacks. Repeat the call when there are new scores, or after a failure."""
        round_number, child = round_record.number, self._get_run(round_record)
        child_id = child.info.run_id
        if child.info.run_name == f"round {round_number}":  # as unsal 0.1.0 named it
            self.client.update_run(child_id, name=self._format_child_name(round_number))
        metrics = {**round_record.statistics, "seconds": round_record.seconds}
        if round_record.losses:  # an update without new corrections does not train
            metrics["loss"] = round_record.losses[-1]
        if self.record.update and (validation := self.record.update.validation):
            metrics |= {"held_out_iou": validation.iou, "parent_held_out_iou": validation.parent_iou}
        for set_name, scored_set in self.record.sets.items():
            if scores := scored_set.rounds.get(round_number):
                metrics |= prefix_metrics(set_name, scores.metrics | {"trained_on": scored_set.trained_on})
        new_metrics = {key: value for key, value in metrics.items() if child.data.metrics.get(key) != value}
        if round_record.is_kept:  # before the child, whose metrics mark them as logged
            self.log_metrics(self.run_id, new_metrics, round_number)
        self.log_metrics(child_id, new_metrics, round_number)
        for key, losses in (("epoch_loss", round_record.losses), ("epoch_valid_loss", round_record.valid_losses)):
            if key not in child.data.metrics:
                history = [Metric(key, loss, child.info.start_time, epoch) for epoch, loss in enumerate(losses, 1)]
                self.client.log_batch(child_id, metrics=history)
        self.client.set_tag(child_id, "verdict", round_record.verdict)
        self.client.set_terminated(child_id, end_time=child.info.start_time + round(round_record.seconds * 1000))
        for run_id in (self.run_id, child_id):  # MLflow ignores the inputs that a run already has
            self.client.log_inputs(run_id, build_dataset_inputs(self.record))
        # Last, since the artifact store may fail while the tracking store works.
        if ROUND_IMAGE_NAME not in (artifact.path for artifact in self.client.list_artifacts(child_id)):
            self.client.log_image(child_id, render_image(round_number), ROUND_IMAGE_NAME)

    @tolerate_failure
    def log_labellers(self) -> None:
        """Log each labeller's scores as `<set>/<labeller>/<metric>`."""
        for set_name, scored_set in self.record.sets.items():
            for labeller, scores in scored_set.labellers.items():
                metrics = {f"{labeller}/{key}": value for key, value in scores.metrics.items()}
                self.log_metrics(self.run_id, prefix_metrics(set_name, metrics))

    @tolerate_failure
    def log_report(self, page_path: Path) -> None:
        """Log the page, and its image directory as one archive, since a server needs a request for each file."""
        self.client.log_artifact(self.run_id, str(page_path), REPORT_DIRECTORY)
        with TemporaryDirectory() as directory:
            with zipfile.ZipFile(zip_path := Path(directory, PICTURES_NAME), "w", strict_timestamps=False) as archive:
                for path in sorted(page_path.with_suffix("").glob("*.jpg")):
                    archive.write(path, path.relative_to(page_path.parent))
            self.client.log_artifact(self.run_id, str(zip_path), REPORT_DIRECTORY)

    def get_run_link(self) -> tuple[str, str | None]:
        """Return the URL of the run in MLflow's UI, and the instruction for opening it if one is needed."""
        route, uri = self._get_route() or "", get_external_uri() or ""
        if uri.startswith("http"):
            return f"{uri.partition('?')[0].rstrip('/')}/{route}", None
        advice = "First open the URL that `unsal ui` prints for this run's workspace."
        return f"{read_origin(self.workspace)}/{route}", advice

    @tolerate_failure
    def _get_route(self) -> str:
        return format_run_route(self.experiment_id, self.run_id)

    def _get_run(self, round_record: RoundRecord | None = None) -> Run:
        """Return the child run of `round_record`, or by default the parent run. A missing run is created."""
        round_number = round_record.number if round_record else 0
        tags = {"unsal.run": self.record.name, "unsal.id": self.record.id, "unsal.round": str(round_number)}
        params = {**self.record.settings, "method": self.record.method, "data_fingerprint": self.record.fingerprint}
        params |= self.record.get_lineage()
        if not round_record:
            return self.get_or_create_run(self.record.name, tags, params)
        name, params = self._format_child_name(round_number), params | {"round": round_number}
        return self.get_or_create_run(name, tags, params, self.run_id, round_record.seconds)

    def _format_child_name(self, round_number: int) -> str:
        return f"round {round_number} of {self.record.name}"  # the UI truncates the end of a name
