import json
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from label_studio_sdk.converter.brush import decode_rle
from label_studio_sdk.label_interface import LabelInterface


@pytest.mark.parametrize(("options", "region_count"), [((), 6), (("--per-object",), 9)])
def test_sdk_accepts_the_tasks_and_decodes_the_exact_masks(shapes, tmp_path, options, region_count):
    shapes.run_command("export", "label-studio", "--out", tmp_path / "tasks.json", *options)
    interface = LabelInterface((tmp_path / "tasks.label_config.xml").read_text())
    interface.validate()
    masks, results = {}, []
    for task in json.loads((tmp_path / "tasks.json").read_text()):
        (prediction,) = task["predictions"]
        assert interface.validate_prediction(prediction, return_errors=True) == []
        (path,) = parse_qs(urlsplit(task["data"]["image"]).query)["d"]
        mask = masks[path] = np.zeros((40, 60), bool)
        for result in prediction["result"]:
            pixels = decode_rle(result["value"]["rle"]).reshape(result["original_height"], result["original_width"], 4)
            mask |= pixels[..., 3] > 0
        results += prediction["result"]
    np.testing.assert_equal(masks, {f"my photos/{name}": mask for name, mask in shapes.masks.items()})
    assert len(results) == region_count


@pytest.mark.parametrize(
    ("prefix", "expected_url"),
    [("https://host/a", "https://host/a/thin%20%C3%A9%20%231%2B.jpg"), ("s3://bucket/", "s3://bucket/thin é #1+.jpg")],
)
def test_image_url_is_the_prefix_of_each_photo(shapes, tmp_path, prefix, expected_url):
    shapes.run_command("export", "label-studio", "--out", path := tmp_path / "tasks.json", "--image-url", prefix)
    assert json.loads(path.read_text())[-1]["data"]["image"] == expected_url
