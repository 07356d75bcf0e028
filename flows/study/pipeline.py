"""The study pipeline: label once, train each method, and compare them in one report."""

from unsal.flows.config.settings import Overrides, Preset
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.environment import suspend_gc
from unsal.flows.study.maps import score_map_files
from unsal.flows.study.plan import StudyPlan


def run_study(
    workspace: str,
    photos: str,
    test: list[str] | None = None,
    preset: Preset = "default",
    settings: Overrides = None,
    ucf_train: str | None = None,
    maps: dict[str, str] | None = None,
    seeds: int = 1,
) -> str:
    """Compare the rounds with the baselines, UCF, the labellers and `maps`. Return the tables as text."""
    plan = StudyPlan(photos, workspace, test, preset, settings, ucf_train, maps, seeds)
    for note in plan.notes:
        logger.info(note)
    map_scores = {  # before training, because unreadable maps are an input error
        name: {title: score_map_files(f"{name} on {title}", map_paths) for title, map_paths in maps_by_set.items()}
        for name, maps_by_set in plan.maps.items()
    }
    with suspend_gc():  # torch and MLflow load only after the input is validated
        from unsal.flows.study.stages import execute_plan

    return execute_plan(plan, map_scores)
