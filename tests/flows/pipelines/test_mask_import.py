import json
import shutil

import numpy as np
import pytest
from label_studio_sdk.converter import Converter
from label_studio_sdk.converter.brush import mask2rle
from PIL import Image
from pycocotools import mask as rle

from unsal.flows.export.label_studio import LABEL_CONFIG
from unsal.flows.pipelines.mask_import import import_masks
from unsal.storage.errors import InputError
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.outputs.mask_directory import read_foreground

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

EXPORTS = ["coco", "coco --segmentation rle --per-object", "yolo", "label-studio"]
BOX = np.zeros((40, 60), bool)
BOX[20:30, 30:45] = True
BOX_POLYGON = [30, 20, 45, 20, 45, 30, 30, 30]
SIZE = {"original_height": 40, "original_width": 60}
BRUSH = {"from_name": "mask", **SIZE, "value": {"rle": mask2rle(BOX * np.uint8(255)), "brushlabels": ["a"]}}
POLYGON = {"from_name": "mask", **SIZE, "value": {"points": [[50, 50], [75, 50], [75, 75], [50, 75]]}}
RECTANGLE = {"from_name": "mask", **SIZE, "value": {"x": 1, "y": 1, "width": 5, "height": 5}}


def read_corrections(shapes):
    store = CorrectionStore(shapes.workspace.corrections)
    paths = {name: store.get_mask_path(digest) for name, digest in shapes.digests.items()}
    return {name: read_foreground(path) for name, path in paths.items() if path}


def list_revisions(shapes):
    return sorted(shapes.workspace.corrections.glob("*/*.json"))


def write_files(directory, files):
    """Write text as it is, an array as an image, and any other content as JSON."""
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return directory


def build_coco(segmentation, file_name="rotated.jpg", **image_fields):
    image = {"id": 7, "file_name": file_name, "height": 40, "width": 60} | image_fields
    return {"images": [image], "annotations": [{"image_id": 7, "category_id": 1, "segmentation": segmentation}]}


def build_task(url, *annotations):
    defaults = {"id": 1, "completed_by": 1, "created_at": "2027", "was_cancelled": False}
    return {"id": len(url), "data": {"image": url}, "annotations": [defaults | item for item in annotations]}


def export_masks(shapes, arguments, directory):
    shapes.run_command("export", *arguments.split(), "--out", directory / "export.json")
    return directory


@pytest.mark.parametrize("arguments", EXPORTS)
def test_unedited_export_is_imported_only_on_request_and_only_once(shapes, tmp_path, arguments, capsys):
    source = export_masks(shapes, arguments, tmp_path / "source")
    shapes.run_command("import", "masks", source)
    assert "Imported 0 of 7 masks" in capsys.readouterr().out
    assert not list_revisions(shapes)
    assert import_masks(shapes.workspace, source, accept_unedited=True) == (7, 7)
    np.testing.assert_equal(read_corrections(shapes), shapes.masks)
    assert import_masks(shapes.workspace, source, accept_unedited=True) == (0, 7)
    assert len(list_revisions(shapes)) == 7


@pytest.mark.parametrize("arguments", [*EXPORTS, None])
def test_unedited_mask_never_replaces_a_later_correction(shapes, tmp_path, arguments):
    source = tmp_path / "source"
    if arguments:
        export_masks(shapes, arguments, source)
    else:
        shutil.copytree(shapes.workspace.masks / "run", source)
    import_masks(shapes.workspace, write_files(tmp_path / "edit", {"ring.png": BOX}))  # replaces the model's file
    assert import_masks(shapes.workspace, source) == (0, 7)
    assert import_masks(shapes.workspace, source, accept_unedited=True) == (6, 7)
    np.testing.assert_equal(read_corrections(shapes)["ring.jpg"], BOX)


