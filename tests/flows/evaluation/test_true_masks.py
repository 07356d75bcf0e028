"""Which pixels of a true mask are foreground, and which pairs are scored, for regions consumer of masks."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

import unsal
from unsal.flows.evaluation.directories import evaluate_directories
from unsal.flows.evaluation.run_scoring import RunScorer
from unsal.flows.jobs.job import Job
from unsal.flows.study.maps import score_map_files
from unsal.flows.study.plan import StudyPlan
from unsal.flows.training.dataset import load_dataset
from unsal.flows.training.run import Run
from unsal.storage.digests import compute_file_digest, compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.images.png import encode_png
from unsal.storage.run_records import ScoredSet, SetScores

BACKGROUND, FIRST, SECOND, VOID = range(4)
BLACK, WHITE, RED, GREEN, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 160, 0), (0, 0, 255)
STORED_SCORES = {1: SetScores(metrics={"images": 99})}


def draw_regions(*regions):
    """Return a 48 x 64 array of indices, in which regions of `regions` is a rectangle."""
    indices = np.zeros((48, 64), np.uint8)
    for region in regions:
        indices[8:32, 16 * region - 8 : 16 * region + 4] = region
    return indices


LAYOUTS = [draw_regions(*regions) for regions in ([FIRST, SECOND, VOID], [FIRST], [SECOND], [VOID], [])]
FOREGROUNDS = [np.isin(layout, (FIRST, SECOND)) for layout in LAYOUTS]


def encode_values(*values, dtype=np.uint8):
    """Return an image for regions layout. `values` are those of the background, the two classes and void."""
    return [Image.fromarray(np.array(values, dtype)[layout]) for layout in LAYOUTS]


def encode_palette(indices, colours):
    palette = np.zeros((256, 3), np.uint8)
    palette[list(indices)] = colours
    images = encode_values(*indices)
    for image in images:
        image.putpalette(palette.tobytes())
    return images


def blur_edges(images):
    """Give edges intermediate values, without moving the contour at half of the contrast."""
    return [image.filter(ImageFilter.Kernel((3, 3), [1, 1, 1, 1, 3, 1, 1, 1, 1])) for image in images]


def write_data_set(root, masks, foregrounds=FOREGROUNDS, suffix="png"):
    """Write `set/images`, `set/masks`, and `foregrounds` as `maps`."""
    for name in ("set/images", "set/masks", "maps"):
        (root / name).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for index, (mask, foreground) in enumerate(zip(masks, foregrounds, strict=True)):
        Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(root / f"set/images/{index}.jpg")
        mask.save(root / f"set/masks/{index}.{suffix}", **({"quality": 90} if suffix == "jpg" else {}))
        Image.fromarray(foreground).save(root / f"maps/{index}.png")
    return root / "set"


def create_job(photos, **options):
    (workspace := photos.parent / "workspace").mkdir(exist_ok=True)
    return Job(str(photos), str(workspace), method="ucf", **options)


def open_run(photos, **options):
    job = create_job(photos, **options)
    return job, Run(job)


def transpose_file(path):
    Image.open(path).transpose(Image.Transpose.TRANSPOSE).save(path)


ENCODINGS = {
    "class numbers.png": encode_values(0, 1, 2, 0),
    "0 and 128.png": encode_values(0, 128, 128, 0),
    "0, 1 and void.png": encode_values(0, 1, 1, 255),
    "VOC numbers.png": encode_values(0, 15, 20, 255),
    "VOC colours as grey.png": encode_values(0, 38, 75, 0),
    "64 and 128.png": encode_values(0, 64, 128, 0),
    "numbers as RGB.png": encode_values(BLACK, (1, 1, 1), (2, 2, 2), WHITE),
    "numbers in the red channel.png": encode_values(BLACK, (1, 0, 0), (7, 0, 0), BLACK),
    "VOC colours as RGB.png": encode_values(BLACK, (128, 0, 0), (128, 128, 128), (224, 224, 192)),
    "12 bits.png": encode_values(0, 4095, 4095, 0, dtype=np.uint16),
    "16-bit numbers and void.png": encode_values(0, 1, 2, 65535, dtype=np.uint16),
    "16-bit instances.png": encode_values(0, 3, 300, 0, dtype=np.uint16),
    "signed numbers.tif": encode_values(0, 1, 2, -1, dtype=np.int32),
    "float numbers.tif": encode_values(0, 1, 2, 0, dtype=np.float32),
    "anti-aliased 0 and 120.png": blur_edges(encode_values(0, 120, 120, 0)),
    "0 and 128.jpg": encode_values(0, 128, 128, 0),
    "red on blue.png": encode_values(BLUE, RED, RED, BLUE),
    "red on blue.jpg": encode_values(BLUE, RED, RED, BLUE),
    "anti-aliased red on blue.png": blur_edges(encode_values(BLUE, RED, RED, BLUE)),
    "anti-aliased red on black.png": blur_edges(encode_values(BLACK, RED, RED, BLACK)),
    "red and black on white.png": encode_values(WHITE, RED, BLACK, WHITE),
    "viridis.png": encode_values((68, 1, 84), (253, 231, 36), (32, 144, 140), (68, 1, 84)),
    "dark colours on black.png": encode_values(BLACK, (0, 0, 60), GREEN, BLACK),
    "palette with white void.png": encode_palette((0, 1, 2, 255), (BLACK, RED, GREEN, WHITE)),
    "quantised palette.png": encode_palette((2, 0, 1, 2), (BLUE, RED, GREEN, BLUE)),
    "translucent layer.png": encode_values((0, 0, 0, 0), (*RED, 100), (*GREEN, 100), (0, 0, 0, 0)),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_encoding_gives_the_visible_foreground(tmp_path, name):
    suffix = name.rpartition(".")[2]
    truth = write_data_set(tmp_path, ENCODINGS[name], suffix=suffix)
    scores = unsal.evaluate(tmp_path / "maps", truth)
    assert scores["images"] == len(LAYOUTS)
    assert scores["mae"] <= (0.001 if suffix == "jpg" else 0)


@pytest.mark.parametrize(
    ("masks", "expected_text"),
    [
        (encode_values(0, 128, 255, 0), "0, 128, 255"),
        (encode_values(0, 85, 170, 255), "0, 85, 170, 255"),
        (encode_values(0, 64, 64, 255), "0, 64, 255"),
        (encode_values(0, 100, 200, 0), "0, 100, 200"),
        (encode_values(2, 1, 1, 3), "1, 2, 3"),
        (encode_values(0, 1, 2, 0)[:3] + encode_values(0, 0, 0, 255)[3:], "0, 1, 2, 255"),
        (encode_values(0, 1, 2, 0)[:1] + blur_edges(encode_values(0, 255, 255, 0))[1:], "0, 1, 2, 255"),
        (encode_values(BLUE, RED, RED, RED)[:4] + encode_values(GREEN, RED, RED, RED)[:1], r"\(0, 160, 0\)"),
    ],
)
def test_an_ambiguous_set_fails_early_and_reports_its_values(tmp_path, masks, expected_text):
    truth = write_data_set(tmp_path, masks)
    with pytest.raises(InputError, match=f"{expected_text}.* ambiguous"):
        unsal.evaluate(tmp_path / "maps", truth)
    with pytest.raises(InputError, match=f"{expected_text}.* ambiguous"):
        create_job(truth)


def test_class_numbers_that_jpeg_has_blurred_are_ambiguous(tmp_path):
    truth = write_data_set(tmp_path, encode_values(0, 1, 2, 0), suffix="jpg")
    with pytest.raises(InputError, match="ambiguous"):
        unsal.evaluate(tmp_path / "maps", truth)


@pytest.mark.parametrize("low_grade", [128, 21])
def test_a_graded_set_keeps_its_threshold_in_files_that_look_binary(tmp_path, low_grade):
    truth = write_data_set(tmp_path, encode_values(0, 149, 255, low_grade))
    assert unsal.evaluate(tmp_path / "maps", truth)["mae"] == 0


def test_binary_masks_may_mix_0_1_with_0_255(tmp_path):
    truth = write_data_set(tmp_path, encode_values(0, 1, 1, 0)[:2] + encode_values(0, 255, 255, 0)[2:])
    assert unsal.evaluate(tmp_path / "maps", truth)["mae"] == 0


@pytest.mark.parametrize(("peak", "brush"), [(12, 255), (12, 0), (180, 0), (100, 255)])
def test_a_single_edited_prediction_is_read_as_grey_levels(tmp_path, peak, brush):
    levels = np.tile(np.linspace(0, peak, 64).astype(np.uint8), (48, 1))
    levels[8:32, :2] = brush
    if peak > 20:
        levels[:6], levels[-6:], levels[36:42] = 3, 9, 60
    truth = write_data_set(tmp_path, [Image.fromarray(levels)], [levels > 128])
    assert unsal.evaluate(tmp_path / "maps", truth)["mae"] == 0


def test_real_graded_masks_keep_their_threshold(data, tmp_path):
    for path in (data / "odd-masks/masks").iterdir():
        Image.fromarray(np.array(Image.open(path).convert("L")) > 128).save(tmp_path / path.name)
    scores = unsal.evaluate(tmp_path, data / "odd-masks")
    assert (scores["images"], scores["mae"]) == (6, 0)


def test_training_targets_equal_those_of_the_binary_set(tmp_path):
    binary, numbered = (
        load_dataset(create_job(write_data_set(tmp_path / str(index), encode_values(*values))))
        for index, values in enumerate([(0, 255, 255, 0), (0, 1, 2, 255)])
    )
    np.testing.assert_array_equal(numbered.read_field("truth", range(5)), binary.read_field("truth", range(5)))


@pytest.mark.parametrize(
    ("masks", "depends_on_files_alone"),
    [
        (encode_values(0, 255, 255, 0), True),
        (encode_values(0, 1, 1, 0), True),
        (encode_values(0, 200, 200, 0), True),
        (encode_values(BLACK, RED, GREEN, BLACK), True),
        (encode_values(0, 1, 2, 0), False),
        (encode_values(BLUE, RED, RED, BLUE), False),
    ],
)
@pytest.mark.integration
def test_stored_runs_and_scores_are_reused_unless_the_encoding_changes_a_mask(tmp_path, masks, depends_on_files_alone):
    photos = write_data_set(tmp_path, masks)
    pairs = [[compute_file_digest(photos / name) for name in (f"images/{i}.jpg", f"masks/{i}.png")] for i in range(5)]
    job, run = open_run(photos, test=[str(photos)])
    files_fingerprint = compute_fingerprint(sorted((photo, "train", mask) for photo, mask in pairs))
    assert (run.record.fingerprint == files_fingerprint) == depends_on_files_alone

    run.record.sets["set"] = ScoredSet(
        fingerprint=compute_fingerprint(sorted(pairs)), trained_on=5, rounds=STORED_SCORES
    )
    RunScorer(job, run.dataset, run.record)
    expected_scores = STORED_SCORES if depends_on_files_alone else {}
    assert {name: scored.rounds for name, scored in run.record.sets.items()} == {"set": expected_scores}


@pytest.mark.integration
def test_labellers_and_study_maps_are_scored_with_the_encoding_of_the_set(tmp_path):
    labeller_scores = []
    for index, values in enumerate([(0, 255, 255, 0), (0, 1, 1, 255)]):
        photos = write_data_set(tmp_path / str(index), encode_values(*values))
        job, run = open_run(photos, settings={"workers": 1})
        run.dataset.labellers = ["rbd"]
        RunScorer(job, run.dataset, run.record).score_labellers()
        labeller_scores.append(run.record.sets["train split"].labellers["rbd"])
    assert labeller_scores[0] == labeller_scores[1]
    plan = StudyPlan(str(photos), str(tmp_path / "workspace"), [str(photos)], maps={"X": str(tmp_path / "1/maps")})
    assert score_map_files("X", plan.maps["X"]["set"]).metrics["mae"] == 0


@pytest.fixture
def photos(tmp_path):
    return write_data_set(tmp_path, encode_values(0, 255, 255, 0))


@pytest.mark.parametrize("size", [(48, 64), (24, 32), (64, 32)])
def test_a_map_of_another_aspect_ratio_is_reported_and_not_scored(photos, tmp_path, size):
    Image.new("L", size).save(tmp_path / "maps/1.png")
    (result,) = evaluate_directories([tmp_path / "maps"], photos)
    assert (result.scores.image_count, result.scores.metrics["mae"]) == (4, 0)
    assert f"1.png is {size[0]} x {size[1]} pixels" in result.warnings[0] and "64 x 48" in result.warnings[0]


@pytest.mark.parametrize(("size", "has_warning"), [((21, 16), False), ((416, 320), False), ((224, 224), True)])
def test_a_scaled_map_is_scored_and_a_square_one_adds_a_warning(photos, tmp_path, size, has_warning):
    Image.open(tmp_path / "maps/1.png").resize(size).save(tmp_path / "maps/1.png")
    (result,) = evaluate_directories([tmp_path / "maps"], photos)
    assert (result.scores.image_count, bool(result.warnings)) == (5, has_warning)


@pytest.mark.parametrize("task", ["saliency", "segmentation"])
def test_a_transposed_mask_is_reported_and_neither_trained_on_nor_scored(tmp_path, capsys, task):
    photos = write_data_set(tmp_path, encode_values(0, 1, 1, 0))
    transpose_file(photos / "masks/1.png")
    Image.open(photos / "masks/2.png").resize((32, 24), Image.Resampling.NEAREST).save(photos / "masks/2.png")
    job, run = open_run(photos, settings={"task": task})
    expected_names = [f"images/{index}.jpg" for index in (0, 2, 3, 4)]
    assert [entry.image for entry in run.dataset.entries] == expected_names
    assert [photo.name for photo in RunScorer(job, run.dataset, run.record).sets["train split"]] == expected_names
    assert capsys.readouterr().err.count("1.png is 48 x 64 (transposed)") == 2


def test_a_study_skips_a_transposed_map(photos, tmp_path):
    transpose_file(tmp_path / "maps/1.png")
    plan = StudyPlan(str(photos), str(tmp_path / "workspace"), [str(photos)], maps={"X": str(tmp_path / "maps")})
    assert score_map_files("X", plan.maps["X"]["set"]).metrics["images"] == 4


@pytest.mark.parametrize("kind", ["overlay", "overlay without Kind", "classes", "foreign overlay"])
def test_an_overlay_is_reported_and_not_scored(photos, tmp_path, kind):
    path, grey_photo = tmp_path / "maps/1.png", np.full((48, 64, 3), 90, np.uint8)
    if kind == "foreign overlay":
        Image.open(photos / "images/1.jpg").save(path)
    elif kind == "classes":
        path.write_bytes(encode_png(LAYOUTS[1], use_palette=True))
    else:
        path.write_bytes(encode_png(grey_photo, {"Kind": kind} if kind == "overlay" else {}))
    (result,) = evaluate_directories([tmp_path / "maps"], photos)
    assert result.scores.image_count == 4
    assert str(path) in result.warnings[0]


def test_cutouts_and_maps_of_one_hue_are_scored(photos, tmp_path):
    cutout = np.dstack([Image.open(photos / "images/1.jpg"), FOREGROUNDS[1] * np.uint8(255)])
    (tmp_path / "maps/1.png").write_bytes(encode_png(cutout, {"Kind": "cutout"}))
    encode_values(BLACK, RED, RED, BLACK)[0].save(tmp_path / "maps/0.png")
    scores = unsal.evaluate(tmp_path / "maps", photos)
    assert (scores["images"], scores["mae"]) == (5, 0)


def record_scores(photos, **options):
    """Return whether regions of the run's sets has scores, and then store scores for all."""
    job, run = open_run(photos, **options)
    RunScorer(job, run.dataset, run.record)
    has_scores = {name: bool(scored.rounds) for name, scored in run.record.sets.items()}
    for scored in run.record.sets.values():
        scored.rounds = STORED_SCORES
    run.record.save(run.workspace)
    return has_scores


