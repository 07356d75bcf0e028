"""The parent and child runs of a training."""

from datetime import UTC, datetime

import pytest

from unsal.flows.tracking.tracker import Tracker
from unsal.storage.run_records import ScoredSet, load_run_records

pytestmark = pytest.mark.integration


def list_runs(tracker):
    """Return the parent run, and then the child runs."""
    return tracker.client.search_runs([tracker.experiment_id], order_by=["tags.`unsal.round`"])


def test_child_runs_have_their_parents_name_their_duration_and_their_data_set(copied_workspace):
    parent, *children = list_runs(Tracker(copied_workspace, load_run_records(copied_workspace)["tiny"]))
    assert [child.info.run_name for child in children] == ["round 1 of tiny", "round 2 of tiny"]
    assert [child.info.end_time - child.info.start_time for child in children] == [90_000] * 2
    assert all(child.info.end_time <= parent.info.end_time for child in children)
    for run in (parent, *children):
        assert [(item.dataset.name, item.dataset.digest) for item in run.inputs.dataset_inputs] == [("cats", "f00d")]


def test_repeated_job_updates_the_children_of_the_last_release_and_keeps_the_parents_duration(
    copied_workspace, track_job
):
    record = load_run_records(copied_workspace)["tiny"]
    record.finished = datetime.now(UTC)
    record.sets["dogs"] = ScoredSet(fingerprint="beef", trained_on=0)
    record.save(copied_workspace)
    parent, *children = list_runs(tracker := Tracker(copied_workspace, record))
    for child, name in zip(children, ("round 1", "renamed by the user"), strict=True):
        tracker.client.update_run(child.info.run_id, name=name)
        tracker.client.set_terminated(child.info.run_id, end_time=child.info.start_time)
    runs = list_runs(track_job(copied_workspace))
    assert [run.info.run_name for run in runs] == ["tiny", "round 1 of tiny", "renamed by the user"]
    assert [run.info.end_time for run in runs] == [run.info.end_time for run in (parent, *children)]
    for run in runs:
        contexts = sorted((item.dataset.name, item.tags[0].value) for item in run.inputs.dataset_inputs)
        assert contexts == [("cats", "training"), ("dogs", "eval")]


def test_failure_of_the_job_itself_is_raised(copied_workspace):
    tracker = Tracker(copied_workspace, load_run_records(copied_workspace)["tiny"])
    with pytest.raises(ZeroDivisionError), tracker.track_status():
        raise ZeroDivisionError
    assert tracker.client.get_run(tracker.run_id).info.status == "FAILED"
