import numpy as np
import pytest
from PIL import Image

import unsal
from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.options import OutputOptions
from unsal.flows.jobs.job import Job
from unsal.flows.pipelines.commands import train_supervised
from unsal.flows.report import write_report
from unsal.flows.training.dataset import load_dataset
from unsal.flows.training.run import Run
from unsal.handcrafted import LABELLERS
from unsal.learner.metrics import classes as class_metrics
from unsal.learner.metrics import fixations as fixation_metrics
from unsal.storage.errors import InputError
from unsal.storage.run_records import SetScores, find_finished_run
from unsal.storage.workspace import Workspace

TINY = {"ucf_size": 32, "ucf_views": 8, "ucf_width": 0.125, "ucf_samples": 0}
LABEL = np.repeat(np.uint8([[0, 255, 2, 15]]), 10, axis=1).repeat(30, axis=0)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.fixture
def voc(tmp_path):
    """Photos a and b to train on, c and d held out, e with instances alone and f with no label."""
    root, random = tmp_path / "VOCdevkit/VOC2012", np.random.default_rng(0)
    palette = Image.fromarray(LABEL)
    palette.putpalette(random.bytes(768))
    for name in "abcdef":
        save_image(
            root / f"JPEGImages/{name}.jpg", Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8))
        )
    for name in "acd":
        save_image(root / f"SegmentationClass/{name}.png", palette)
    for name in "ab":
        save_image(root / f"SegmentationClassAug/{name}.png", Image.fromarray(LABEL))
    for name in "ae":
        save_image(root / f"SegmentationObject/{name}.png", Image.new("L", (40, 30), 99))
    (list_directory := root / "ImageSets/Segmentation").mkdir(parents=True)
    for name, entries in {"train": "a", "train_aug": "a\nb", "val": "c\nd", "trainval": "a\nc\nd"}.items():
        (list_directory / f"{name}.txt").write_text(entries)
    return root


def create_job(root, task, method="ucf", **settings):
    return Job(str(root), str(root.parent / "workspace"), settings={"task": task, **settings}, method=method)


def test_a_voc_tree_gives_class_indices_and_never_instances(voc):
    dataset = load_dataset(create_job(voc.parent.parent, "segmentation"))
    assert [(entry.image[-5], entry.split) for entry in dataset.entries] == [
        *zip("abcd", ("train", "train", "valid", "valid"), strict=True)
    ]
    truth = dataset.read_field("truth", [0, 1])
    assert truth.dtype == np.float32 and truth.shape == (2, dataset.grid_size, dataset.grid_size)
    assert (truth == np.repeat([0, 255, 2, 15], dataset.grid_size // 4)).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image.new("L", (40, 30), 21), "has class 21, but setting classes=21"),
        (Image.new("RGB", (40, 30), "maroon"), "RGB colours"),
        (Image.new("I;16", (40, 30), 300), "values from 300"),
    ],
)
def test_an_invalid_label_file_fails_job_validation(voc, image, message):
    save_image(voc / "SegmentationClass/d.png", image)
    with pytest.raises(InputError, match=f"d.png.*{message}"):
        create_job(voc, "segmentation")


def test_a_job_without_truth_or_with_an_unsupported_method_is_rejected(voc, make_shapes, tmp_path):
    for root, task, method, message in [
        (voc / "JPEGImages", "saliency", "ucf", "needs true masks"),
        (voc / "JPEGImages", "segmentation", "ucf", "needs class labels"),
        (voc, "fixation", "ucf", "needs fixations"),
        (voc, "segmentation", "bl3", "needs method ucf"),
        (make_shapes(tmp_path / "shapes", 1), "segmentation", "ucf", "use task saliency"),
    ]:
        with pytest.raises(InputError, match=message):
            create_job(root, task, method)


