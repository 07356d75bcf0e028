"""Trains one method with several seeds. This imports torch and MLflow."""

from collections.abc import Sequence

from unsal.flows.evaluation.seeds import build_seed_rows, select_comparable_runs
from unsal.flows.jobs.job import Job
from unsal.flows.pipelines.rounds import CollapseError
from unsal.flows.pipelines.training import prepare_workspace, train_model
from unsal.flows.runtime.console import log_skipped, logger
from unsal.flows.runtime.observer import get_observer, mark_stage
from unsal.flows.tracking.seeds import log_seed_summary
from unsal.learner.errors import LearnerError
from unsal.storage.errors import InputError
from unsal.storage.run_records import RunRecord


def train_seeds(jobs: Sequence[Job]) -> list[str]:
    """Train the jobs of `replicate_job`, and return the names of the averaged runs. Raise InputError if all fail."""
    with prepare_workspace(*jobs):
        finished = [record for job in reversed(jobs) if (record := _train_seed(job))][::-1]
        if not (records := select_comparable_runs(finished)):
            raise InputError(f"No model: each of the {len(jobs)} seeds has failed")
        for record in finished:
            if record not in records:
                logger.warning(f"Left out of the mean: {record.name}, which has an earlier revision of the equations")
        if rows := build_seed_rows(records):
            get_observer().publish_scores(f"{len(records)} seeds", rows)
            log_seed_summary(jobs[0].workspace, records)
        return [record.name for record in records]


@mark_stage("train seed {job.settings.seed}")
def _train_seed(job: Job) -> RunRecord | None:
    """Return the finished record, or None after a collapse or divergence, so that the other seeds still run."""
    try:
        with train_model(job) as (run, _, _):
            return run.record
    except (CollapseError, LearnerError) as error:
        log_skipped(error, f"Seed {job.settings.seed} has failed, and is left out of the mean")
        return None
