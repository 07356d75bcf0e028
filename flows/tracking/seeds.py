"""The MLflow run that summarises several seeds of one training."""

from collections.abc import Sequence

from unsal.flows.evaluation.seeds import add_std_suffix, average_scores, collect_final_scores, compute_deviations
from unsal.flows.tracking.experiment import Experiment, prefix_metrics
from unsal.flows.tracking.failures import tolerate_failure
from unsal.storage.digests import compute_fingerprint
from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace


@tolerate_failure
def log_seed_summary(workspace: Workspace, records: Sequence[RunRecord]) -> None:
    """Log the mean of the models' scores as `<set>/<metric>`, and their deviation as `<set>/<metric>_std`."""
    experiment, tags = Experiment(workspace), {"unsal.seeds": compute_fingerprint([record.id for record in records])}
    run_id = experiment.get_or_create_summary(f"{records[0].name} mean of {len(records)} seeds", tags)
    experiment.client.set_tag(run_id, "unsal.runs", ", ".join(record.name for record in records))
    for title, samples in collect_final_scores(records).items():
        metrics = average_scores(samples).metrics | add_std_suffix(compute_deviations(samples))
        experiment.log_changed_metrics(run_id, prefix_metrics(title, metrics))
