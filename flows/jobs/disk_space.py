"""The check that a job fits on the workspace's disk. The sizes are typical of ordinary photos."""

import shutil

from unsal.flows.jobs.job import Job
from unsal.storage.errors import InputError
from unsal.storage.store.labels import LabelStore

# Compressed bytes per grid pixel.
PHOTO_BYTES, NOISY_MAPS_BYTES = 2.8, 0.8
SHARP_ROUND_BYTES, SOFT_ROUND_BYTES = 0.45, 1.2

MASK_BYTES_PER_PIXEL, OUTPUT_BYTES_PER_PHOTO = 0.02, 40_000
WEIGHT_COPIES = 6  # two checkpoints with the optimiser's state, the last round's weights, and MLflow's


def check_disk_space(
    job: Job, photo_count: int, round_count: int, weight_bytes: int, *, label_bytes: float = 0, run_name: str = ""
) -> int:
    """Return the bytes that the remaining work needs, or raise InputError if the disk has fewer free.

    That work is `label_bytes` of labels, `round_count` rounds on `photo_count` photos, the copies of a network of
    `weight_bytes`, and any masks and report. Files that the run `run_name` has already written are deducted.
    """
    workspace = job.workspace
    run_bytes = sum(file.stat().st_size for file in (workspace.runs / run_name).glob("*")) if run_name else 0
    required_bytes = int(label_bytes + _estimate_round_bytes(job, photo_count, round_count))
    required_bytes += max(0, WEIGHT_COPIES * weight_bytes - run_bytes) + _estimate_output_bytes(job, run_name)
    if required_bytes > (free_bytes := shutil.disk_usage(workspace.root).free):
        raise InputError(
            f"This job needs about {required_bytes / 1e6:,.0f} MB in {workspace.root}, and the disk has "
            f"{free_bytes / 1e6:,.0f} MB free: free some disk space, or choose another workspace"
        )
    return required_bytes


def estimate_label_bytes(job: Job) -> float:
    """Estimate the bytes that labelling the job's photos adds to a local store."""
    if job.workspace.store_url:
        return 0
    stored_pixels = 0
    if labels := LabelStore.open_if_exists(job.workspace.store):
        # An unreadable photo never gets its maps, and must not make a finished run look like a new one.
        entries = labels.read_entries() if job.workspace.runs.exists() else labels.read_finished_entries()
        stored_pixels = len(entries) * labels.grid_size**2
    return max(0, len(job.inventory.photos) * job.grid_size**2 - stored_pixels) * (PHOTO_BYTES + NOISY_MAPS_BYTES)


def _estimate_round_bytes(job: Job, photo_count: int, round_count: int) -> float:
    if job.workspace.store_url:
        return 0
    is_sharp = job.method.uses_setting("network") and job.settings.network == "dino"
    sample_size = min(photo_count, job.settings.max_photos or photo_count)
    return sample_size * round_count * job.grid_size**2 * (SHARP_ROUND_BYTES if is_sharp else SOFT_ROUND_BYTES)


def _estimate_output_bytes(job: Job, run_name: str) -> int:
    """Estimate the bytes that masks and report still need, which is 0 once the report exists."""
    if not job.writes_masks or (run_name and job.workspace.get_page_path(run_name).exists()):
        return 0
    photos = job.inventory.photos
    total = sum(entry.height * entry.width * MASK_BYTES_PER_PIXEL + OUTPUT_BYTES_PER_PHOTO for entry in photos)
    written = sum(file.stat().st_size for file in (job.workspace.masks / run_name).rglob("*.png")) if run_name else 0
    return max(0, int(total) - written)
