"""The loop over a run's rounds: refine labels, train, predict, update the variance, score."""

import time
from functools import partial

from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.runtime.console import logger
from unsal.flows.runtime.observer import mark_stage
from unsal.flows.tracking.logged_model import log_model
from unsal.flows.tracking.round_image import render_round_image
from unsal.flows.tracking.tracker import Tracker
from unsal.flows.training.driver import RoundDriver
from unsal.flows.training.run import Run
from unsal.learner.model import Model
from unsal.learner.stopping import classify_round
from unsal.storage.errors import InputError
from unsal.storage.run_records import RoundRecord

DROP_REASONS = {
    "collapsed": "most of its masks are empty or full",
    "drifted": "its masks have drifted from those of the first round",
}


class CollapseError(InputError):
    """The first round is dropped, so the run has no model."""


def run_rounds(driver: RoundDriver, scorer: RunScorer, tracker: Tracker) -> None:
    """Train, score and log the remaining rounds, and finish the run. Raise CollapseError if no round is kept."""
    run = driver.run
    record, dataset = run.record, run.dataset
    train_count, valid_count = len(dataset.train_indices), len(dataset.valid_indices)
    logger.info(f"Run {record.name}: {train_count:,} photos to train on, {valid_count:,} held out")
    while (stage_index := run.find_next_stage()) is not None:
        start_time, stage, number = time.monotonic(), run.stages[stage_index], run.round_number
        network = driver.start_round(stage)
        epochs = driver.train_network(stage, network)
        statistics = driver.predict_photos(stage, network)
        history = [kept_round.statistics for kept_round in record.kept_rounds]
        round_record = RoundRecord(
            number=number,
            stage=stage_index,
            network=network.config.kind,
            verdict=classify_round(statistics, history, adaptive=stage.adaptive),
            statistics=statistics,
            losses=[epoch.loss for epoch in epochs],
            valid_losses=[epoch.valid_loss for epoch in epochs if epoch.valid_loss is not None],
            seconds=time.monotonic() - start_time,
        )
        model = Model(network, dataset.grid_size, driver.token_cache)
        _score_round(scorer, model, number)
        run.commit_round(round_record, model)
        tracker.log_round(round_record, partial(render_round_image, dataset, run.store))
        if not round_record.is_kept:
            logger.info(f"Round {number} is dropped: {DROP_REASONS[round_record.verdict]}")
    if not record.kept_rounds:
        raise CollapseError(
            f"No model: in the first round, {DROP_REASONS['collapsed']}. Check the noisy maps and the settings"
        )
    _finish_run(run, scorer, tracker)


@mark_stage("score round {round_number}")
def _score_round(scorer: RunScorer, model: Model, round_number: int) -> None:
    scorer.score_model(model, round_number)


@mark_stage("finish")
def _finish_run(run: Run, scorer: RunScorer, tracker: Tracker) -> None:
    record = run.record
    if not record.finished:
        run.finish()
    if not scorer.has_scores(final_round := record.kept_rounds[-1].number):
        scorer.score_model(run.load_model().cast_for_inference(), final_round)
    scorer.score_labellers()
    record.save(run.workspace)
    scorer.score_training_photos()
    for round_record in record.rounds:  # logs what a crash left out, and the scores on new test sets
        tracker.log_round(round_record, partial(render_round_image, run.dataset, run.store))
    tracker.log_labellers()
    log_model(tracker, run.workspace.get_model_path(record.name))
