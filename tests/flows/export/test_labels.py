import numpy as np
import pytest
from PIL import Image

from unsal.storage.errors import InputError
from unsal.storage.images.files import read_image_size
from unsal.storage.images.png import write_png
from unsal.storage.masks.saliency_maps import read_saliency_map
from unsal.storage.store.labels import LabelStore, PhotoEntry

pytestmark = pytest.mark.integration

FILE_NAMES = ("=1+1.png", "a.jpg.png", "a.webp.png", "deep/é.png")


def read_max_levels(directory):
    return {
        file.relative_to(directory).as_posix(): int(read_saliency_map(file).max()) for file in directory.rglob("*.png")
    }


@pytest.mark.parametrize(
    ("arguments", "levels"),
    [
        ("--labeller HS", [10, 11, 12, None]),
        ("--round 2", [40, 41, 42, 43]),
        ("--round 1 --what prediction --run tiny", [20, 21, 22, 23]),
        ("--round 2 --what prediction --min-confidence 0.7", [30, None, 32, 33]),
    ],
)
def test_requested_maps_are_written_at_photo_size(export, arguments, levels):
    output_directory = export(f"labels {arguments}")
    assert read_max_levels(output_directory) == {
        name: level for name, level in zip(FILE_NAMES, levels, strict=True) if level
    }
    assert read_image_size(output_directory / "a.webp.png") == (22, 48)


@pytest.mark.parametrize(
    "other_arguments", ["--round 2 --what prediction", "--round 1 --what prediction", "--labeller rbd"]
)
@pytest.mark.parametrize("has_origin_chunk", [True, False])
def test_labels_replace_another_export_only_with_overwrite(export, other_arguments, has_origin_chunk):
    output_directory = export("labels --labeller hs")
    for path in () if has_origin_chunk else output_directory.rglob("*.png"):
        write_png(path, read_saliency_map(path))
    expected = read_max_levels(output_directory)
    with pytest.raises(InputError, match=r"1\.png holds the result of another .*--overwrite"):
        export(f"labels {other_arguments}")
    assert read_max_levels(output_directory) == expected == read_max_levels(export("labels --labeller hs"))
    assert read_max_levels(export(f"labels {other_arguments} --overwrite"))["a.jpg.png"] in (31, 21, 1)


def test_labels_of_another_workspace_are_not_replaced(export, workspace):
    export("labels --labeller hs")
    labels = LabelStore(workspace.store, writable=True)
    labels.assign_rows([PhotoEntry("other", "=1+1.jpg", "train", 20, 50)])
    size = labels.grid_size
    labels.write_shard({0: (np.zeros((size, size, 3), np.uint8), np.full((2, size, size), 0.5, np.float32))})
    labels.mark_done([0])
    with pytest.raises(InputError, match="another photo"):
        export("labels --labeller hs")


def test_overwrite_keeps_an_edited_label(export, capfd):
    Image.new("L", (5, 5), 7).save(export("labels --round 2") / "a.jpg.png")
    levels = read_max_levels(export("labels --round 2 --what prediction --overwrite"))
    assert (levels["a.jpg.png"], levels["a.webp.png"]) == (7, 32)
    assert "a.jpg.png" in capfd.readouterr().err


def test_excluded_files_of_an_earlier_export_require_overwrite(export, mask_directory):
    export("labels --round 2")
    with pytest.raises(InputError, match="part of this export"):
        export("labels --round 2 --min-confidence 0.8")
    assert set(read_max_levels(export("labels --round 2 --min-confidence 0.8 --overwrite"))) == {
        "=1+1.png",
        "deep/é.png",
    }
    with pytest.raises(InputError, match="own masks"):
        export("labels --round 2", mask_directory)
