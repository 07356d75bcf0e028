"""The Prefect flows, at the entry points that their deployments name."""

from collections.abc import Callable
from functools import wraps

from prefect import Flow

from unsal.flows.jobs.cluster.local import limit_threads_to_quota
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.orchestration.observer import format_flow_run_name, observe_flow_run
from unsal.flows.orchestration.parameters import describe_signature
from unsal.flows.pipelines import commands
from unsal.flows.runtime.console import configure_logging
from unsal.flows.study.pipeline import run_study


def create_flow[**P, R](name: str, pipeline: Callable[P, R]) -> Flow[P, R]:
    """Return a flow with the parameters and the docstring of `pipeline`, whose stages become its tasks."""

    @wraps(pipeline)
    def run_pipeline(*args: P.args, **kwargs: P.kwargs) -> R:
        limit_threads_to_quota()  # a pipeline imports torch only when it is called
        configure_logging()
        with observe_flow_run():
            return pipeline(*args, **kwargs)

    run_pipeline.__signature__ = describe_signature(pipeline)  # type: ignore[attr-defined]
    return Flow(run_pipeline, name=name, flow_run_name=format_flow_run_name)


run = create_flow("run", commands.run_pipeline)
label = create_flow("label", label_directory)
rounds = create_flow("rounds", commands.train_unsupervised)
supervised = create_flow("supervised", commands.train_supervised)
update = create_flow("update", commands.update_model)
study = create_flow("study", run_study)
predict = create_flow("predict", commands.predict_masks)
