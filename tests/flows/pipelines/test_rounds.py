"""The training pipelines, with real Dask, zarr and MLflow."""

import shutil
from contextlib import contextmanager
from importlib.metadata import version

import numpy as np
import pytest
import torch
import xarray
from mlflow import MlflowClient
from PIL import Image
from safetensors.torch import load_file
from zarr.storage import LocalStore

from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.jobs.job import Job
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.pipelines.commands import run_pipeline, train_supervised, train_unsupervised
from unsal.flows.tracking.backend import get_tracking_uri
from unsal.flows.training.run import Run
from unsal.learner import networks, trainer
from unsal.learner.model import Model
from unsal.storage.errors import InputError
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.rounds import RoundStore
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration

TINY_DEFAULT = {"preset": "default", "settings": {"size": 56, "rounds": 2, "tuned_views": 8, "workers": 1}}


def open_store(workspace):
    return xarray.open_datatree(workspace / "store.zarr", engine="zarr", consolidated=False)


def assert_same_weights(first, second):
    first, second = (load_file(next(path.glob("runs/*/model.safetensors"))) for path in (first, second))
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


def load_mlflow_runs(workspace):
    client = MlflowClient(get_tracking_uri(Workspace.from_path(workspace)))
    runs = client.search_runs([client.get_experiment_by_name("unsal").experiment_id])
    return client, {run.info.run_name: run for run in runs}


def record_store_reads_outside_scorer(monkeypatch):
    """Return a set that collects the key of each read from a local store, unless RunScorer makes it."""
    keys, read_key = set(), LocalStore.get
    active_calls = []

    def read_and_record(store, key, *arguments, **options):
        if not active_calls:
            keys.add(key)
        return read_key(store, key, *arguments, **options)

    @contextmanager
    def suspend_recording():
        active_calls.append(None)
        yield
        active_calls.pop()

    monkeypatch.setattr(LocalStore, "get", read_and_record)
    for name in ("score_model", "score_training_photos"):
        monkeypatch.setattr(RunScorer, name, suspend_recording()(getattr(RunScorer, name)))
    return keys


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_true_masks_do_not_affect_unsupervised_weights(preset, make_shapes, tiny_paper, tmp_path, monkeypatch):
    monkeypatch.setattr("unsal.learner.recipes.PROBE_VIEWS", 96)
    options = tiny_paper if preset == "paper" else TINY_DEFAULT
    photos = make_shapes(tmp_path / "shapes", 5)
    (photos / "train.txt").write_text("000\n001\n002\n")
    (photos / "valid.txt").write_text("003\n")
    label_directory(str(tmp_path / "true"), str(photos), **options)
    for name in ("scrambled", "deleted"):
        shutil.copytree(tmp_path / "true", tmp_path / name)

    unscored_keys = record_store_reads_outside_scorer(monkeypatch)
    train_unsupervised(str(tmp_path / "true"), str(photos), **options)
    for mask in (photos / "masks").iterdir():
        Image.fromarray(np.random.default_rng(0).random((90, 120)) > 0.5).save(mask)
    train_unsupervised(str(tmp_path / "scrambled"), str(photos), **options)
    shutil.rmtree(photos / "masks")
    train_unsupervised(str(tmp_path / "deleted"), str(photos), **options)

    assert {key.partition("/")[0] for key in unscored_keys} & {"labels", "runs", "evaluation"} == {"labels", "runs"}
    assert_same_weights(tmp_path / "true", tmp_path / "scrambled")
    assert_same_weights(tmp_path / "true", tmp_path / "deleted")
    record = find_finished_run(Workspace.from_path(tmp_path / "true"))
    assert list(record.sets) == ["test split"]
    store = open_store(tmp_path / "true")
    assert "images/004.jpg" not in store[f"runs/{record.name}"].image
    assert "evaluation" not in open_store(tmp_path / "deleted")

    run, scores = store[f"runs/{record.name}"], store[f"evaluation/{record.name}/training"]
    assert run.attrs["settings"] == record.settings and run.attrs["seed"] == 0
    assert (run.attrs["version"], run.attrs["date"][:10]) == (version("unsal"), str(record.created.date()))
    low, high = run.prediction.min(("y", "x")), run.prediction.max(("y", "x"))
    errors = abs((run.prediction - low) / (high - low) - (scores.truth > 0.5)).mean(("y", "x"))
    assert scores.mae.shape == (len(record.rounds), 4)
    np.testing.assert_allclose(scores.mae, errors, atol=0.01)


