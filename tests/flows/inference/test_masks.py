import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from unsal import load
from unsal.flows.inference.destination import select_format
from unsal.flows.inference.mask_renderer import MaskRenderer
from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.options import OutputOptions, read_background
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.images.png import encode_png, read_png_text, read_source_digest
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.workspace import Workspace

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("model") / name for name in ("first", "newer")]
    for seed, path in enumerate(paths):
        network = build_network(NetworkConfig("deeplab", "test_resnet", 32))
        torch.nn.init.normal_(network.pyramid[0].weight, std=0.1, generator=torch.Generator().manual_seed(seed))
        Model(network, 32).save(path)
    return paths


@pytest.fixture
def photo_directory(make_shapes, tmp_path):
    return make_shapes(tmp_path / "card1", 2) / "images"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(model_paths, output_directory, tmp_path):
    def run_prediction(
        photo_directory, kind=None, model_index=0, overwrite=False, output_path=output_directory, **options
    ):
        return write_predictions(
            photo_directory,
            output_path,
            Workspace(tmp_path),
            str(model_paths[model_index]),
            OutputOptions(kind, **options),
            overwrite=overwrite,
        )

    return run_prediction


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def remove_kind_chunks(directory):
    """Rewrite each PNG as unsal 0.1 wrote it."""
    for path in directory.glob("*.png"):
        text_chunks = {key: read_png_text(path)[key] for key in ("Source", "Maker", "Confidence", "Area")}
        path.write_bytes(encode_png(np.asarray(Image.open(path)), text_chunks))


def test_replacing_the_mask_of_another_photo_requires_overwrite(
    predict, photo_directory, output_directory, make_shapes, tmp_path
):
    predict(photo_directory / "001.jpg")
    before, other_directory = read_files(output_directory), make_shapes(tmp_path / "card2", 2, seed=1) / "images"
    with pytest.raises(InputError, match=r"001\.png holds the result of another photo.*--overwrite"):
        predict(other_directory)
    assert read_files(output_directory) == before
    assert predict(other_directory, overwrite=True) == 2
    assert read_source_digest(output_directory / "001.png") == compute_file_digest(other_directory / "001.jpg")


@pytest.mark.parametrize("has_kind_chunk", [True, False])
@pytest.mark.parametrize(("first_kind", "second_kind"), [("map", "overlay"), ("map", "binary"), ("cutout", "overlay")])
def test_another_kind_requires_overwrite_but_a_newer_model_does_not(
    predict, photo_directory, output_directory, model_paths, first_kind, second_kind, has_kind_chunk
):
    predict(photo_directory, first_kind)
    if not has_kind_chunk:
        remove_kind_chunks(output_directory)
    before = read_files(output_directory)
    with pytest.raises(InputError, match=rf"000\.png holds kind {first_kind}, not {second_kind}"):
        predict(photo_directory, second_kind, model_index=1)
    assert read_files(output_directory) == before
    predict(photo_directory, first_kind, model_index=1)
    expected_maker = MaskRenderer(model_paths[1], OutputOptions(first_kind)).fingerprint
    assert read_png_text(output_directory / "000.png")["Maker"] == expected_maker
    predict(photo_directory, second_kind, overwrite=True)
    assert read_png_text(output_directory / "000.png")["Kind"] == second_kind


@pytest.mark.parametrize("overwrite", [False, True])
def test_edited_png_is_logged_and_kept_and_the_others_are_predicted(
    predict, photo_directory, output_directory, capfd, overwrite
):
    predict(photo_directory)
    Image.new("L", (120, 90), 7).save(output_directory / "000.png")
    before = read_files(output_directory)
    assert predict(photo_directory, model_index=1, overwrite=overwrite) == 2
    assert (output_directory / "000.png").read_bytes() == before["000.png"]
    assert (output_directory / "001.png").read_bytes() != before["001.png"]
    assert f"did not write it: {output_directory / '000.png'}" in capfd.readouterr().err


def test_overwrite_never_replaces_an_input_photo(predict, photo_directory, output_directory):
    predict(photo_directory / "000.jpg")
    Image.open(photo_directory / "001.jpg").save(output_directory / "photo.png")
    before = read_files(output_directory)
    predict(output_directory / "photo.png", overwrite=True)
    assert read_files(output_directory) == before


def test_mask_under_a_former_name_is_removed(predict, photo_directory, output_directory):
    predict(photo_directory)
    Image.open(photo_directory / "001.jpg").save(photo_directory / "000.webp")
    predict(photo_directory)
    expected = ["000.jpg.png", "000.webp.png", "001.png"]
    assert (
        sorted(path.name for path in output_directory.glob("*.png"))
        == [row.mask for row in read_confidence_rows(output_directory)]
        == expected
    )
    (photo_directory / "000.webp").unlink()
    predict(photo_directory)
    assert (output_directory / "000.png").exists() and not (output_directory / "000.jpg.png").exists()