@pytest.mark.integration
def test_scores_of_a_changed_or_removed_test_split_are_dropped(photos):
    (photos / "train.txt").write_text("0\n1\n2")
    assert record_scores(photos) == {"test split": False}
    assert record_scores(photos) == {"test split": True}
    (photos / "images/3.jpg").unlink()
    assert record_scores(photos) == {"test split": False}
    (photos / "images/4.jpg").unlink()
    assert record_scores(photos) == {"train split": False}


@pytest.fixture
def same_name_directories(tmp_path):
    """Two data sets whose directories are both named `set`."""
    return [write_data_set(tmp_path / str(level), encode_values(0, level, 0, 0)) for level in (1, 255)]


@pytest.mark.integration
def test_equal_test_directory_names_get_the_shortest_distinct_titles(photos, same_name_directories):
    assert record_scores(photos, test=list(map(str, same_name_directories))) == {"1/set": False, "255/set": False}


@pytest.mark.integration
def test_scores_stored_under_a_full_path_title_are_renamed(photos, same_name_directories):
    test = list(map(str, same_name_directories))
    record_scores(photos, test=test)
    _, run = open_run(photos, test=test)
    run.record.sets = dict(zip((path.removeprefix("/") for path in test), run.record.sets.values(), strict=True))
    run.record.save(run.workspace)
    assert record_scores(photos, test=test) == {"1/set": True, "255/set": True}


@pytest.mark.integration
def test_valid_scores_are_kept_after_a_command_with_other_test_sets(photos, same_name_directories):
    first, second = same_name_directories
    record_scores(photos)
    record_scores(photos, test=[str(first)])
    assert record_scores(photos, test=[str(second)]) == {"train split": True, "set": True, "set 2": False}
    assert record_scores(photos) == {"train split": True, "set": True, "set 2": True}
