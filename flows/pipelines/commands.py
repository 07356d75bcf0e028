"""The pipelines behind commands and flows, which take absolute paths.

Each validates its parameters before it imports torch and MLflow, so that invalid input fails in about a second.
"""

from unsal.flows.config.methods import SupervisedMethodName, UnsupervisedMethodName
from unsal.flows.config.settings import Overrides, Preset
from unsal.flows.inference.options import BLUR, Format, Kind, OutputOptions, parse_colour, read_background
from unsal.flows.jobs.job import Job, require_absolute_path
from unsal.flows.jobs.seeds import check_seed_count, replicate_job
from unsal.flows.jobs.update import UpdateJob
from unsal.flows.runtime.environment import suspend_gc
from unsal.learner.quality import DEFAULT_QUALITY, Quality
from unsal.storage.workspace import Workspace


def run_pipeline(
    workspace: str,
    photos: str | None = None,
    test: list[str] | None = None,
    preset: Preset = "default",
    settings: Overrides = None,
) -> str:
    """Label, train in rounds, write a mask for each photo, score and report. Returns the run's name."""
    return _execute_job(Job(photos, workspace, test, preset, settings, writes_masks=True))


def train_unsupervised(
    workspace: str,
    photos: str | None = None,
    test: list[str] | None = None,
    preset: Preset = "default",
    settings: Overrides = None,
    method: UnsupervisedMethodName = "rounds",
    seeds: int = 1,
) -> str | list[str]:
    """Train without true masks, by default on the workspace's photos. Returns the run's name, or a list for seeds."""
    check_seed_count(seeds)
    return _execute_seeds(Job(photos, workspace, test, preset, settings, method), seeds)


def train_supervised(
    workspace: str,
    photos: str,
    test: list[str] | None = None,
    preset: Preset = "default",
    settings: Overrides = None,
    method: SupervisedMethodName = "bl3",
    seeds: int = 1,
) -> str | list[str]:
    """Train on true masks, classes or fixations, by the setting `task`. Returns the run's name, or a list for seeds."""
    check_seed_count(seeds)
    return _execute_seeds(Job(photos, workspace, test, preset, settings, method), seeds)


def update_model(
    workspace: str, photos: str | None = None, test: list[str] | None = None, settings: Overrides = None
) -> str:
    """Continue from the default run with the corrections and any new photos. Returns the run's name."""
    job = UpdateJob(photos, workspace, test, settings)
    with suspend_gc():
        from unsal.flows.pipelines.update import run_update

    return run_update(job)


def predict_masks(
    workspace: str,
    photos: str,
    out: str,
    model: str | None = None,
    kind: Kind | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    quality: Quality = DEFAULT_QUALITY,
    threshold: float | None = None,
    background: str | None = None,
    crop: bool = False,
    margin: str | int | None = None,
    format: Format | None = None,
) -> int:
    """Write a mask or a cut-out for each photo, and return their number."""
    from unsal.flows.inference.destination import select_format

    model_workspace = Workspace.from_path(require_absolute_path(workspace, "workspace"))
    source, output_path = require_absolute_path(photos, "photos"), require_absolute_path(out, "out")
    if background and background != BLUR and not parse_colour(background):
        require_absolute_path(background, f"background, unless it is {BLUR} or a colour,")
    image_format = select_format(output_path, format)
    options = OutputOptions(kind, quality, threshold, read_background(background or None), crop, margin, image_format)
    with suspend_gc():
        from unsal.flows.inference.masks import write_predictions

    return write_predictions(
        source, output_path, model_workspace, model, options, scheduler=scheduler, overwrite=overwrite
    )


def _execute_seeds(job: Job, seed_count: int) -> str | list[str]:
    if seed_count == 1:
        return _execute_job(job)
    jobs = replicate_job(job, seed_count)
    with suspend_gc():
        from unsal.flows.pipelines.seeds import train_seeds

    return train_seeds(jobs)


def _execute_job(job: Job) -> str:
    with suspend_gc():
        from unsal.flows.pipelines import training

    with training.prepare_workspace(job), training.train_model(job) as (run, _, tracker):
        if job.writes_masks:
            training.write_masks(job, run.record, run)
            training.publish_report(run, tracker)
        return run.record.name
