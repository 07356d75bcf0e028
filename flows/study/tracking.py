"""A study in MLflow: a run for its tables and page, and a tagged run for each row."""

from pathlib import Path

from unsal.flows.evaluation.seeds import add_std_suffix
from unsal.flows.study.results import Row, StudyResults
from unsal.flows.tracking.experiment import Experiment, prefix_metrics
from unsal.flows.tracking.failures import tolerate_failure
from unsal.flows.tracking.tracker import Tracker
from unsal.storage.digests import compute_fingerprint


@tolerate_failure
def log_study(results: StudyResults, page_path: Path) -> None:
    """Log the rows, tables and page. All rows get the same metric names, whatever their runs call the sets."""
    workspace = results.plan.workspace
    experiment = Experiment(workspace)
    client = experiment.client

    def create_finished_run(name: str, part: str, parent_id: str | None = None) -> str:
        return experiment.get_or_create_summary(name, {"unsal.study": results.name, "unsal.part": part}, parent_id)

    study_run_id = create_finished_run(results.name, "report")
    for row in results.rows:
        if len(row.records) == 1:
            run_id = Tracker(workspace, row.records[0]).run_id
        else:
            run_id = create_finished_run(row.name, compute_fingerprint(row.name), study_run_id)
        if len(row.records) > 1:
            client.set_tag(run_id, "unsal.runs", ", ".join(record.name for record in row.records))
        client.set_tag(run_id, "unsal.study", results.name)
        client.set_tag(run_id, "unsal.row", row.name)
        client.set_tag(run_id, "unsal.remarks", ", ".join(row.remarks))
        experiment.log_changed_metrics(run_id, _build_metrics(row))
    if results.set_sizes:
        for number, table in enumerate(results.tables, start=1):
            client.log_text(study_run_id, results.render_table(table, "csv") + "\n", f"table-{number}.csv")
    client.log_artifact(study_run_id, str(page_path))


def _build_metrics(row: Row) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for title, scores in row.scores.items():
        extras = {"trained_on": row.trained_on.get(title, 0)} | add_std_suffix(row.get_deviations(title))
        metrics |= prefix_metrics(title, scores.metrics | extras)
    return {f"study/{key}": value for key, value in metrics.items()}
