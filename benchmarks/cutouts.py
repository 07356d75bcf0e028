"""The accuracy and cost of cut-outs against another installation of unsal, such as an earlier release, as Markdown.

    python benchmarks/cutouts.py colour|time OTHER_UNSAL MODEL DATASET [--count 18] [--seed 0] [--quality LEVEL...]

colour: the mean absolute error, in 8-bit levels, of cut-outs over black and over white, within 1% of the photo's longer
side of the true outline. It is measured on `--count` composites of DATASET's objects for each type of background.

time: the CPU time and peak memory of `unsal predict --kind cutout` on `--count` composites of 4000 x 3000 pixels.
The time per photo excludes that of the same command on a thumbnail.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from composites import Composite, generate_composites
from measure import UNSAL, ResourceUsage, measure_command
from PIL import Image

JPEG_QUALITY = 92

type Commands = dict[str, tuple[Any, ...]]


def write_cutouts(command: tuple[Any, ...], photo_directory: Path, output_directory: Path) -> ResourceUsage:
    return measure_command(*command, "--kind", "cutout", photo_directory, "--out", output_directory)


def compute_colour_error(composite: Composite, cutout: np.ndarray) -> float:
    mask = np.uint8(composite.alpha > 127)
    distance = cv2.distanceTransform(mask, cv2.DIST_L2, 5) + cv2.distanceTransform(1 - mask, cv2.DIST_L2, 5)
    band = distance <= max(mask.shape) / 100
    true_alpha, alpha = composite.alpha[band, None] / 255, cutout[band, 3:] / 255
    over_black = composite.foreground[band] * true_alpha - cutout[band, :3] * alpha
    return float(np.abs([over_black, over_black + 255 * (alpha - true_alpha)]).mean())


def compare_colour_errors(commands: Commands, dataset: Path, count: int, seed: int, scratch: Path) -> None:
    (photo_directory := scratch / "photos").mkdir()
    groups = {
        group: list(generate_composites(dataset, count, seed, is_plain=group == "plain"))
        for group in ("plain", "photo")
    }
    for group, composites in groups.items():
        for composite in composites:
            path = photo_directory / f"{group}-{composite.name}.jpg"
            Image.fromarray(composite.pixels).save(path, quality=JPEG_QUALITY)
    print("| Cut-outs | Background | Colour error | Ratio | Median ratio |\n|---|---|---|---|---|")
    baselines: dict[str, np.ndarray] = {}
    for name, command in commands.items():
        write_cutouts(command, photo_directory, scratch / name)
        for group, composites in groups.items():
            cutouts = (np.array(Image.open(scratch / name / f"{group}-{item.name}.png")) for item in composites)
            errors = np.array(list(map(compute_colour_error, composites, cutouts, strict=True)))
            baseline = baselines.setdefault(group, errors)
            ratios = f"{errors.mean() / baseline.mean():.2f} | {np.median(errors / baseline):.2f}"
            print(f"| {name} | {group} | {errors.mean():.1f} | {ratios} |", flush=True)


def compare_times(commands: Commands, dataset: Path, count: int, seed: int, scratch: Path) -> None:
    (photo_directory := scratch / "photos").mkdir()
    for composite in generate_composites(dataset, count, seed, widths=(4000,)):
        photo = Image.fromarray(composite.pixels).resize((4000, 3000))
        photo.save(photo_directory / f"{composite.name}.jpg", quality=JPEG_QUALITY)
    Image.new("RGB", (16, 12)).save(thumbnail := scratch / "thumbnail.jpg")
    print("| Cut-outs | Command, CPU s | Ratio | Per photo, CPU s | Ratio | Peak GB |\n|---|---|---|---|---|---|")
    baseline = None
    for name, command in commands.items():
        startup, usage = (write_cutouts(command, source, scratch / name) for source in (thumbnail, photo_directory))
        seconds = np.array([usage.cpu_seconds, (usage.cpu_seconds - startup.cpu_seconds) / count])
        baseline = seconds if baseline is None else baseline
        cells = (f"{value:.1f} | {ratio:.2f}" for value, ratio in zip(seconds, seconds / baseline, strict=True))
        print(f"| {name} | {' | '.join(cells)} | {usage.peak_gigabytes:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["colour", "time"])
    for name in ("other_unsal", "model", "dataset"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=18)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quality", nargs="+", default=["balanced", "best"])
    arguments = parser.parse_args()
    predict = "predict", "--model", arguments.model
    commands: Commands = {"other": ("env", "-uPYTHONPATH", arguments.other_unsal, *predict)}
    commands |= {quality: (UNSAL, *predict, "--quality", quality) for quality in arguments.quality}
    compare = compare_colour_errors if arguments.measure == "colour" else compare_times
    with TemporaryDirectory() as directory:
        compare(commands, arguments.dataset, arguments.count, arguments.seed, Path(directory))


if __name__ == "__main__":
    main()
