"""Each photo format gives the noisy maps and mask of the reference photo. All share one directory, labelled once."""

import shutil
from logging.handlers import BufferingHandler
from types import SimpleNamespace

import cv2
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageDraw

from unsal.flows.inference.masks import write_predictions
from unsal.flows.labelling.pipeline import label_directory
from unsal.flows.runtime.console import logger
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.storage.errors import InputError
from unsal.storage.outputs.confidence import read_confidence_rows
from unsal.storage.store.labels import LabelStore
from unsal.storage.workspace import Workspace

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning"),  # pytest resets unsal's filter
]

SIZE, PHONE_SIZE, PANORAMA_SIZE = (160, 120), (16320, 12240), (10000, 1250)
TOLERANCE = 0.05  # mean difference of two maps; a mirrored photo's differ by at least twice as much


def draw_scene():
    """Return an off-centre red disc, so that any rotation or flip changes it, with a pure white corner."""
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    photo = Image.fromarray(np.dstack([170 + x // 8, 190 + y // 6, 220 - x // 8]).astype(np.uint8))
    ImageDraw.Draw(photo).circle((52, 44), 28, (170, 20, 30))
    ImageDraw.Draw(photo).rectangle((150, 110, 160, 120), "white")
    return photo


CLEAN = draw_scene()
GREY, MIRRORED = CLEAN.convert("L"), CLEAN.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
PALETTE = CLEAN.quantize()
REFERENCES = {"clean": CLEAN, "grey": GREY, "palette": PALETTE, "mirrored": MIRRORED}


def create_writer(image, **options):
    return lambda path: image.save(path, **options)


def create_heic_writer(orientation=1, transposition=None):
    """Return a HEIC writer. unsal's HEIF library only decodes, so this encodes with another one."""
    image = CLEAN.transpose(Image.Transpose[transposition]) if transposition else CLEAN
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return lambda path: pillow_heif.encode("RGB", image.size, image.tobytes(), path, exif=exif.tobytes(), quality=95)


def create_rotated_writer(orientation, transposition, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return create_writer(CLEAN.transpose(Image.Transpose[transposition]), exif=exif.tobytes(), **options)


def create_resized_writer(size):
    return lambda path: CLEAN.resize(size, Image.Resampling.NEAREST).save(path, quality=95)


def write_16_bit(path):
    cv2.imwrite(str(path), np.asarray(CLEAN)[..., ::-1].astype(np.uint16) * 257)


def write_transparent(path):
    pixels = np.array(CLEAN.convert("RGBA"))
    pixels[110:, 150:] = 0  # black, but fully transparent
    Image.fromarray(pixels).save(path)


# For each name, the writer and the reference whose results it must reproduce exactly.
EXACT = {
    "png.PNG": (create_writer(CLEAN), "clean"),
    "lossless.webp": (create_writer(CLEAN, lossless=True), "clean"),
    "tiff.Tiff": (create_writer(CLEAN), "clean"),
    "bmp.BMP": (create_writer(CLEAN), "clean"),
    "turned-tiff.tif": (create_rotated_writer(8, "ROTATE_270"), "clean"),
    "turned-png.png": (create_rotated_writer(5, "TRANSPOSE"), "clean"),
    "grey.png": (create_writer(GREY), "grey"),
    "cmyk-tiff.tif": (create_writer(CLEAN.convert("CMYK")), "clean"),
    "palette.png": (create_writer(PALETTE), "palette"),
    "16-bit.png": (write_16_bit, "clean"),
    "16-bit-grey.tif": (create_writer(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), "grey"),
    "transparent.png": (write_transparent, "clean"),
    "my café 猫 صورة.v1.2.png": (create_writer(CLEAN), "clean"),
    "one/same.png": (create_writer(CLEAN), "clean"),
    "two/same.png": (create_writer(MIRRORED), "mirrored"),
    "a.png": (create_writer(MIRRORED), "mirrored"),
}
# Lossy encodings of the reference photo.
LOSSY = {
    "a.jpg": create_writer(CLEAN, quality=95),
    "jpeg.JPEG": create_writer(CLEAN, quality=95),
    "webp.WebP": create_writer(CLEAN, quality=95),
    "avif.AVIF": create_writer(CLEAN, quality=95),
    "IMG_0001.HEIC": create_heic_writer(),
    "turned-heic.heic": create_heic_writer(6, "ROTATE_90"),
    "turned-jpeg.jpg": create_rotated_writer(6, "ROTATE_90", quality=95),
    "upside-down.jpg": create_rotated_writer(3, "ROTATE_180", quality=95),
    "cmyk.jpg": create_writer(CLEAN.convert("CMYK"), quality=95),
    "panorama.jpg": create_resized_writer(PANORAMA_SIZE),
}
IGNORED = ("._a.jpg", ".DS_Store", "Thumbs.db", "one/._same.png")
BROKEN = {"empty.jpg": "empty, broken", "cut.jpg": "truncated", "too-large.jpg": "more than 250 megapixels"}
READABLE = sorted([*EXACT, *LOSSY, *(f"references/{name}.png" for name in REFERENCES)])


def write_photos(directory):
    writers = {name: write for name, (write, _) in EXACT.items()} | LOSSY
    writers |= {f"references/{name}.png": create_writer(image.convert("RGB")) for name, image in REFERENCES.items()}
    for name, write in writers.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write(directory / name)
    jpeg = (directory / "a.jpg").read_bytes()
    for name in IGNORED:
        (directory / name).write_bytes(jpeg)
    (directory / "empty.jpg").touch()
    (directory / "cut.jpg").write_bytes(jpeg[: len(jpeg) // 2])
    size_offset = jpeg.index(b"\xff\xc0") + 5
    (directory / "too-large.jpg").write_bytes(jpeg[:size_offset] + 2 * (16000).to_bytes(2) + jpeg[size_offset + 4 :])
    (directory / "test.txt").write_bytes("\ufeffone\\same.png\r\n\r\njpeg.png\r\nmy café 猫 صورة.v1.2\r\n".encode())


def write_model(path):
    """Save a model whose head detects the disc's features. An untrained one gives all photos the same mask."""
    network, grid_size = build_network(NetworkConfig("deeplab", "test_resnet", 128)), 128
    features = []
    hook = network.backbone.register_forward_hook(lambda _, __, output: features.extend(output))
    with torch.no_grad():
        for name, parameter in network.backbone.named_parameters():
            if "bn" in name and name.endswith("weight"):
                parameter.fill_(1)
        network.compute_logits(
            torch.from_numpy(resize_to_grid(np.asarray(CLEAN), grid_size)).permute(2, 0, 1)[None] / 255
        )
        disc, background = features[0][0, :, 5, 5], features[0][0, :, 11, 11]
        direction = 12 * (disc - background) / (disc - background).square().sum()
        network.pyramid[0].weight[0, :, 1, 1] = direction
        network.pyramid[0].bias -= direction @ (disc + background) / 2
    hook.remove()
    Model(network, grid_size).save(path)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    photos, output_directory, model = root / "photos", root / "out", root / "model"
    write_photos(photos)
    write_model(model)
    workspace = Workspace.from_path(photos / "workspace")
    handler = BufferingHandler(capacity=1000)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(logger, "handlers", [handler])
        create_resized_writer(PHONE_SIZE)(photos / "phone.jpg")
        labelled_count = label_directory(str(workspace.root), str(photos), settings={"workers": 1})
        (photos / "phone.jpg").unlink()  # its mask would take gigabytes of memory
        workspace.report.mkdir()
        shutil.copy(photos / "a.jpg", workspace.report)
        mask_count = write_predictions(photos, output_directory, workspace, str(model))
    messages = [record.getMessage() for record in handler.buffer]
    labels = LabelStore(workspace.store)
    rows = {entry.image: row for row, entry in labels.read_finished_entries().items()}
    mask_paths = {row.image: output_directory / row.mask for row in read_confidence_rows(output_directory)}
    return SimpleNamespace(**locals())


def read_results(outputs, name):
    """Return the four noisy maps, and the mask at the reference photo's size."""
    entry, size = outputs.labels.read_entries()[outputs.rows[name]], PANORAMA_SIZE if name == "panorama.jpg" else SIZE
    with Image.open(outputs.mask_paths[name]) as mask:
        assert mask.size == (entry.width, entry.height) == size
        resized_mask = np.asarray(mask.resize(SIZE, Image.Resampling.NEAREST)) / 255
    return [*outputs.labels.read_noisy_maps([outputs.rows[name]])[0], resized_mask]


def compute_differences(outputs, name, reference):
    pairs = zip(read_results(outputs, name), read_results(outputs, f"references/{reference}.png"), strict=True)
    return np.array([np.abs(first - second).mean() for first, second in pairs])


def test_every_result_depends_on_photo(outputs):
    assert compute_differences(outputs, "references/mirrored.png", "clean").min() > 2 * TOLERANCE


@pytest.mark.parametrize("name", EXACT)
def test_identical_pixels_give_identical_results(outputs, name):
    assert compute_differences(outputs, name, EXACT[name][1]).max() == 0


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_copy_gives_similar_results(outputs, name):
    assert compute_differences(outputs, name, "clean").max() < TOLERANCE


def test_200_megapixel_photo_gives_similar_noisy_maps(outputs):
    phone, clean = outputs.labels.read_noisy_maps(
        [row := outputs.rows["phone.jpg"], outputs.rows["references/clean.png"]]
    )
    assert np.abs(phone - clean).mean(axis=(1, 2)).max() < TOLERANCE
    assert (outputs.labels.read_column("width")[row], outputs.labels.read_column("height")[row]) == PHONE_SIZE


def test_system_files_and_nested_workspace_are_ignored(outputs):
    assert sorted(outputs.rows.keys() - {"phone.jpg"}) == sorted(outputs.mask_paths) == READABLE
    assert not [name for name in (*IGNORED, "workspace") if name in "\n".join(outputs.messages)]


def test_masks_are_named_after_photos(outputs):
    names = [
        outputs.mask_paths[name].relative_to(outputs.output_directory).as_posix()
        for name in ("a.jpg", "a.png", "two/same.png")
    ]
    assert names == ["a.jpg.png", "a.png.png", "two/same.png"]
    assert outputs.mask_paths["my café 猫 صورة.v1.2.png"].name == "my café 猫 صورة.v1.2.png"


def test_split_list_with_bom_and_crlf_is_read(outputs):
    test_names = {entry.image for entry in outputs.labels.read_entries() if entry.split == "test"}
    assert test_names == {"one/same.png", "jpeg.JPEG", "my café 猫 صورة.v1.2.png"}


@pytest.mark.parametrize("name", BROKEN)
def test_unreadable_photo_is_reported_by_label_and_predict(outputs, name):
    assert sum(name in message and BROKEN[name] in message for message in outputs.messages) == 2
    assert outputs.labelled_count - 1 == outputs.mask_count == len(READABLE)
    assert {f"Noisy maps: {outputs.labelled_count} photos, 3 skipped", "Masks: 3 skipped"} <= set(outputs.messages)


@pytest.mark.parametrize("directory", ["images", "masks"])
def test_predict_never_overwrites_photo_or_true_mask(outputs, make_shapes, tmp_path, directory):
    make_shapes(tmp_path, 1)
    CLEAN.save(tmp_path / "images" / "b.png")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(InputError, match="unsal did not write it"):
        write_predictions(tmp_path / "images", tmp_path / directory, outputs.workspace, str(outputs.model))
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
