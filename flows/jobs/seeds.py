"""The jobs of `--seeds N`, which differ only in the seed of their training."""

from copy import copy

from unsal.flows.config.settings import resolve_settings
from unsal.flows.jobs.job import Job
from unsal.storage.errors import InputError

MAX_SEED_COUNT = 100


def check_seed_count(seed_count: int) -> None:
    if not 1 <= seed_count <= MAX_SEED_COUNT:
        raise InputError(f"Parameter seeds must be from 1 to {MAX_SEED_COUNT}, and not {seed_count}")


def replicate_job(job: Job, seed_count: int) -> list[Job]:
    """Return `job`, and a copy with its split and sample for each of the next `seed_count - 1` seeds.

    Train them in reverse order, so that the run of `job` is the latest, and the default run is the same for any count.
    """
    jobs, settings = [job], job.settings
    for seed in range(settings.seed + 1, settings.seed + seed_count):
        overrides = settings.model_dump() | {"seed": seed, "split_seed": settings.get_split_seed()}
        jobs.append(replica := copy(job))
        replica.settings = resolve_settings(settings.preset, overrides)
    return jobs
