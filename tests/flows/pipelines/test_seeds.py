"""`unsal train --seeds`."""

import statistics

import pytest

from unsal.cli.commands import train
from unsal.flows.jobs.job import Job
from unsal.flows.jobs.seeds import replicate_job
from unsal.flows.pipelines.commands import train_supervised, train_unsupervised
from unsal.flows.study.pipeline import run_study
from unsal.flows.tracking.experiment import Experiment
from unsal.flows.training.dataset import load_dataset
from unsal.storage.errors import InputError
from unsal.storage.run_records import load_run_records
from unsal.storage.workspace import Workspace


def test_seeds_share_the_split_and_the_sample_that_a_seed_alone_changes(tmp_path, make_shapes):
    photos = str(make_shapes(tmp_path / "photos", 24))

    def create_job(**settings):
        return Job(photos, str(tmp_path / "workspace"), settings=settings | {"max_photos": 6}, method="bl3")

    def describe_photos(job):
        return [photo.split for photo in job.collection.photos], load_dataset(job).entries

    first, second = replicate_job(create_job(seed=5), 2)
    explicit = create_job(seed=6, split_seed=5)
    assert first.settings == create_job(seed=5, split_seed=5).settings and second.settings == explicit.settings
    assert describe_photos(first) == describe_photos(second) == describe_photos(explicit)
    assert all(a != b for a, b in zip(describe_photos(first), describe_photos(create_job(seed=6)), strict=True))


@pytest.mark.parametrize("pipeline", [train_unsupervised, train_supervised, run_study])
@pytest.mark.parametrize(
    ("seed", "seed_count", "message"),
    [(0, 0, "from 1 to 100"), (0, 101, "from 1 to 100"), (2**32 - 1, 2, "seed cannot")],
)
def test_invalid_seeds_fail_before_the_workspace_is_created(tmp_path, make_shapes, pipeline, seed, seed_count, message):
    photos = str(make_shapes(tmp_path / "photos", 1))
    with pytest.raises(InputError, match=message):
        pipeline(str(tmp_path / "workspace"), photos, settings={"seed": seed}, seeds=seed_count)
    assert not (tmp_path / "workspace").exists()


@pytest.mark.integration
def test_train_reports_the_mean_and_deviation_and_reuses_the_plain_run(tmp_path, make_shapes, tiny_paper, capsys):
    photos, root = str(make_shapes(tmp_path / "photos", 6)), str(tmp_path / "workspace")
    plain_name = train_supervised(root, photos, **tiny_paper)
    assignments = [f"{key}={value}" for key, value in tiny_paper["settings"].items()]
    train(photos, "bl3", workspace=root, preset="paper", assignments=assignments, seed_count=2)

    workspace = Workspace.from_path(root)
    second, first = sorted(load_run_records(workspace).values(), key=lambda record: record.requested)
    assert (first.name, second.settings["seed"], second.fingerprint) == (plain_name, 1, first.fingerprint)
    errors = [record.sets["train split"].rounds[1].metrics["mae"] for record in (first, second)]
    mean, deviation = statistics.mean(errors), statistics.stdev(errors)
    text = capsys.readouterr().out
    assert (
        deviation > 0
        and f"{mean:.3f}" in text.partition(" mean")[2]
        and f"{deviation:.3f}" in text.partition(" std")[2]
    )
    experiment = Experiment(workspace)
    (summary,) = experiment.client.search_runs([experiment.experiment_id], "tags.`unsal.seeds` != ''")
    assert summary.info.run_name == f"{plain_name} mean of 2 seeds"
    assert [summary.data.metrics[f"train_split/{key}"] for key in ("mae", "mae_std")] == pytest.approx(
        [mean, deviation]
    )
