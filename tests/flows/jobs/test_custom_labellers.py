"""A custom function and a directory of precomputed maps, in addition to the four built-in labellers."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from unsal import handcrafted
from unsal.flows.export.labels import export_labeller
from unsal.flows.jobs.custom_labellers import CustomLabellers
from unsal.flows.jobs.inventory import Inventory
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.pipelines.commands import run_pipeline
from unsal.flows.report.charts import build_score_charts
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.datasets.precomputed_maps import find_precomputed_maps
from unsal.storage.errors import InputError
from unsal.storage.run_records import find_finished_run
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace

LABELLER_NAMES = ["rbd", "dsr", "mc", "hs", "colourful", "dss"]
SOURCE = """import numpy as np

def colourful(photo):
    return np.ptp(photo, axis=2) > 100
"""


def write_project(make_shapes, root, photo_count):
    """Write photos, a labeller function and precomputed maps, which equal the true masks, so their scores are known."""
    photos = make_shapes(root / "photos", photo_count)
    shutil.copytree(photos / "masks", root / "maps/DSS")
    (root / "my.py").write_text(SOURCE)
    return photos, f"{root}/my.py:colourful,{root}/maps/DSS"


@pytest.fixture(scope="module")
def finished_project(make_shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("custom")
    photos, sources = write_project(make_shapes, root, 4)
    (photos / "test.txt").write_text("003")
    workspace, test = Workspace.from_path(root / "workspace"), make_shapes(root / "other", 1, seed=1)
    settings = {"size": 56, "rounds": 1, "tuned_rounds": 0, "workers": 1, "own_labellers": sources}

    def run_command():
        return find_finished_run(
            workspace, run_pipeline(str(workspace.root), str(photos), [str(test)], settings=settings)
        )

    return SimpleNamespace(root=root, photos=photos, workspace=workspace, run_command=run_command, record=run_command())


@pytest.mark.parametrize("labeller", ["colourful", "DSS"])
@pytest.mark.integration
def test_maps_are_stored_and_exported(finished_project, tmp_path, labeller):
    assert LabelStore(finished_project.workspace.store).labellers == LABELLER_NAMES
    assert export_labeller(finished_project.workspace, tmp_path, labeller) == 4
    for name in ("000.png", "002.png"):
        exported, true_mask = (
            np.array(Image.open(path / name)) for path in (tmp_path / "images", finished_project.photos / "masks")
        )
        assert np.mean((exported > 127) != (true_mask > 127)) < 0.01


@pytest.mark.integration
def test_precomputed_maps_are_scored_only_on_their_photos(finished_project):
    split_scores, other_scores = (
        finished_project.record.sets["test split"].labellers,
        finished_project.record.sets["other"].labellers,
    )
    assert (list(split_scores), list(other_scores)) == (LABELLER_NAMES, LABELLER_NAMES[:-1])
    assert split_scores["dss"].metrics["mae"] == 0
    assert min(split_scores["colourful"].metrics["iou"], other_scores["colourful"].metrics["iou"]) > 0.9


@pytest.mark.integration
def test_report_shows_custom_labellers(finished_project):
    page = finished_project.workspace.get_page_path(finished_project.record.name).read_text()
    assert "<span>HS</span><span>COLOURFUL</span><span>DSS</span>" in page
    for chart in build_score_charts(finished_project.record, finished_project.record.sets["test split"]):
        assert [line.label.lower() for line in chart.lines[:6]] == LABELLER_NAMES
        assert len({line.colour for line in chart.lines}) == len(chart.lines)


@pytest.mark.integration
def test_changed_map_relabels_and_rescores_only_its_photo(finished_project, monkeypatch):
    def list_strips():
        return set((finished_project.workspace.report / finished_project.record.name).iterdir())

    calls, original = [], handcrafted.compute_saliency_maps
    monkeypatch.setattr(handcrafted, "compute_saliency_maps", lambda pixels: calls.append(1) or original(pixels))
    expected, previous_strips = LabelStore(finished_project.workspace.store).read_noisy_maps(range(4)), list_strips()
    Image.new("L", (7, 5), 255).save(finished_project.root / "maps/DSS/003.png")
    expected[3, -1] = 1
    record = finished_project.run_command()
    np.testing.assert_array_equal(LabelStore(finished_project.workspace.store).read_noisy_maps(range(4)), expected)
    assert (len(calls), record.name, len(list_strips() - previous_strips)) == (1, finished_project.record.name, 1)
    background = np.mean(np.array(Image.open(finished_project.photos / "masks/003.png")) == 0)
    assert record.sets["test split"].labellers["dss"].metrics["mae"] == pytest.approx(background)


@pytest.mark.integration
def test_changed_function_relabels_and_built_in_name_is_rejected(make_shapes, tmp_path):
    photos, _ = write_project(make_shapes, tmp_path, 1)
    for level in (0, 1):
        (tmp_path / "my.py").write_text(f"import numpy\nflat = hs = lambda photo: numpy.full((2, 2), {level}.0)")
        label_directory(str(tmp_path / "w"), str(photos), settings={"own_labellers": f"{tmp_path}/my.py:flat"})
        assert (LabelStore(tmp_path / "w/store.zarr").read_noisy_maps([0])[0, -1] == level).all()
    with pytest.raises(InputError, match="has a labeller called hs"):
        label_directory(str(tmp_path / "w"), str(photos), settings={"own_labellers": f"{tmp_path}/my.py:hs"})


def compute_map(directory, body):
    (directory / "my.py").write_text(f"import numpy as np\ndef f(photo):\n    {body}")
    return CustomLabellers([f"{directory}/my.py:f"]).compute_maps(np.full((2, 3, 3), 51, np.uint8))["f"]


@pytest.mark.parametrize("body", ["return photo[..., 0]", "return photo[:1, :, 0] / 255"])
def test_uint8_and_float_maps_are_equivalent(tmp_path, body):
    assert compute_map(tmp_path, body).mean() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "returned a NoneType: it must return a 2-D"),
        ("return photo", r"returned uint8 of shape \(2, 3, 3\)"),
        ("return photo.mean(axis=2)", "returned float64 from 51 to 51"),
        ("return np.full((2, 2), np.nan)", "from nan to nan"),
        ("raise ValueError('two\\nlines')", r"my.py:f failed with ValueError: two lines \(line 3\)$"),
        ("raise SystemExit(2)", "failed with SystemExit"),
        ("return (", r"Cannot load .*my.py: SyntaxError.*line 3"),
        ("pass\nimport nothing_such", r"Cannot load .*No module named 'nothing_such' \(line 4\)"),
    ],
)
def test_function_error_is_reported_in_one_line(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        compute_map(tmp_path, body)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ("none.py:colourful", "names no file"),
        ("my.py:color", "has no function called color"),
        ("my.py:np", "has no function called np"),
        ("my.py", "takes FILE.py:FUNCTION or a directory"),
        ("maps/none", "takes FILE.py:FUNCTION or a directory"),
        ("maps/DSS,maps/DSS", "Two of own_labellers would be called dss"),
    ],
)
def test_invalid_source_is_rejected(make_shapes, tmp_path, sources, message):
    write_project(make_shapes, tmp_path, 1)
    with pytest.raises(InputError, match=message):
        CustomLabellers([f"{tmp_path}/{source}" for source in sources.split(",")])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda maps, _: (maps / "001.png").unlink(), r"no map for images/001.jpg: .* such as 001.png"),
        (lambda maps, _: shutil.copy(maps / "001.png", maps / "001.jpg.png"), "are both maps of images/001.jpg"),
        (lambda _, photos: shutil.copytree(photos / "images", photos / "more"), "give it its whole name"),
        (lambda maps, photos: (shutil.rmtree(maps), maps.symlink_to(photos / "images")), "would be taken for photos"),
        (lambda maps, photos: (shutil.rmtree(maps), maps.symlink_to(photos / "masks")), "is a true mask"),
    ],
)
def test_mismatched_maps_are_rejected(make_shapes, tmp_path, corrupt, message):
    photos, _ = write_project(make_shapes, tmp_path, 2)
    corrupt(maps := tmp_path / "maps/DSS", photos)
    with pytest.raises(InputError, match=message):
        Inventory(scan_collection(photos), [maps])


def test_maps_may_use_output_mask_names(tmp_path):
    expected = {"a.jpg": "a.jpg.png", "a.png": "a.png.png", "x/b.jpg": "x/b.png", "y/b.jpg": "y/b.png"}
    for file in (*(f"photos/{name}" for name in expected), *(f"maps/{name}" for name in expected.values())):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), "red").save(tmp_path / file)
    map_paths = find_precomputed_maps(tmp_path / "maps", scan_collection(tmp_path / "photos"))
    assert {photo.name: path.relative_to(tmp_path / "maps").as_posix() for photo, path in map_paths.items()} == expected
