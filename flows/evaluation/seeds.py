"""The mean and the standard deviation of the scores of runs that differ only in their seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from unsal.storage.run_records import RunRecord, SetScores

COUNT_METRIC = "images"


def select_comparable_runs(records: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the finished `records` with the latest revision of the equations among them."""
    finished = [record for record in records if record.finished]
    latest_revision = max((record.revision for record in finished), default=None)
    return [record for record in finished if record.revision == latest_revision]


def average_scores(samples: Sequence[SetScores]) -> SetScores:
    """Return the mean of each metric, and the mean precision and recall at each threshold."""
    return SetScores(
        metrics={key: fmean(values) for key, values in _collect_metrics(samples).items()},
        precision=list(map(fmean, zip(*(sample.precision for sample in samples), strict=True))),
        recall=list(map(fmean, zip(*(sample.recall for sample in samples), strict=True))),
    )


def compute_deviations(samples: Sequence[SetScores]) -> dict[str, float]:
    """Return each metric's sample standard deviation, with divisor n - 1. A single sample has none."""
    metrics = _collect_metrics(samples) if len(samples) > 1 else {}
    return {key: float(np.std(values, ddof=1)) for key, values in metrics.items() if key != COUNT_METRIC}


def add_std_suffix(deviations: Mapping[str, float]) -> dict[str, float]:
    """Return `deviations` under their keys in CSV and MLflow."""
    return {f"{key}_std": value for key, value in deviations.items()}


def collect_final_scores(records: Sequence[RunRecord]) -> dict[str, list[SetScores]]:
    """Return the scores of each record's model, for each set on which all are scored.

    Sets are matched by fingerprint, since an earlier command may have stored one under another name.
    """
    scores_by_record = [
        {item.fingerprint: item.rounds.get(record.kept_rounds[-1].number) for item in record.sets.values()}
        for record in records
    ]
    samples_by_set = {
        title: [sample for scores in scores_by_record if (sample := scores.get(scored_set.fingerprint))]
        for title, scored_set in records[0].sets.items()
    }
    return {title: samples for title, samples in samples_by_set.items() if len(samples) == len(records)}


def build_seed_rows(records: Sequence[RunRecord]) -> list[dict[str, Any]]:
    """Return the rows of the score table: for each set, each seed's model, their mean and their deviation."""
    rows = []
    for name, samples in collect_final_scores(records).items():
        lines = {str(record.settings["seed"]): sample.metrics for record, sample in zip(records, samples, strict=True)}
        if deviations := compute_deviations(samples):
            lines |= {"mean": average_scores(samples).metrics, "std": deviations}
        trained_on, count = records[0].sets[name].trained_on, int(samples[0].metrics[COUNT_METRIC])
        title = f"{name} ({trained_on} trained on)" if trained_on else name
        rows += [{"set": title, "seed": seed, **metrics, COUNT_METRIC: count} for seed, metrics in lines.items()]
    return rows


def _collect_metrics(samples: Sequence[SetScores]) -> dict[str, list[float]]:
    keys = [key for key in samples[0].metrics if all(key in sample.metrics for sample in samples)]
    return {key: [sample.metrics[key] for sample in samples] for key in keys}
