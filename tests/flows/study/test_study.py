import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from unsal.cli.commands import study as study_command
from unsal.flows.study.maps import score_map_files
from unsal.flows.study.pipeline import run_study
from unsal.flows.study.plan import StudyPlan
from unsal.flows.tracking.experiment import Experiment
from unsal.storage.errors import InputError
from unsal.storage.run_records import load_run_records
from unsal.storage.workspace import Workspace

MARKUP_NAME = "=<b>it's"
TINY_UCF = {"ucf_size": 32, "ucf_views": 4, "ucf_width": 0.125}


def copy_maps(source, directory, count=None):
    """Copy `count` true masks of the data set `source` to `directory`, as maps."""
    directory.mkdir(parents=True)
    for mask in sorted((source / "masks").iterdir())[:count]:
        shutil.copy(mask, directory)
    return str(directory)


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory, make_shapes):
    """One tiny study. UCF learns from the test set, and the photos have a test split."""
    root = tmp_path_factory.mktemp("study")
    photos, discs = make_shapes(root / "photos", 6), make_shapes(root / "<i>discs", 3, seed=1)
    (photos / "test.txt").write_text("004\n005")
    copy_maps(discs, root / "maps" / discs.name, 2)
    settings = {"backbone": "resnet18.a1_in1k", "size": 48, "output_stride": 16, "rounds": 2, "epochs": 1, "batch": 4}
    parameters = {
        "workspace": str(root / "workspace"),
        "photos": str(photos),
        "test": [str(discs)],
        "preset": "paper",
        "settings": settings | TINY_UCF | {"workers": 1},
        "ucf_train": str(discs),
        "maps": {MARKUP_NAME: str(root / "maps")},
    }
    with pytest.MonkeyPatch.context() as patch:  # UCF does not learn from four views, which counts as a collapse
        patch.setattr("unsal.learner.rounds.EMPTY_AREA", 0)
        patch.setattr("unsal.learner.rounds.FULL_AREA", 1)
        text = run_study(**parameters)
    workspace = Workspace.from_path(root / "workspace")
    (page,) = workspace.report.glob("*.html")
    return SimpleNamespace(parameters=parameters, text=text, workspace=workspace, page=page)


def parse_table(text, table_number):
    """Return the cells of title line of a table, by set and method."""
    block = text.split("\n\n")[table_number - 1].splitlines()[3:]
    return {tuple(cells[:2]): cells[2:] for cells in (re.split(r"\s{2,}", line) for line in block)}


@pytest.mark.integration
def test_every_row_is_scored_on_every_set(finished_study):
    sets = ("photos test split", "<i>discs")
    first, second = parse_table(finished_study.text, 1), parse_table(finished_study.text, 2)
    assert list(first) == [(title, row) for title in sets for row in ("BL1", "BL2", "BL3", "Round 1", "Rounds")]
    rows = ("UCF", "RBD", "DSR", "MC", "HS", "Rounds")
    assert set(second) == {(title, row) for title in sets for row in rows} | {("<i>discs", MARKUP_NAME)}
    (rounds,) = (run for run in load_run_records(finished_study.workspace).values() if run.method == "rounds")
    metrics = rounds.sets["<i>discs"].rounds[2].metrics
    assert first["<i>discs", "Rounds"][2:] == [f"{metrics[key]:.3f}" for key in ("adaptive_f", "mean_f", "mae")]
    assert not finished_study.workspace.cache.exists()


@pytest.mark.integration
def test_supervised_and_partial_rows_have_remarks(finished_study):
    second = parse_table(finished_study.text, 2)
    assert second["<i>discs", "UCF"][0] == "true masks, 3 trained on"
    assert second["photos test split", "UCF"][:2] == ["true masks", "2"]
    assert second["<i>discs", MARKUP_NAME][:3] == ["partial", "2", "1.000"]
    assert f"{MARKUP_NAME} has maps for 2 of the 3 photos of <i>discs" in finished_study.text
    assert f"{MARKUP_NAME} has no maps for photos test split" in finished_study.text


@pytest.mark.integration
def test_the_page_is_self_contained_and_escapes_names(finished_study):
    html = finished_study.page.read_text()
    assert re.findall(r'<section id="(.*?)"', html) == [
        "table-1",
        "table-2",
        "figure-3",
        "figure-4",
        "figure-5",
        "runs",
    ]
    assert html.count("<svg") == 4
    assert html.count("<img") == 6
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="(.*?)"', html))
    assert "<b>it" not in html and "<i>discs" not in html and "&lt;b&gt;it" in html
    assert "† The model" in html and "‡ Scored" in html


def search_study_runs(finished_study):
    experiment = Experiment(finished_study.workspace)
    query = finished_study.text.rpartition("MLflow: ")[2]
    runs = experiment.client.search_runs([experiment.experiment_id], query)
    return [(run.data.tags.get("unsal.row"), run) for run in runs]


@pytest.mark.integration
def test_rows_have_common_metric_names_in_mlflow(finished_study):
    runs = dict(search_study_runs(finished_study))
    report = runs.pop(None)
    assert set(runs) == {"BL1", "BL2", "BL3", "Rounds", "UCF", "RBD", "DSR", "MC", "HS", MARKUP_NAME}
    assert all("study/_i_discs/mae" in run.data.metrics and run.info.status == "FINISHED" for run in runs.values())
    directory = finished_study.workspace.mlflow_artifacts / report.info.run_id / "artifacts"
    assert {file.name for file in directory.iterdir()} == {"table-1.csv", "table-2.csv", finished_study.page.name}
    assert f"'{MARKUP_NAME}" in {
        row["method"] for row in csv.DictReader((directory / "table-2.csv").read_text().splitlines())
    }


