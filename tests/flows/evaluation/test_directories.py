import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import unsal
from unsal.flows.evaluation.directories import evaluate_directories
from unsal.storage.errors import InputError
from unsal.storage.masks.true_masks import TrueMask


def write_images(directory, **names_by_pattern):
    """Write files with a pattern seeded by their keyword, so that only matching pairs have an MAE of 0."""
    for pattern, names in names_by_pattern.items():
        blocks = np.random.default_rng(zlib.crc32(pattern.encode())).random((4, 4)) < 0.5
        for name in names.split():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(blocks.repeat(8, axis=0).repeat(8, axis=1) * np.uint8(255)).save(directory / name)
    return directory


@pytest.fixture
def truth(tmp_path):
    return write_images(tmp_path / "masks", a="a.png", b="a_1.5.png")


@pytest.fixture
def maps(tmp_path):
    return tmp_path / "ours"


def summarise_evaluations(evaluations):
    return [
        (evaluation.method, evaluation.scores.image_count, evaluation.scores.metrics["mae"] == 0)
        for evaluation in evaluations
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a.png", "a_1.5.bmp"),
        ("a_RBD.png", "a_1.5_RBD.png"),
        ("a-sal_fuse.png", "a_1.5-sal_fuse.png"),
        ("a.jpg.png", "a_1.5.JPG.2.png"),
        ("images/a.png", "images/a_1.5.png"),
    ],
)
def test_map_names_match_mask_names(maps, truth, first, second):
    (result,) = evaluate_directories([write_images(maps, a=first, b=second)], truth)
    assert summarise_evaluations([result]) == [("ours", 2, True)]
    assert result.warnings == []


def test_truth_may_be_a_data_set(tmp_path, maps):
    root = write_images(tmp_path / "set", a="ground_truth_mask/1.png", photo="images/1.jpg")
    assert summarise_evaluations(evaluate_directories([write_images(maps, a="images/1.png")], root)) == [
        ("ours", 1, True)
    ]


def test_mask_names_may_have_a_suffix(tmp_path, maps):
    truth = write_images(tmp_path / "masks", a="a_gt.png", b="b-Mask.png")
    assert summarise_evaluations(evaluate_directories([write_images(maps, a="a.png", b="b.png")], truth)) == [
        ("ours", 2, True)
    ]


def test_each_suffix_in_a_directory_is_a_method(maps, truth):
    write_images(maps, a="a.png a_RBD.png", b="a_1.5_RBD.png", wrong="a_MC.png a_1.5_MC.png")
    assert summarise_evaluations(evaluate_directories([maps], truth)) == [
        ("ours", 1, True),
        ("MC", 2, False),
        ("RBD", 2, True),
    ]


def test_a_number_is_not_a_suffix(maps, truth):
    (result,) = evaluate_directories([write_images(maps, a="a.png", other="a_2.png")], truth)
    assert "ours: paired with no mask: a_2.png" in result.warnings


def test_a_rare_suffix_is_not_a_method(maps, truth):
    (result,) = evaluate_directories([write_images(maps, a="a.png", b="a_1.5.png", other="a_asleep.png")], truth)
    assert "ours: paired with no mask: a_asleep.png" in result.warnings


def test_a_photo_with_the_stem_of_a_map_is_ignored(maps, truth):
    assert summarise_evaluations(evaluate_directories([write_images(maps, a="a.png", photo="a.jpg")], truth)) == [
        ("ours", 1, True)
    ]


def test_subdirectories_disambiguate_equal_stems(tmp_path, maps):
    truth = write_images(tmp_path / "masks", top="1.png", cat="cats/1.png", dog="dogs/1.png")
    write_images(maps, top="images/1.png", cat="images/cats/1.png", dog="images/dogs/1.png")
    assert summarise_evaluations(evaluate_directories([maps], truth)) == [("ours", 3, True)]


