"""A Dask cluster, S3 and an MLflow server, all real and all on 127.0.0.1."""

import json
import os
import re
import shutil
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client
from PIL import Image

from unsal.cli import commands, export, predict
from unsal.flows.config.overrides import read_overrides
from unsal.flows.config.settings import resolve_settings
from unsal.flows.jobs.cluster import remote as remote_cluster
from unsal.flows.jobs.cluster.batches import map_batches
from unsal.flows.jobs.job import Job
from unsal.flows.labelling.pipeline import label_directory
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.errors import InputError
from unsal.storage.locations import parse_location, read_file_signatures
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace

SECRET = "hunter" + "2" * 3
SPECIAL_NAMES = ("a b", "café", "a#b", "a?b", "a%20b", "a[1]", "a*", "a+b")
PHOTOS_URL, TEST_URL = "s3://bucket/my photos? #1 [é]", "s3://bucket/test+set"
STORE_URL = "s3://bucket/é #1+%20.zarr"
TINY_SETTINGS = {"backbone": "resnet18.a1_in1k", "size": 48, "rounds": 1, "epochs": 2, "batch": 4, "max_photos": 12}
KILLING_LABELLER = """
import os

def red(photo):
    if photo.shape[0] == 77:
        os._exit(1)
    return photo[..., 0]
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory, start_process, certificate):
    directory, (certificate_file, key_file) = tmp_path_factory.mktemp("servers"), certificate
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",  # each worker restart repeats its imports
        "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
        "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate_file,
    }
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = certificate_file
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = key_file
    dask_options = (
        "--scheduler-file scheduler.json --protocol tls --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    )
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        stack.enter_context(
            dask.config.set(distributed=dask.config.merge(dask.config.config, dask.config.collect_env())["distributed"])
        )
        log = stack.enter_context((directory / "servers.log").open("w"))

        def start_server(command):
            return stack.enter_context(start_process(*command.split(), cwd=directory, stdout=log, stderr=log))

        s3 = start_server("moto_server -H 127.0.0.1 -p 0")
        mlflow = start_server(
            "mlflow server --host 127.0.0.1 --port 0 --workers 1 --backend-store-uri sqlite:///mlflow.db"
        )
        scheduler = start_server(f"dask scheduler --port 0 {dask_options}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.wait_for_port()}")
        for _ in range(2):
            start_server(f"dask worker --nthreads 1 --memory-limit 0 {dask_options}")
        parse_location("s3://bucket").fs.mkdir("bucket")
        scheduler_file = directory / "scheduler.json"
        scheduler.wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        yield SimpleNamespace(directory=directory, scheduler=address, mlflow=f"127.0.0.1:{mlflow.wait_for_port()}")


@pytest.fixture(scope="module")
def local_directory(servers, tmp_path_factory, make_shapes):
    """Two shards of photos, the last of which kills the process that labels it. S3 gets a copy."""
    directory = tmp_path_factory.mktemp("local")
    photos, test = make_shapes(directory / "photos", 34), make_shapes(directory / "test", 2, seed=1)
    for index, name in enumerate(SPECIAL_NAMES):
        for kind, suffix in (("images", "jpg"), ("masks", "png")):
            (photos / kind / f"{index:03}.{suffix}").rename(photos / kind / f"{name}.{suffix}")
    Image.new("RGB", (90, 77), "grey").save(photos / "images" / "why?.jpg")
    (photos / "test.txt").write_text("café\na?b\n", encoding="utf-8")
    (photos / "valid.txt").write_text("a*\n")
    (directory / "custom.py").write_text(KILLING_LABELLER)
    for source, url in ((photos, PHOTOS_URL), (test, TEST_URL)):
        for file in source.rglob("*.*"):
            (parse_location(url) / file.relative_to(source).as_posix()).write_bytes(file.read_bytes())
    return directory


@pytest.fixture(scope="module")
def remote_run(servers, local_directory, unsal, prefect_server):
    """`unsal run` with photos and store on S3, a Dask cluster, and MLflow and Prefect servers."""
    workspace_root = local_directory / "remote"
    settings = TINY_SETTINGS | {
        "scheduler": servers.scheduler,
        "store": STORE_URL,
        "own_labellers": f"{local_directory}/custom.py:red",
    }
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    environment = os.environ | prefect_server | {"MLFLOW_TRACKING_URI": f"http://user:{SECRET}@{servers.mlflow}"}

    result = unsal(
        "run", PHOTOS_URL, "--test", TEST_URL, "-w", workspace_root, "--preset=paper", *options, env=environment
    )
    assert result.returncode == 0, result.stderr
    workspace = Workspace.from_path(workspace_root)
    return SimpleNamespace(result=result, workspace=workspace, record=find_finished_run(workspace, None))


def read_pngs(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*.png")}


def test_the_noisy_maps_equal_those_of_a_local_run(remote_run, local_directory, capsys):
    settings = {"own_labellers": f"{local_directory}/custom.py:red", "workers": 1}
    workspace, photo_directory = str(local_directory / "workspace"), str(local_directory / "photos")
    for _ in range(2):  # the second time, only the photo that kills its worker is pending
        assert label_directory(workspace, photo_directory, "paper", TINY_SETTINGS | settings) == 34
        assert "why?.jpg kills every worker" in capsys.readouterr().err
    local_store, remote_store = LabelStore(local_directory / "workspace" / "store.zarr"), LabelStore(STORE_URL)
    assert local_store.read_finished_entries() == remote_store.read_finished_entries()
    stored_names = {entry.image for entry in remote_store.read_finished_entries().values()}
    assert {f"images/{name}.jpg" for name in SPECIAL_NAMES} < stored_names
    assert np.array_equal(local_store.noisy[:], remote_store.noisy[:])
    assert np.array_equal(local_store.photo[:], remote_store.photo[:])
    assert np.isfinite(remote_store.read_noisy_maps(range(34))).all()


def test_a_photo_that_kills_every_worker_is_named(remote_run):
    assert f"Skipped: {PHOTOS_URL}/images/why?.jpg kills every worker" in remote_run.result.stderr
    assert "Noisy maps: 34 photos, 1 skipped" in remote_run.result.stderr


def test_masks_and_split_lists_are_read_from_s3(remote_run):
    assert "True masks: 34\nSplits: 32 train, 1 valid, 2 test" in remote_run.result.stderr
    assert {name for name, scored in remote_run.record.sets.items() if scored.rounds} == {"test+set", "test split"}


def test_masks_from_the_cluster_equal_local_masks(servers, remote_run, local_directory, tmp_path):
    workspace = str(remote_run.workspace.root)
    predict.predict(str(local_directory / "photos"), str(tmp_path / "local"), workspace=workspace)
    predict.predict(PHOTOS_URL, str(tmp_path / "remote"), scheduler=servers.scheduler, workspace=workspace)
    local_masks = read_pngs(tmp_path / "local")
    assert len(local_masks) == 35
    assert local_masks == read_pngs(tmp_path / "remote")
    for name in local_masks:  # a run's masks have another Maker tag
        run_mask = Image.open(remote_run.workspace.masks / remote_run.record.name / name)
        assert run_mask.tobytes() == Image.open(tmp_path / "local" / name).tobytes()


def test_the_result_is_not_cached_if_a_photo_was_skipped(remote_run):
    assert not remote_run.workspace.result_cache.exists()


def test_stdout_names_the_store_and_has_no_mlflow_messages(remote_run):
    assert "View run" not in remote_run.result.stdout
    assert f"Store:  {STORE_URL}\n" in remote_run.result.stdout


def test_the_mlflow_server_has_the_run_and_no_output_contains_the_secret(servers, remote_run):
    from mlflow import MlflowClient

    client = MlflowClient(f"http://{servers.mlflow}")
    experiments = [client.get_experiment_by_name("unsal").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["FINISHED"] * 2
    assert [model.status for model in client.search_logged_models(experiments)] == ["READY"]
    assert list(servers.directory.rglob("MLmodel"))
    assert not remote_run.workspace.mlflow_database.exists()

    assert SECRET not in remote_run.result.stdout + remote_run.result.stderr
    directories = servers.directory, remote_run.workspace.root
    files = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    files += [parse_location(f"s3://{name}") for name in read_file_signatures(parse_location(STORE_URL))]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


def test_the_workspace_persists_its_store_url(remote_run, tmp_path):
    workspace = remote_run.workspace
    assert not (workspace.root / "store.zarr").exists()
    shutil.rmtree(workspace.report)
    commands.report(str(workspace.root))
    assert workspace.get_page_path(remote_run.record.name).exists()
    export.labels(tmp_path, "red", workspace=str(workspace.root))
    assert len(read_pngs(tmp_path)) == 34
    with pytest.raises(InputError, match="choose a new workspace"):
        Workspace.from_path(workspace.root, "s3://bucket/other.zarr")


def test_a_second_workspace_trains_on_the_store_once_the_lease_is_released(servers, remote_run, tmp_path, monkeypatch):
    from unsal.flows.pipelines.commands import train_unsupervised

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{servers.mlflow}")
    second, settings = str(tmp_path / "second"), TINY_SETTINGS | {"store": STORE_URL, "seed": 1}
    with (
        remote_run.workspace.open_for_writing(),
        pytest.raises(InputError, match="Another unsal job is writing to s3://"),
    ):
        train_unsupervised(second, preset="paper", settings=settings)
    name = train_unsupervised(second, preset="paper", settings=settings)
    assert Workspace.from_path(second).get_model_path(name).exists()
    assert {name, remote_run.record.name} < {path.name for path in (parse_location(STORE_URL) / "runs").iterdir()}


def wait_until_results_are_released(scheduler):
    """Wait for the scheduler to process a client's release of its futures, which is asynchronous."""
    with Client(scheduler, set_as_default=False) as client:
        for _ in range(600):
            if all(
                key.startswith("lambda-") for keys in client.has_what().values() for key in keys
            ):  # only the function
                return
            time.sleep(0.1)
        pytest.fail(f"The workers still hold results: {dict(client.has_what())}")