@pytest.mark.integration
def test_a_rerun_trains_nothing_and_a_collapse_omits_one_row(finished_study, tmp_path):
    workspace = Workspace.from_path(shutil.copytree(finished_study.workspace.root, tmp_path / "copy"))
    runs = {run.method: run for run in load_run_records(workspace).values()}
    collapsed = runs.pop("rounds")
    collapsed.finished, collapsed.rounds = None, [collapsed.rounds[0].model_copy(update={"verdict": "collapsed"})]
    for scored in collapsed.sets.values():
        scored.labellers, scored.rounds = {}, {1: scored.rounds[1]}
    collapsed.save(workspace)

    text = run_study(**finished_study.parameters | {"workspace": str(workspace.root)})
    assert "Rounds failed. No model" in text
    assert parse_table(text, 2) == {
        key: cells for key, cells in parse_table(finished_study.text, 2).items() if key[1] != "Rounds"
    }
    assert parse_table(text, 1)["<i>discs", "Round 1"][0] == "dropped"
    for run in runs.values():
        assert load_run_records(workspace)[run.name].model_copy(update={"requested": run.requested}) == run
    assert len(search_study_runs(SimpleNamespace(workspace=workspace, text=text))) == len(
        search_study_runs(finished_study)
    )


@pytest.fixture
def create_plan(tmp_path, make_shapes):
    """A factory of plans for photos without masks. Sets `a` and `b` have two and three photos with the same names."""
    for name, count in (("photos", 2), ("a", 2), ("b", 3)):
        make_shapes(tmp_path / name, count)
    shutil.rmtree(tmp_path / "photos" / "masks")

    def create(*tests, **options):
        directories = [str(tmp_path / name) for name in tests]
        return StudyPlan(str(tmp_path / "photos"), str(tmp_path / "workspace"), directories, **options)

    return create


def test_supervised_rows_are_omitted_without_true_masks(create_plan, tmp_path):
    assert list(create_plan().jobs) == ["bl1", "bl2", "rounds"]
    assert re.match("Left out: BL3 and UCF, .*Nothing is scored", " ".join(create_plan().notes))
    with_ucf_train = create_plan("a", ucf_train=str(tmp_path / "b"))
    assert with_ucf_train.jobs["ucf"].photo_directory == tmp_path / "b"
    assert with_ucf_train.notes[0].startswith("Left out: BL3, ")
    with pytest.raises(InputError, match="needs true masks"):
        create_plan(ucf_train=str(tmp_path / "photos"))


@pytest.mark.parametrize(
    ("directories", "argument", "expected_counts"),
    [
        ({"maps": 2}, "maps", {"a": 2}),
        ({"maps": 3}, "maps", {"b": 3}),
        ({"maps/b": 2}, "maps/b", {"b": 2}),
        ({"maps/A": 1, "maps/b": 3, "maps/c": 3}, "maps", {"a": 1, "b": 3}),
    ],
)
def test_maps_are_assigned_to_the_matching_sets(create_plan, tmp_path, directories, argument, expected_counts):
    for directory, count in directories.items():
        copy_maps(tmp_path / "b", tmp_path / directory, count)
    maps_by_set = create_plan("a", "b", maps={"X": str(tmp_path / argument)}).maps["X"]
    assert {title: len(pairs) for title, pairs in maps_by_set.items()} == expected_counts


@pytest.mark.parametrize(
    ("tests", "maps", "message"),
    [
        (["a"], ["maps"], "takes NAME=DIR"),
        (["a"], ["X=maps", "X=maps"], "twice"),
        (["a"], ["=maps"], "needs a name"),
        (["a"], ["ucf=maps"], "already has a row"),
        (["a"], ["X=missing"], "is not a directory"),
        (["a"], ["X=empty"], "found no maps"),
        (["a", "twin"], ["X=maps"], "match a and twin equally"),
        ([], ["X=maps"], "add --test"),
    ],
)
@pytest.mark.usefixtures("create_plan")
def test_invalid_maps_fail_before_the_workspace_is_created(tmp_path, monkeypatch, tests, maps, message):
    monkeypatch.chdir(tmp_path)
    copy_maps(tmp_path / "a", tmp_path / "maps")
    shutil.copytree("a", "twin")
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        study_command(Path("photos"), test=[Path(name) for name in tests], maps=maps)
    assert not Path("unsal-workspace").exists()


def test_maps_cannot_have_the_name_of_a_custom_labeller(create_plan, tmp_path):
    with pytest.raises(InputError, match="already has a row"):
        create_plan(
            "a", settings={"own_labellers": [str(tmp_path / "b" / "masks")]}, maps={"Masks": str(tmp_path / "a")}
        )


@pytest.mark.integration
def test_the_pipeline_module_imports_neither_torch_nor_mlflow():
    code = "import sys, unsal.flows.study.pipeline; assert not {'torch', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unreadable_maps_are_an_error(create_plan, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps" / "000.png").write_text("not an image")
    with pytest.raises(InputError, match="No map of X can be read"):
        score_map_files("X", create_plan("a", maps={"X": str(tmp_path / "maps")}).maps["X"]["a"])