def test_stored_photos_are_scored_by_stored_splits_for_any_seed(make_shapes, tmp_path):
    photos, workspace = make_shapes(tmp_path / "shapes", 30), str(tmp_path / "w")
    label_directory(workspace, str(photos))
    for file in list(photos.glob("*/*")):
        file.rename(file.with_name(f"new {file.name}"))
    run = Run(job := Job(None, workspace, settings={"seed": 1}))
    ((title, scored),) = RunScorer(job, run.dataset, run.record).sets.items()
    assert title == "valid split"
    assert {photo.name.replace("new ", "") for photo in scored} == {
        run.dataset.entries[index].image for index in run.dataset.valid_indices
    }


def test_paper_rounds_follow_equation_7_and_resume_identically(make_shapes, tiny_paper, tmp_path, monkeypatch):
    photos = make_shapes(tmp_path / "shapes", 6)
    reference, interrupted = tmp_path / "reference", tmp_path / "interrupted"
    label_directory(str(reference), str(photos), **tiny_paper)
    shutil.copytree(reference, interrupted)
    name = train_unsupervised(str(reference), test=[str(photos)], **tiny_paper)

    run, noisy = open_store(reference)[f"runs/{name}"], open_store(reference)["labels"].noisy
    expected = 0
    for round_number in (1, 2):
        empirical = ((noisy - run.prediction.sel(round=round_number)) ** 2).mean("labeller")
        expected = expected + 0.01 * (empirical - expected)
        np.testing.assert_allclose(run.variance.sel(round=round_number), expected, rtol=0.01, atol=6e-5)
    assert find_finished_run(Workspace.from_path(reference)).sets["shapes"].trained_on == 6

    # After an epoch, within the variance update, and just before a round is recorded.
    for target, attribute in ((trainer, "_save_checkpoint"), (RoundStore, "write_shard"), (Model, "save")):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):

            def call_and_fail(*arguments, original=getattr(target, attribute)):  # noqa: B008
                original(*arguments)
                raise OSError("No space left on device")

            patch.setattr(target, attribute, call_and_fail)
            train_unsupervised(str(interrupted), **tiny_paper)
    assert train_unsupervised(str(interrupted), **tiny_paper) == name
    assert_same_weights(reference, interrupted)
    for group in ("labels", "runs"):
        xarray.testing.assert_equal(open_store(reference)[group], open_store(interrupted)[group])
    statuses = {title: run.info.status for title, run in load_mlflow_runs(interrupted)[1].items()}
    assert statuses == dict.fromkeys((name, f"round 1 of {name}", f"round 2 of {name}"), "FINISHED")


def test_drifted_round_is_not_final_model(make_shapes, tmp_path, monkeypatch):
    verdicts = iter(["moving", "drifted"])
    monkeypatch.setattr("unsal.flows.pipelines.rounds.classify_round", lambda *_, **__: next(verdicts))
    name = train_unsupervised(
        str(tmp_path / "w"), str(make_shapes(tmp_path / "shapes", 3)), None, "quick", {"size": 56}
    )
    run = open_store(tmp_path / "w")[f"runs/{name}"]
    assert (run.attrs["final_round"], run.sizes["round"]) == (1, 2)
    model = Model.load(tmp_path / "w" / "runs" / name / "model.safetensors")
    prediction = model.predict(open_store(tmp_path / "w")["labels"].photo[0].values, "fast")
    errors = [float(abs(run.prediction[index, 0] - prediction.map).mean()) for index in range(2)]
    assert errors[0] < min(errors[1], 0.002)


