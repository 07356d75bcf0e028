import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from unsal.storage.datasets.collection import scan_collection
from unsal.storage.datasets.fixations import find_fixations
from unsal.storage.errors import InputError


@pytest.fixture
def root(tmp_path):
    for name in ("stimuli/a.jpg", "stimuli/b.jpg", "stimuli/x/c.jpg", "stimuli/y/c.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 6), "red").save(tmp_path / name)
    return tmp_path


def read_fixated_pixels(root):
    fixations = find_fixations(scan_collection(root))
    return {photo.name: pixels.tolist() for photo, (pixels, _) in fixations.items()}


def test_csv_drops_duplicate_and_out_of_bounds_points(root):
    rows = "a.jpg,7.9,0,1\na,7,0.2,1\nx/c.jpg,1,5,1\nb.jpg,8,1,1\nb.jpg,-0.5,1,1\nb.jpg,nan,nan,1\ngone.jpg,1,1,1\n"
    (root / "fixations.csv").write_text("Image, X, Y, subject\n" + rows, encoding="utf-8-sig")
    assert read_fixated_pixels(root) == {"stimuli/a.jpg": [[0, 7]], "stimuli/x/c.jpg": [[5, 1]]}


def test_mat_file_is_one_based_and_conflicts_with_a_csv(root):
    (root / "eye").mkdir()
    savemat(root / "eye/fixations.mat", {"fixations": [{"img": "a.jpg", "subjects": [{"fix_x": 7.6, "fix_y": 1.4}]}]})
    assert read_fixated_pixels(root) == {"stimuli/a.jpg": [[0, 7]]}
    (root / "fixations.csv").write_text("image,x,y\na.jpg,2,2")
    with pytest.raises(InputError, match="both have fixations"):
        read_fixated_pixels(root)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("fixations.csv", b"image,x\na.jpg,1", "no header with the columns image,x,y"),
        ("fixations.csv", b"image,x,y\na.jpg,1,5,2,5", "line 2: 5 cells for 3 columns"),
        ("fixations.csv", b'image,x,y\na.jpg,"1,024",2', "'1,024' may have a decimal or a thousands separator"),
        ("fixations.csv", b"image,x,y\na.jpg,1,1\na.jpg,1", "line 3: x and y must be numbers"),
        ("fixations.csv", b"image;x;y\na.jpg;1.024;2,5", "'1.024' may have a decimal or a thousands separator"),
        ("fixations.csv", b"image,x,y\na.jpg,0.4,0.5", "give them in pixels"),
        ("fixations.csv", b"image,x,y\nc.jpg,1,1", "write its whole path"),
        ("fixations.csv", b"image,x,y\n\xe9.jpg,1,1", "not UTF-8"),
        ("fixations.csv", b"", "names a photo"),
        ("fixations.mat", b"", "damaged"),
        ("fixations.mat", b"no MATLAB file " * 20, "damaged"),
    ],
)
def test_invalid_file_raises_a_specific_error(root, name, content, message):
    (root / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_fixated_pixels(root)


@pytest.mark.parametrize(
    "text",
    [
        "image;x;y\r\na.jpg;7,5;2,25\r\n;;\r\n",
        "image\tx\ty\na.jpg\t7.5\t2",
        "Session 1,,\n\nimage,x,y\na.jpg,7.5,2\n,,\na.jpg,,",
        'sep=,\nimage,x,y\nA.JPG,"7,5",2',
    ],
)
def test_csv_dialects_of_spreadsheets_are_parsed(root, text):
    (root / "fixations.csv").write_text(text)
    assert read_fixated_pixels(root) == {"stimuli/a.jpg": [[2, 7]]}


def test_osie_fixations_are_read(data):
    fixations = find_fixations(scan_collection(data / "OSIE"))
    assert len(fixations) == 120
    pixels, size = next(iter(fixations.values()))
    assert size == (600, 800) and (pixels == np.array([265, 395])).all(axis=1).any()
