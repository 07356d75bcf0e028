import numpy as np
import pytest

from unsal.storage.errors import InputError
from unsal.storage.images.png import write_png
from unsal.storage.outputs.paths import assign_output_names, check_output_paths


@pytest.mark.parametrize(
    "expected",
    [
        {"a.b.JPG": "a.b.png", "x/a.b.jpg": "x/a.b.png"},
        {"a.jpg": "a.jpg.png", "A.png": "A.png.png", "b.jpg": "b.png"},
        {"a.jpg": "a.jpg.png", "a.png": "a.png.png", "a.jpg.webp": "a.jpg.webp.png"},
        {"A.jpg": "A.jpg.png", "a.jpg": "a.jpg.3.png", "a.jpg.2.tif": "a.jpg.2.png"},
    ],
)
def test_output_names_are_unique_in_any_order(expected):
    assert assign_output_names(expected) == assign_output_names(reversed(expected)) == expected


def test_only_unedited_pngs_of_unsal_are_replaceable(tmp_path):
    def check_names(*names):
        return check_output_paths([tmp_path / name for name in names], str, overwrite=True, has_results=False)

    write_png(tmp_path / "generated.png", np.zeros((2, 2), np.uint8))
    (tmp_path / "foreign.png").touch()
    assert check_names("generated.png", "new/a.png", "foreign.png") == {tmp_path / "foreign.png"}
    for name in ("foreign.png", "foreign.png/x/a.png"):
        with pytest.raises(InputError, match=r"foreign\.png"):
            check_names(name)
