"""The stages around the rounds, which the training pipelines and the study share. This imports torch and MLflow."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import timm

from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.inference.run_masks import update_run_masks
from unsal.flows.jobs.job import Job
from unsal.flows.jobs.process_group import start_process_group
from unsal.flows.labelling.pipeline import label_photos
from unsal.flows.pipelines.rounds import run_rounds
from unsal.flows.pipelines.run_removal import finish_removals
from unsal.flows.report import write_report
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.observer import get_observer, mark_stage
from unsal.flows.tracking.backend import check_tracking
from unsal.flows.tracking.tracker import Tracker
from unsal.flows.training.driver import RoundDriver, open_token_cache
from unsal.flows.training.run import Run
from unsal.learner.data.token_cache import clear_token_cache
from unsal.learner.devices import select_device
from unsal.learner.networks import NETWORKS, build_network
from unsal.storage.default_run import describe_latest_link_problem, update_latest_link
from unsal.storage.errors import InputError
from unsal.storage.run_records import RunRecord


@contextmanager
def prepare_workspace(job: Job, *other_jobs: Job) -> Iterator[None]:
    """Check the networks and MLflow, lock the workspace, and label the photos. Clear the token cache at the end."""
    weight_bytes, jobs = _check_network(job), (job, *other_jobs)
    for other_job in other_jobs:
        if other_job.method.weights_setting != job.method.weights_setting:  # otherwise it has the same backbone
            _check_network(other_job)
    check_tracking()
    with job.lock_workspace(), get_observer().track_workspace(job.workspace.root):
        finish_removals(job.workspace)
        if job.collection and not job.method.is_supervised:
            stages = [stage for planned in jobs for stage in planned.method.build_stages(planned.settings)]
            label_photos(job, sum(stage.max_rounds for stage in stages), weight_bytes)
        with start_process_group(job.settings.processes, job.settings.device):
            yield
        if not job.settings.keep_cache:
            clear_token_cache(job.workspace.cache)


@contextmanager
def train_model(job: Job, driver: RoundDriver | None = None) -> Iterator[tuple[Run, RunScorer, Tracker]]:
    """Run the job's remaining rounds, and keep its MLflow run open for the body of the `with` block."""
    driver = driver or RoundDriver(job, Run(job))
    run = driver.run
    tracker = Tracker(job.workspace, run.record)
    with tracker.track_status():
        get_observer().publish_link(run.record.name, *tracker.get_run_link())
        run_rounds(driver, scorer := RunScorer(job, run.dataset, run.record), tracker)
        get_observer().publish_scores(run.record.name, run.record.get_score_rows())
        yield run, scorer, tracker


@mark_stage("masks")
def write_masks(job: Job, record: RunRecord, run: Run | None = None) -> None:
    """Synchronise the masks of `record` with the job's photos. `run` supplies the token cache."""
    assert job.collection
    photos, settings = job.collection.photos, job.settings
    open_cache = partial(open_token_cache, run, keep_others=settings.keep_cache) if run else None
    parent_name = record.update.parent if record.update else None
    update_run_masks(job.workspace, record.name, photos, settings.device, settings.scheduler, open_cache, parent_name)
    update_latest_link(job.workspace)
    if problem := describe_latest_link_problem(job.workspace):
        logger.info(problem)


@mark_stage("report")
def publish_report(run: Run, tracker: Tracker) -> None:
    tracker.log_report(write_report(run.workspace, run.record))


def _check_network(job: Job) -> int:
    """Fail before labelling if the device, backbone or weights are unavailable. Return the weights' size in bytes."""
    select_device(job.settings.device)
    config = job.method.build_stages(job.settings)[0].network_config
    pattern = NETWORKS[config.kind].backbone_pattern
    if config.backbone not in (choices := timm.list_pretrained(pattern)):
        raise InputError(
            f"Setting backbone cannot be {config.backbone!r} with network {job.settings.network}: choose one of "
            f"timm's {pattern}, such as {', '.join(difflib.get_close_matches(config.backbone, choices, cutoff=0))}"
        )
    return build_network(config, job.method.get_weights_file(job.settings) or True).weight_bytes