def test_edited_mask_under_a_former_name_is_kept(predict, photo_directory, output_directory):
    predict(photo_directory)
    Image.new("L", (120, 90), 7).save(output_directory / "000.png")
    shutil.copy(photo_directory / "001.jpg", photo_directory / "000.jpeg")
    predict(photo_directory)
    assert Image.open(output_directory / "000.png").getextrema() == (7, 7)


def test_stale_mask_of_an_unreadable_photo_is_removed(predict, photo_directory, output_directory):
    predict(photo_directory)
    (photo_directory / "000.jpg").write_text("broken")
    assert predict(photo_directory, overwrite=True) == 1
    assert (
        [row.mask for row in read_confidence_rows(output_directory)]
        == [path.name for path in output_directory.glob("*.png")]
        == ["001.png"]
    )


def test_deleted_table_is_rebuilt_without_rewriting_masks(predict, photo_directory, output_directory):
    predict(photo_directory)
    before = read_files(output_directory)
    os.utime(output_directory / "000.png", (0, 0))
    for name in ("confidence.csv", "001.png"):
        (output_directory / name).unlink()
    predict(photo_directory)
    assert (read_files(output_directory), (output_directory / "000.png").stat().st_mtime) == (before, 0)


def test_predicting_more_photos_keeps_rows_and_edited_cells(predict, photo_directory, output_directory):
    predict(photo_directory / "000.jpg")
    (output_directory / "confidence.csv").write_text("image;mask;confidence;my notes\n000.jpg;000.png;0,99;checked\n")
    predict(photo_directory / "001.jpg")
    predict(photo_directory, model_index=1)
    header, other_row, edited_row = (
        line.split(",") for line in (output_directory / "confidence.csv").read_text().splitlines()
    )
    assert (header[4], other_row[::4], edited_row[::2]) == ("my notes", ["001.jpg", ""], ["000.jpg", "0.99", "checked"])


def test_unrelated_table_is_not_replaced(predict, photo_directory, output_directory):
    output_directory.mkdir()
    (output_directory / "confidence.csv").write_text("name,price\n")
    with pytest.raises(InputError, match="no column 'image'"):
        predict(photo_directory, overwrite=True)
    assert read_files(output_directory) == {"confidence.csv": b"name,price\n"}


@pytest.mark.parametrize(("image_format", "name"), [("webp", "000.webp"), ("jpeg", "000.jpg")])
def test_lossy_results_are_skipped_protected_and_not_read_as_photos(predict, photo_directory, image_format, name):
    options = {"format": image_format, "output_path": photo_directory / "cutouts"}
    predict(photo_directory, "cutout", **options)
    os.utime(path := photo_directory / "cutouts" / name, (0, 0))
    assert (predict(photo_directory, "cutout", **options), path.stat().st_mtime) == (2, 0)
    with pytest.raises(InputError, match="holds kind cutout, not overlay"):
        predict(photo_directory, "overlay", **options)
    path.write_bytes(edited := path.read_bytes() + b"\0")
    predict(photo_directory / "000.jpg", "overlay", overwrite=True, **options)
    assert path.read_bytes() == edited


def test_jpeg_results_never_replace_the_photos(predict, photo_directory):
    before = read_files(photo_directory)
    for output_path in (photo_directory, photo_directory / "000.jpg"):
        with pytest.raises(InputError, match=r"000\.jpg exists"):
            predict(photo_directory / "000.jpg", format="jpeg", output_path=output_path, overwrite=True)
    assert read_files(photo_directory) == before


def test_changed_options_or_background_replace_an_output_file(predict, photo_directory, output_directory, tmp_path):
    background_path, contents = tmp_path / "background.png", set()
    for colour, options in (("red", {}), ("blue", {}), ("blue", {"threshold": 0.9}), ("blue", {"margin": 1})):
        Image.new("RGB", (8, 8), colour).save(background_path)
        background = read_background(str(background_path))
        predict(photo_directory / "000.jpg", background=background, output_path=output_directory / "a.png", **options)
        contents.add(read_files(output_directory)["a.png"])
    assert (len(contents), list(read_files(output_directory))) == (4, ["a.png"])
    with pytest.raises(InputError, match="has 2 photos: name a directory"):
        predict(photo_directory, output_path=output_directory / "b.png")


def test_command_and_python_interface_give_the_same_cutout(unsal, model_paths, photo_directory, tmp_path):
    photo, path = photo_directory / "000.jpg", tmp_path / "cut.png"
    unsal("predict", photo, "--model", model_paths[0], "--out", path, "--background", "#ff8000", "--margin", "5%")
    expected = load(model_paths[0]).predict(photo, background=(255, 128, 0), margin="5%")
    np.testing.assert_allclose(Image.open(path), expected, atol=2)


def test_format_follows_the_suffix_of_an_output_file(tmp_path):
    (tmp_path / "directory.jpg").mkdir()
    formats = [select_format(tmp_path / name, None) for name in ("a.JPG", "a.webp", "v1.2", "directory.jpg")]
    assert formats == ["jpeg", "webp", "png", "png"]
    for name, message in (("a.tif", "use the suffix"), ("a.png", "format png, and not webp")):
        with pytest.raises(InputError, match=message):
            select_format(tmp_path / name, "webp")