def test_mask_that_another_tool_filled_one_pixel_wider_is_unedited(shapes, tmp_path):
    wider, without_speck = np.zeros((2, 40, 60), bool)
    wider[:13, :26] = without_speck[3:5, 3:5] = True
    import_masks(shapes.workspace, write_files(tmp_path / "a", {"rotated.png": wider, "small.png.png": without_speck}))
    assert list(read_corrections(shapes)) == ["small.png"]


def test_polygons_that_label_studio_traced_from_unedited_masks_are_unedited(shapes, tmp_path):
    tasks = json.loads((export_masks(shapes, "label-studio", tmp_path) / "export.json").read_text())
    tasks = [build_task(task["data"]["image"], *task["predictions"]) for task in tasks]
    tasks[1]["annotations"][0]["result"].append(BRUSH)
    path = write_files(tmp_path, {"a.json": tasks}) / "a.json"
    converter = Converter(LABEL_CONFIG, None, download_resources=False)
    converter.convert(str(path), str(tmp_path / "coco"), "BRUSH_TO_COCO", is_dir=False)
    import_masks(shapes.workspace, tmp_path / "coco")
    assert list(read_corrections(shapes)) == ["empty.jpg"]


@pytest.mark.parametrize(
    "files",
    [
        {"rotated.png": BOX},
        {"masks/Rotated_mask.png": BOX.astype(np.uint8), "README.txt": "Masks", "settings.json": {"a": 1}},
        {"rotated.jpg.png": BOX[..., None] * np.uint8([128, 0, 0]), "unknown.png": BOX},
        {"a.json": build_coco([BOX_POLYGON], "images\\rotated.jpg")},
        {"a.json": build_coco({"size": [40, 60], "counts": [1220, *[10, 30] * 14, 10, 610]})},
        {"a.json": build_coco({"size": [40, 60], "counts": rle.encode(np.asfortranarray(BOX))["counts"].decode()})},
        {"rotated.txt": "\ufeff3 0.5 0.5 0.733 0.5 0.733 0.725 0.5 0.725 0.9\r\n\r\n", "classes.txt": "cat"},
        {"a.json": [build_task("/data/upload/1/0a1b2c3d-rotated.jpg", {"result": [BRUSH]})]},
        {"a.json": build_task("/data/local-files/?d=my%20photos/rotated.jpg", {"result": [POLYGON, RECTANGLE]})},
    ],
)
def test_each_format_becomes_a_correction_and_is_delivered(shapes, tmp_path, files):
    source = write_files(tmp_path / "source", files)
    assert import_masks(shapes.workspace, source / next(iter(files)))[0] == 1
    np.testing.assert_equal(read_corrections(shapes), {"rotated.jpg": BOX})
    np.testing.assert_equal(read_foreground(shapes.workspace.masks / "run/rotated.png"), BOX)
    assert import_masks(shapes.workspace, source)[0] == 0
    assert len(list_revisions(shapes)) == 1


def test_soft_mask_is_stored_byte_for_byte_and_photos_are_ignored(shapes, tmp_path):
    source = shutil.copytree(shapes.photo_directory, tmp_path / "source")
    write_files(source, {"masks/ring.png": np.tile(np.arange(0, 240, 4, np.uint8), (40, 1))})
    assert import_masks(shapes.workspace, source) == (1, 8)
    assert (shapes.workspace.masks / "run/ring.png").read_bytes() == (source / "masks/ring.png").read_bytes()


def test_workspace_without_its_photo_directory_imports_during_a_job(shapes, tmp_path):
    shutil.rmtree(shapes.photo_directory)
    with shapes.workspace.lock():
        import_masks(shapes.workspace, write_files(tmp_path / "source", {"cats/ring.png": BOX}))
    np.testing.assert_equal(read_corrections(shapes), {"cats/ring.jpg": BOX})