def test_baselines_train_and_bl3_needs_no_noisy_maps(make_shapes, tiny_paper, tmp_path):
    photos, workspace = make_shapes(tmp_path / "shapes", 8), tmp_path / "workspace"
    tiny_paper["settings"] |= {"epochs": 4, "learning_rate": 0.01}
    names = [train_supervised(str(workspace), str(photos), **tiny_paper)]
    assert "labels" not in open_store(workspace)
    names += [train_unsupervised(str(workspace), str(photos), method=method, **tiny_paper) for method in ("bl1", "bl2")]
    for name in names:
        (round_record,) = find_finished_run(Workspace.from_path(workspace), name).rounds
        assert round_record.losses[-1] < round_record.losses[0]


def test_new_network_needs_only_registry_entry(make_shapes, tiny_paper, tmp_path, monkeypatch):
    class Linear(networks.Network):
        def __init__(self, config, pretrained=False):
            super().__init__(config)
            self.backbone = torch.nn.Conv2d(3, 1, 1)

        def forward(self, photo):
            return self.backbone(photo)

    for registry in (networks.PLAIN_NETWORKS, networks.NETWORKS):
        monkeypatch.setitem(registry, "linear", Linear)
    tiny_paper["settings"] |= {"network": "linear", "rounds": 1}
    name = train_unsupervised(str(tmp_path / "w"), str(make_shapes(tmp_path / "shapes", 2) / "images"), **tiny_paper)
    assert isinstance(Model.load(Workspace.from_path(tmp_path / "w").get_model_path(name)).network, Linear)


def test_unreadable_photos_are_reported_and_skipped(make_shapes, tmp_path, capfd):
    photos = make_shapes(tmp_path / "shapes", 3) / "images"
    (photos / "000.jpg").write_bytes((photos / "000.jpg").read_bytes()[:1500])
    (photos / "empty.jpg").touch()
    assert label_directory(str(tmp_path / "workspace"), str(photos)) == 2
    stderr = capfd.readouterr().err
    assert "000.jpg" in stderr and "empty.jpg" in stderr and "2 skipped" in stderr
    noisy = open_store(tmp_path / "workspace")["labels"].noisy
    assert noisy.sel(image="000.jpg").isnull().all() and noisy.sel(image="001.jpg").notnull().all()


def test_supervised_pipeline_without_masks_fails_early(make_shapes, tmp_path):
    with pytest.raises(InputError, match="needs true masks"):
        train_supervised(str(tmp_path / "workspace"), str(make_shapes(tmp_path / "shapes", 1) / "images"))
    assert not (tmp_path / "workspace").exists()


def test_mlflow_round_runs_have_same_metrics(finished):
    record = find_finished_run(Workspace.from_path(finished))
    client, runs = load_mlflow_runs(finished)
    parent = runs.pop(record.name)
    assert parent.data.params["seed"] == "0" and parent.data.params["data_fingerprint"] == record.fingerprint
    assert parent.data.tags["version.torch"]
    assert sorted(runs) == [f"round {round_record.number} of {record.name}" for round_record in record.rounds]
    assert len({frozenset(run.data.metrics) for run in runs.values()}) == 1
    for run in runs.values():
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert {"loss", "mean_variance", "shapes/adaptive_f"} <= run.data.metrics.keys()
        assert [artifact.path for artifact in client.list_artifacts(run.info.run_id)] == [
            "photos-maps-prediction-variance.png"
        ]


def test_copied_workspace_redoes_nothing_and_keeps_corrections_and_original(finished, workspace_copy):
    record = find_finished_run(Workspace.from_path(workspace_copy))
    masks = workspace_copy / "masks" / record.name
    Image.new("L", (4, 4)).save(masks / "coffee.png")
    (masks / "rocket.png").unlink()
    before = {file: file.stat().st_mtime_ns for file in finished.rglob("*")}
    settings = {key: value for key, value in record.settings.items() if key != "preset"}

    assert run_pipeline(str(workspace_copy), record.photo_directory, settings=settings) == record.name
    assert find_finished_run(Workspace.from_path(workspace_copy)).rounds == record.rounds
    assert Image.open(masks / "coffee.png").size == (4, 4) and not (masks / "rocket.png").exists()
    assert before == {file: file.stat().st_mtime_ns for file in finished.rglob("*")}
    assert all(
        run.info.artifact_uri.startswith(workspace_copy.as_uri())
        for run in load_mlflow_runs(workspace_copy)[1].values()
    )
