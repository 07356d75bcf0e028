"""Create format-1.tar.zst: a workspace as release 0.1.0 (commit cb15929) wrote it, with its inputs.

Run this with that release installed: python tests/compatibility/make_fixture.py
The backbones are zero but for a few channels, so the archive holds no pretrained weights and compresses well.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from compression.zstd import CompressionParameter
from itertools import product
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

CHANNELS = 8  # of each layer, that are not zero
COMMANDS = {
    "supervised": "train photos --method bl3 --preset paper --set backbone=resnet18.a1_in1k "
    "--set weights=resnet.safetensors --set size=64 --set epochs=3 --set batch=2 --set learning_rate=0.05",
    "rounds": "run photos --set weights=dino.safetensors --set size=112 --set rounds=2 --set tuned_views=16",
}


def draw_photos(directory):
    random = np.random.default_rng(0)
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for index in range(5):
        photo, mask = Image.new("RGB", (120, 90), (120, 125, 130)), Image.new("L", (120, 90))
        ImageDraw.Draw(mask).circle(random.integers((45, 38), (75, 52)).tolist(), int(random.integers(18, 28)), 255)
        photo.paste((230, 30, int(random.integers(100))), mask=mask)
        photo.save(directory / "images" / f"{index}.jpg", quality=95)
        mask.save(directory / "masks" / f"{index}.png")
    (directory / "test.txt").write_text("4\n")


def write_sparse_weights(backbone, path):
    torch.manual_seed(0)
    weights = timm.create_model(backbone).state_dict()
    for name, tensor in weights.items():
        if tensor.ndim and not name.endswith("running_var"):
            corner = (slice(CHANNELS),) * min(tensor.ndim, 2)
            values = tensor[corner].clone() + (0.1 if tensor.ndim == 1 else 0)
            tensor.zero_()
            if name != "pos_embed":
                tensor[corner] = values
    save_file(weights, path)


def compute_run_names(root):
    """The run of every preset and method, without training it."""
    from flows.job import Job
    from flows.label import label_photos

    from flows.training import Training

    names = {}
    for preset, method in product(("quick", "default", "paper"), ("rounds", "bl1", "bl2", "bl3", "ucf")):
        job = Job(str(root / "photos"), str(root / "scratch"), preset=preset, method=method)
        with job.writing():
            label_photos.fn(job)
            names[f"{preset} {method}"] = Training(job).record.name
    shutil.rmtree(root / "scratch")
    return names


def main():
    root = Path(tempfile.gettempdir(), "unsal-format-1")
    draw_photos(root / "photos")
    write_sparse_weights("vit_small_patch14_dinov2.lvd142m", root / "dino.safetensors")
    write_sparse_weights("resnet18.a1_in1k", root / "resnet.safetensors")
    program = Path(sys.executable).with_name("unsal")
    for name, command in COMMANDS.items():
        subprocess.run([program, *command.split()], cwd=root, check=True)
        (run,) = root.glob(f"unsal-workspace/runs/*-{command.split()[3] if name == 'supervised' else name}-*")
        subprocess.run([program, "predict", "photos", "--out", f"expected/{name}", "--model", run.name], cwd=root)
    (corrected,) = root.glob("unsal-workspace/masks/*/images/1.png")
    mask = Image.new("L", (120, 90))
    ImageDraw.Draw(mask).rectangle((10, 20, 39, 59), 255)
    mask.save(corrected)
    (root / "commands.json").write_text(json.dumps(COMMANDS, indent=2))
    Path(__file__).with_name("run-names.json").write_text(json.dumps(compute_run_names(root), indent=2) + "\n")

    # Sorted by size, so that copies of a model lie within the compression window.
    files = sorted((file for file in root.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)
    options = {CompressionParameter.compression_level: 15, CompressionParameter.window_log: 27}
    options[CompressionParameter.enable_long_distance_matching] = True
    with tarfile.open(Path(__file__).with_name("format-1.tar.zst"), "w:zst", options=options) as archive:
        for file in files:
            archive.add(file, file.relative_to(root))


if __name__ == "__main__":
    main()