def test_kind_classes_requires_a_segmentation_model():
    kinds = [OutputOptions().resolve(task).kind for task in ("saliency", "fixation", "segmentation")]
    assert kinds == ["map", "map", "classes"]
    assert OutputOptions("cutout").resolve("segmentation").kind == "cutout"
    with pytest.raises(InputError, match="needs a model for segmentation"):
        OutputOptions("classes").resolve("fixation")
    with pytest.raises(InputError, match="Unknown kind"):
        OutputOptions("mask")


def test_truncated_photos_and_masks_are_reported_and_skipped(make_shapes, tmp_path, capsys):
    shapes = make_shapes(tmp_path / "shapes", 4)
    truncated_lengths = {"images/000.jpg": 1500, "masks/001.png": 100, "masks/002.png": 0}
    for name, length in truncated_lengths.items():
        (shapes / name).write_bytes((shapes / name).read_bytes()[:length])
    assert [entry.image for entry in load_dataset(create_job(shapes, "saliency")).entries] == ["images/003.jpg"]
    stderr = capsys.readouterr().err.replace("\n", "")
    assert all(name in stderr for name in truncated_lengths)


@pytest.mark.integration
def test_runs_on_the_same_photos_share_the_labellers_scores(voc):
    (voc.parent / "workspace").mkdir()
    first_job, second_job = (create_job(voc, "saliency", ucf_views=views) for views in (1, 2))
    first, second = Run(first_job), Run(second_job)
    RunScorer(first_job, first.dataset, first.record)
    for scored_set in first.record.sets.values():
        scored_set.labellers = dict.fromkeys(LABELLERS, SetScores(metrics={"images": 7}))
    first.record.save(first.workspace)
    second.dataset.labellers = list(LABELLERS)
    RunScorer(second_job, second.dataset, second.record).score_labellers()
    assert first.record.sets and second.record.sets == first.record.sets


@pytest.mark.integration
def test_segmentation_from_training_to_prediction(voc, tmp_path, monkeypatch):
    # An untrained network gives the background 1 / 21 everywhere.
    monkeypatch.setattr("unsal.learner.rounds.FULL_AREA", 1)
    workspace, photo = Workspace(tmp_path / "workspace"), voc / "JPEGImages/f.jpg"
    name = train_supervised(str(workspace.root), str(voc), settings=TINY | {"task": "segmentation"}, method="ucf")
    metrics = find_finished_run(workspace, name).sets["valid split"].rounds[1].metrics
    assert list(metrics) == ["images", *class_metrics.METRIC_TITLES] and metrics["images"] == 2
    assert "Mean IoU" in write_report(workspace, find_finished_run(workspace, name)).read_text()

    write_predictions(photo, tmp_path / "out", workspace, name)
    classes = unsal.load(workspace.root, name).predict(photo)
    with Image.open(tmp_path / "out/f.png") as written:
        assert classes.dtype == np.uint8 and np.array_equal(written, classes) and classes.shape == (30, 40)
        assert np.reshape(written.getpalette(), (-1, 3))[[1, 15]].tolist() == [[128, 0, 0], [192, 128, 128]]


@pytest.mark.integration
def test_fixation_is_scored_with_a_centre_prior_baseline(voc, tmp_path):
    rows = [f"{name},{x + shift},15" for shift, name in enumerate("abcd") for x in (15, 21)]
    (voc / "fixations.csv").write_text("\n".join(["image,x,y", *rows]))
    truth = load_dataset(create_job(voc, "fixation")).read_field("truth", [0])
    assert truth.dtype == np.float32 and truth.max() == 1

    workspace = Workspace(tmp_path / "workspace")
    name = train_supervised(str(workspace.root), str(voc), settings=TINY | {"task": "fixation"}, method="ucf")
    scored_set = find_finished_run(workspace, name).sets["valid split"]
    assert list(scored_set.rounds[1].metrics) == ["images", *fixation_metrics.METRIC_TITLES]
    centre = scored_set.labellers["centre"].metrics
    assert centre["information_gain"] == 0 and centre["nss"] > 2
    assert "AUC-Judd" in write_report(workspace, find_finished_run(workspace, name)).read_text()
