"""The label pipeline: synchronise the store's photos and noisy maps with a directory."""

from contextlib import closing
from functools import partial

from unsal import handcrafted
from unsal.flows.config.settings import Overrides, Preset
from unsal.flows.jobs.cluster.batches import map_batches
from unsal.flows.jobs.disk_space import check_disk_space, estimate_label_bytes
from unsal.flows.jobs.job import Job
from unsal.flows.labelling.workers import PendingPhoto, compute_labellers_digest, label_shard
from unsal.flows.runtime.console import log_skipped, logger, show_progress
from unsal.flows.runtime.observer import get_observer, mark_stage
from unsal.storage.errors import InputError
from unsal.storage.store.labels import LabelStore
from unsal.storage.store.layout import SHARD_SIZE, list_shards


def label_directory(workspace: str, photos: str, preset: Preset = "default", settings: Overrides = None) -> int:
    """Compute the four noisy maps of each photo, and return the number of photos that have them."""
    job = Job(photos, workspace, preset=preset, settings=settings)
    with job.lock_workspace(), get_observer().track_workspace(job.workspace.root):
        return label_photos(job)


@mark_stage()
def label_photos(job: Job, round_count: int = 0, weight_bytes: int = 0) -> int:
    """Label the photos that the store lacks, and return the number of photos with maps.

    New photos make a new run, so the disk must also fit the `round_count` rounds and the network of `weight_bytes`
    that follow. Raise InputError if it does not, or if no photo is readable.
    """
    assert job.collection
    photos, failures = job.inventory.photos, list(job.inventory.failures)
    if label_bytes := estimate_label_bytes(job):
        check_disk_space(job, len(photos), round_count, weight_bytes, label_bytes=label_bytes)
    logger.info(job.collection.format_summary())
    if photos:
        failures += _update_store(job)
        for failure in failures:
            log_skipped(failure)
    if not (labelled_count := len(job.collection.photos) - len(failures)):
        raise InputError(f"None of the photos can be read: {failures[0]}")
    logger.info(f"Noisy maps: {labelled_count:,} photos" + (f", {len(failures):,} skipped" if failures else ""))
    return labelled_count


def _update_store(job: Job) -> list[str]:
    """Assign a row to each photo, label the unfinished rows, and return the error message of each failed photo."""
    photos, custom_labellers, location = job.inventory.photos, job.custom_labellers, str(job.workspace.store)
    if duplicates := set(custom_labellers.names) & set(handcrafted.LABELLERS):
        raise InputError(f"unsal already has a labeller called {duplicates.pop()}: rename your function or directory")
    names = [*handcrafted.LABELLERS, *custom_labellers.names]
    labels = LabelStore.open_or_create(location, job.grid_size, names, compute_labellers_digest(custom_labellers))
    pending = {
        row: PendingPhoto(row, entry, photos[entry].path, job.inventory.precomputed_maps[entry])
        for row, entry in labels.assign_rows(list(photos)).items()
    }
    labels.photo_directory = str(job.photo_directory)
    if not pending:
        return []
    batches = ([pending[row] for row in shard if row in pending] for shard in list_shards(len(photos)))
    batch_results = map_batches(
        partial(label_shard, location, custom_labellers),
        [batch for batch in batches if batch],
        worker_count=job.settings.workers,
        scheduler=job.settings.scheduler,
        isolated=len(photos) > SHARD_SIZE,  # the only pending photo may be one that killed every worker last time
    )
    failures = []
    with closing(batch_results), show_progress("Labelling", len(pending)) as advance:
        for results in batch_results:
            labels.mark_done([photo.row for photo, error in results if not error])
            failures += [str(error) for _, error in results if error]
            advance(len(results))
    return failures
