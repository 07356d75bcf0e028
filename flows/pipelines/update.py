"""The update pipeline: a new run that continues from the default run. This imports torch and MLflow."""

from unsal.flows.jobs.update import UpdateJob
from unsal.flows.labelling.pipeline import label_photos
from unsal.flows.pipelines import training
from unsal.flows.pipelines.run_removal import finish_removals
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.observer import get_observer
from unsal.flows.tracking.backend import check_tracking
from unsal.flows.training.corrections import CorrectedDataset
from unsal.flows.training.run import Run
from unsal.flows.training.update_driver import UpdateDriver
from unsal.handcrafted import LABELLERS
from unsal.learner.data.token_cache import clear_token_cache
from unsal.learner.devices import select_device
from unsal.storage.default_run import select_default_run
from unsal.storage.digests import try_compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.outputs.manifest import read_manifest
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore


def run_update(job: UpdateJob) -> str:
    """Return the name of the new run, which becomes the default unless it is worse than its parent.

    With no new correction and no new photo, return the parent's name. Either way, the masks of the default run are
    synchronised with the job's photos.
    """
    select_device(job.settings.device)
    check_tracking()
    with job.lock_workspace(), get_observer().track_workspace(job.workspace.root):
        finish_removals(job.workspace)
        _check_labellers(job)
        label_photos(job)
        dataset = CorrectedDataset(job)
        _log_missing_photos(job)
        if not dataset.entries:
            logger.info(f"Nothing to learn: there is no new correction or photo since {job.parent.name}")
            if job.test_collections:
                logger.info("Not scored: --test applies only to an update that makes a new run")
            _synchronise_parent(job)
            return job.parent.name
        _exclude_corrected_truths(job, dataset)
        with training.train_model(job, UpdateDriver(job, dataset)) as (run, _, tracker):
            training.write_masks(job, run.record, run)
            training.publish_report(run, tracker)
        if run.record.update and run.record.update.is_worse:
            _synchronise_parent(job, run)
        else:
            select_default_run(job.workspace, run.record)
        if not job.settings.keep_cache:
            clear_token_cache(job.workspace.cache)
        return run.record.name


def _synchronise_parent(job: UpdateJob, run: Run | None = None) -> None:
    """Record the job's photo directory in the parent, and synchronise its masks. `run` supplies the token cache."""
    parent = find_finished_run(job.workspace, job.parent.name)  # `job.parent` was read without the workspace lock
    parent.photo_directory = str(job.photo_directory)
    parent.save(job.workspace)
    training.write_masks(job, parent, run)


def _log_missing_photos(job: UpdateJob) -> None:
    """Log the photos in the parent's mask directory that the job lacks, as when it names only the new ones."""
    digests = {entry.digest for entry in job.inventory.photos}
    entries = read_manifest(job.workspace.masks / job.parent.name).values()
    if names := [entry.image for entry in entries if entry.source and entry.source not in digests]:
        logger.info(
            f"Left out with any corrections, since not in {job.photo_directory}: "
            f"{len(names):,} photos of {job.parent.name}, such as {names[0]}"
        )


def _check_labellers(job: UpdateJob) -> None:
    """Raise InputError if labelling would discard the stored maps of custom labellers."""
    labels = LabelStore.open_if_exists(job.workspace.store)
    custom_names = [name for name in labels.labellers if name not in LABELLERS] if labels else []
    if custom_names and not job.custom_labellers.names:
        raise InputError(f"The store has maps of {', '.join(custom_names)}: name them with the setting own_labellers")


def _exclude_corrected_truths(job: UpdateJob, dataset: CorrectedDataset) -> None:
    """Remove the photos whose corrections the model learns from all sets that are scored."""
    corrected = [photo for photo in job.truths if try_compute_file_digest(photo.path) in dataset.update.corrections]
    for photo in corrected:
        del job.truths[photo]
    if corrected:
        logger.info(f"Not scored: {len(corrected):,} corrected photos")