def test_a_worker_death_repeats_only_the_running_batch(servers, tmp_path):
    def process_batch(batch):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{batch[0]}\n")
        if batch[0] == 4 and not (tmp_path / "killed").exists():
            while not (tmp_path / "resume").exists():
                time.sleep(0.05)
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [-item for item in batch]

    results = {}
    for pairs in map_batches(process_batch, [[0, 1], [2, 3], [4, 5]], scheduler=servers.scheduler):
        results |= pairs
        if len(results) == 4:
            wait_until_results_are_released(servers.scheduler)
            (tmp_path / "resume").touch()
    assert results == {item: -item for item in range(6)}
    assert [(tmp_path / "log").read_text().split().count(first_item) for first_item in "024"] == [1, 1, 2]


@pytest.mark.parametrize("missing_setting", ["client", "ca-file"])
def test_a_tls_scheduler_is_refused_without_its_certificate(servers, monkeypatch, missing_setting):
    monkeypatch.setattr(remote_cluster, "CONNECT_TIMEOUT_SECONDS", 1)
    value = {"cert": None, "key": None} if missing_setting == "client" else None
    with (
        dask.config.set({f"distributed.comm.tls.{missing_setting}": value}),
        pytest.raises(InputError) as exception_info,
    ):
        list(map_batches(list, [[1]], scheduler=servers.scheduler))
    assert re.fullmatch(r"No Dask scheduler answers at tls://.*", str(exception_info.value))


