"""The checks that all export formats make."""

import pytest

from unsal.storage.errors import InputError

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("labels", "either --labeller"),
        ("labels --labeller hs --round 1", "either --labeller"),
        ("labels --labeller hs --min-confidence 0.5", "either --labeller"),
        ("labels --labeller sr", "choose from rbd, hs"),
        ("labels --round 0", "choose from 1 to 2"),
        ("labels --round 3", "choose from 1 to 2"),
        ("labels --round 1 --what refined", "no such map"),
        ("labels --round 2 --run other", "choose from tiny"),
        ("labels --round 2 --min-confidence 0.99", "the highest is 0.9500"),
        ("coco --min-confidence 0.99", "the highest is 0.9500"),
        ("label-studio --min-confidence 0.99", "the highest is 0.9500"),
        ("yolo", "has no photo directory"),
        ("onnx --model other", "choose from tiny"),
    ],
)
def test_invalid_arguments_raise_an_error_and_write_nothing(export, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        export(arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", ["onnx", "coco", "yolo", "label-studio", "labels --round 2"])
def test_user_file_is_never_replaced(export, tmp_path, arguments):
    user_file = tmp_path / "user" / "a.webp.png"
    user_file.parent.mkdir()
    user_file.write_text("user data")
    for output_path in (user_file.parent if "labels" in arguments else user_file, user_file / "below"):
        with pytest.raises(InputError, match="choose another"):
            export(arguments, output_path)
    assert [file.read_text() for file in user_file.parent.iterdir()] == ["user data"]