@pytest.mark.parametrize("is_minimal", [False, True])
def test_only_the_latest_submitted_annotation_of_a_task_counts(shapes, tmp_path, is_minimal):
    tasks = [
        build_task("ring.jpg", {"result": [BRUSH], "updated_at": "2"}, {"result": [], "updated_at": "1"}),
        build_task("cats/ring.jpg", {"result": []}),
        build_task("rotated.jpg", {"result": [BRUSH], "was_cancelled": True}),
        build_task("small.png") | {"predictions": [{"result": [BRUSH]}]},
        build_task("small.webp", {"result": [RECTANGLE]}),
    ]
    path = write_files(tmp_path, {"a.json": tasks}) / "a.json"
    if is_minimal:
        Converter(LABEL_CONFIG, None).convert_to_json_min(str(path), str(tmp_path), is_dir=False)
        path = tmp_path / "result.json"
    import_masks(shapes.workspace, path)
    np.testing.assert_equal(read_corrections(shapes), {"ring.jpg": BOX, "cats/ring.jpg": np.zeros_like(BOX)})


@pytest.mark.parametrize("files", [{"a.json": build_coco([]) | {"annotations": []}}, {"labels/rotated.txt": ""}])
def test_image_without_annotations_is_imported_only_on_request(shapes, tmp_path, files):
    source = write_files(tmp_path / "source", files)
    assert import_masks(shapes.workspace, source) == (0, 1)
    assert import_masks(shapes.workspace, source, accept_empty=True) == (1, 1)
    assert not read_corrections(shapes)["rotated.jpg"].any()


@pytest.mark.parametrize("files", [{"a.json": build_coco([])}, {"rotated.txt": "0 0.5 0.5 0.2 0.2"}])
def test_boxes_are_not_masks(shapes, tmp_path, files):
    assert import_masks(shapes.workspace, write_files(tmp_path / "source", files), accept_empty=True) == (0, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.zip": "PK"}, "extract the archive"),
        ({"other.png": BOX}, "the masks are other; the photos are cats/ring.jpg"),
        ({"ring.png": BOX, "small.png": BOX, "x/small.png": BOX}, "fits several photos"),
        ({"ring.png": BOX, "rotated.png": BOX.T}, "40 x 60 pixels, but rotated.jpg is 60 x 40: rotate"),
        ({"ring.png": BOX, "rotated.png": "text"}, "not an image"),
        ({"ring.png": BOX, "ring_mask.png": ~BOX}, "different masks of ring.jpg"),
        ({"task-1-annotation-1-by-1-mask-a-0.png": BOX}, "export JSON instead"),
        ({"a.json": '{"images": ['}, "line 1 column 13"),
        ({"a.json": {"images": [{"id": 1}], "annotations": []}}, "has no 'file_name'"),
        ({"a.json": build_coco([BOX_POLYGON], id=8)}, "image_id 7"),
        ({"a.json": build_coco([BOX_POLYGON], width=61)}, "61 x 40 pixels"),
        ({"a.json": build_coco([BOX_POLYGON], None)}, "wrong type"),
        ({"a.json": build_coco(BOX_POLYGON)}, "not a list of polygons"),
        ({"a.json": build_coco([[0, 0, 1e12, 0, 5, 5]])}, "far outside"),
        ({"a.json": build_coco({"size": [40, 60], "counts": [5, 5]})}, "do not cover"),
        ({"a.json": build_coco({"size": [40, 60], "counts": "55"})}, "do not cover"),
        ({"a.json": [build_task("ring.jpg", {"result": [{"value": {"rle": [0, 0]}}]})]}, "task 8: .* truncated"),
        ({"ring.txt": "0 1 1 9 1 9 9"}, "line 1 has a coordinate outside 0 to 1"),
        ({"ring.txt": "0 0 0 1 0 1 1\n0 0 0"}, "line 2"),
    ],
)
def test_invalid_source_is_an_error_that_changes_nothing(shapes, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        import_masks(shapes.workspace, write_files(tmp_path / "source", files))
    assert not shapes.workspace.corrections.exists()