def test_a_scan_of_s3_excludes_stores_and_invalid_names(servers, local_directory):
    directory = parse_location("s3://bucket/mixed")
    for name in ("a.jpg", "a::b.jpg", "store/zarr.json", "store/c.jpg"):
        (directory / name).write_bytes(b"")
    collection = scan_collection(directory, with_splits=False)
    assert [photo.name for photo in collection.photos] == ["a.jpg"]
    assert [name for name, _ in collection.skipped] == ["a::b.jpg"]
    assert set(read_file_signatures(directory)) == {"bucket/mixed/a.jpg", "bucket/mixed/a::b.jpg"}
    assert len(read_file_signatures(directory / "store")) == 2


@pytest.mark.parametrize(
    ("photos", "store", "message"),
    [
        ("s3://missing/photos", None, "There is no bucket missing"),
        ("s3://bucket/missing", None, "no photos in s3://bucket/missing"),
        (PHOTOS_URL, "s3://missing/store.zarr", "There is no bucket missing"),
        (PHOTOS_URL, TEST_URL, "is not a store of unsal's"),
        (None, "s3://bucket/mistyped.zarr", "There is no store at"),
    ],
)
def test_an_invalid_url_creates_no_workspace(local_directory, tmp_path, photos, store, message):
    with pytest.raises(InputError, match=message):
        Job(photos, str(tmp_path / "workspace"), settings={"store": store})
    assert not (tmp_path / "workspace").exists()


def test_unreachable_s3_prints_one_line(servers, unsal, tmp_path, closed_port):
    variables = {"AWS_ENDPOINT_URL": f"http://user:{SECRET}@127.0.0.1:{closed_port}", "AWS_MAX_ATTEMPTS": "1"}
    result = unsal("label", TEST_URL, "-w", tmp_path, env=os.environ | variables)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: Cannot reach s3://bucket/test\+set .*AWS_ENDPOINT_URL\n", result.stderr)
    assert SECRET not in result.stderr


@pytest.mark.integration
@pytest.mark.parametrize(
    ("prefix", "message"), [("tcp://", "No Dask scheduler answers"), (f"user:{SECRET}@", "must hold no credentials")]
)
def test_an_unusable_scheduler_raises_a_one_line_error(monkeypatch, closed_port, prefix, message):
    monkeypatch.setattr(remote_cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(InputError, match=message) as exception_info:
        list(map_batches(list, [[1]], scheduler=f"{prefix}127.0.0.1:{closed_port}"))
    assert not re.search(f"\n|{SECRET}", str(exception_info.value))


@pytest.mark.parametrize(
    "setting",
    [{"scheduler": f"user:{SECRET}@127.0.0.1:1"}, {"store": f"s3://key:{SECRET}@bucket/a"}, {"store": "s3://bucket/*"}],
)
def test_settings_refuse_credentials_and_patterns(setting):
    with pytest.raises(InputError, match="must hold no") as exception_info:
        resolve_settings("default", setting)
    assert SECRET not in str(exception_info.value)


def test_set_keeps_paths_and_urls_verbatim():
    assignments = [f"store={STORE_URL}", "weights=a: b #2.pt", "own_labellers=[a/b, c.py:d]", "scheduler=null"]
    expected = {"store": STORE_URL, "weights": "a: b #2.pt", "own_labellers": ["a/b", "c.py:d"], "scheduler": None}
    assert read_overrides(None, assignments) == expected
