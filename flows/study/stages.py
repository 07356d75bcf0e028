"""The study's training and reporting stages. Imports torch and MLflow."""

from itertools import chain

from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.jobs.job import Job
from unsal.flows.pipelines.training import prepare_workspace, train_model
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.observer import mark_stage
from unsal.flows.study.page import write_study_page
from unsal.flows.study.plan import StudyPlan
from unsal.flows.study.results import MethodResult, ScoresByRow, StudyResults
from unsal.flows.study.tracking import log_study
from unsal.flows.training.run import Run
from unsal.learner.errors import LearnerError
from unsal.storage.errors import InputError


def execute_plan(plan: StudyPlan, map_scores: ScoresByRow) -> str:
    """Label the photos, train each method and publish the report. Return the summary text."""
    with prepare_workspace(*chain.from_iterable(plan.seed_jobs.values())):
        method_results = {
            name: [_train_method(job, plan) for job in reversed(jobs)][::-1] for name, jobs in plan.seed_jobs.items()
        }
        return _publish_report(StudyResults(plan, method_results, map_scores))


@mark_stage("train {job.method.name}")
def _train_method(job: Job, plan: StudyPlan) -> MethodResult:
    """Train one method. A collapse or divergence is returned as a result, so that the other methods still run."""
    try:
        with train_model(job) as (_, scorer, _):
            return _build_result(scorer, plan)
    except (InputError, LearnerError) as error:
        logger.info(f"{job.method.title} failed. {error}")
        run = Run(job)  # reloaded, because the failed run's record may hold scores of an uncommitted round
        scorer = RunScorer(job, run.dataset, run.record)
        scorer.score_labellers()  # a run scores them only when it finishes
        run.record.save(job.workspace)
        return _build_result(scorer, plan, str(error))


@mark_stage("report")
def _publish_report(results: StudyResults) -> str:
    page_path = write_study_page(results)
    log_study(results, page_path)
    return results.format_summary(page_path)


def _build_result(scorer: RunScorer, plan: StudyPlan, error: str | None = None) -> MethodResult:
    """Match sets by their photos, because a run may store a set under another name, or reuse a name."""
    sets = {
        photo_set.title: scorer.record.sets[name]
        for photo_set in plan.sets
        for name, truths in scorer.sets.items()
        if truths.keys() <= photo_set.truths.keys()
    }
    latest_revision = scorer.job.method.build_stages(scorer.job.settings)[0].network_config.revision
    return MethodResult(scorer.record, sets, error, is_outdated=scorer.record.revision < latest_revision)