def test_an_equal_stem_in_another_subdirectory_is_not_scored(tmp_path, maps):
    truth = write_images(tmp_path / "masks", cat="cats/1.png", dog="dogs/2.png")
    (result,) = evaluate_directories([write_images(maps, cat="cats/1.png", other="cats/2.png")], truth)
    assert result.warnings[:2] == ["ours: no map for dogs/2", "ours: paired with no mask: cats/2.png"]


def test_a_map_that_matches_two_masks_is_an_error(tmp_path, maps):
    truth = write_images(tmp_path / "masks", cat="cats/1.png", dog="dogs/deep/1.png")
    with pytest.raises(InputError, match=r"1.png fits several masks \(cats/1, dogs/deep/1\)"):
        evaluate_directories([write_images(maps, cat="1.png")], truth)


@pytest.mark.parametrize("names", ["MC/a.png RBD/a.png", "a.jpg.png a.webp.png"])
def test_two_maps_for_one_mask_are_an_error(maps, truth, names):
    with pytest.raises(InputError, match="several maps fit the mask a .*" + ".*".join(names.split())):
        evaluate_directories([write_images(maps, a=names)], truth)


def test_equal_directory_names_get_distinct_titles(tmp_path, truth):
    directories = [write_images(tmp_path / name, a="a.png") for name in ("x/maps", "y/maps", "other", "other")]
    assert [evaluation.method for evaluation in evaluate_directories(directories, truth)] == [
        "x/maps",
        "y/maps",
        "other",
        "other (2)",
    ]


def test_a_map_of_another_size_is_scored(maps, truth):
    path = write_images(maps, a="a.png") / "a.png"
    Image.open(path).resize((128, 128), Image.Resampling.NEAREST).save(path)
    assert summarise_evaluations(evaluate_directories([maps], truth)) == [("ours", 1, True)]


def test_unscored_files_produce_warnings(maps, truth):
    write_images(truth, other="c.png d.png")
    write_images(maps, a="a.png", other="c.png d.png stray.png")
    (maps / "c.png").write_text("broken")
    (truth / "d.png").write_text("broken")
    (result,) = evaluate_directories([maps], truth)
    assert str(maps / "c.png") in result.warnings[0]
    assert str(truth / "d.png") in result.warnings[1]
    assert result.warnings[2:] == [
        "ours: no map for a_1.5",
        "ours: paired with no mask: stray.png",
        "ours: scored 1 of 4 masks",
    ]


def test_a_directory_without_scorable_maps_is_an_error(maps, truth):
    with pytest.raises(InputError, match="ours"):
        evaluate_directories([maps], truth)
    with pytest.raises(InputError, match=r"no map in .* z.png; the masks are a, a_1.5"):
        evaluate_directories([write_images(maps, z="z.png")], truth)
    (maps / "a.png").write_text("broken")
    with pytest.raises(InputError, match=r"no map of ours could be scored: .*a.png"):
        evaluate_directories([maps], truth)


def test_each_mask_is_read_once_for_all_methods(tmp_path, truth, monkeypatch):
    read_names, read_mask = [], TrueMask.read
    monkeypatch.setattr(TrueMask, "read", lambda mask: read_names.append(mask.path.name) or read_mask(mask))
    evaluate_directories([write_images(tmp_path / name, a="a.png", b="a_1.5.png") for name in "xyz"], truth)
    assert sorted(read_names) == ["a.png", "a_1.5.png"]


def test_masks_may_share_a_directory_with_their_photos(data):
    (result,) = evaluate_directories([data / "reference-maps" / "MSRA10K" / "RBD"], data / "MSRA10K")
    assert (result.method, result.scores.image_count, result.warnings) == ("RBD", 18, [])


@pytest.mark.integration
def test_import_loads_no_framework():
    heavy_modules = {"prefect", "dask", "mlflow", "torch", "numba", "zarr"}
    code = f"import sys, unsal.flows.evaluation.tables; assert not {heavy_modules} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_python_api_expands_the_home_directory(truth, monkeypatch):
    monkeypatch.setenv("HOME", str(truth.parent))
    assert unsal.evaluate("~/masks", "~/masks")["mae"] == 0
