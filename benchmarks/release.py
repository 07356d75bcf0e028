"""Speed and accuracy against another installation of unsal, such as an earlier release, as Markdown.

    python benchmarks/release.py OTHER_UNSAL DATASET [--train 100] [--predict 1000]

DATASET has photos with true masks. Both installations run preset `default` on a sample of its photos, without the
masks. Both then predict with the other installation's model: on all the photos, and on crops that complete the count.
"""

import argparse
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from crops import write_crops
from measure import UNSAL, measure_command

import unsal
from unsal.storage.datasets.collection import scan_collection


def copy_photos(paths: Sequence[Path], directory: Path) -> Path:
    directory.mkdir(exist_ok=True)
    for path in paths:
        shutil.copy(path, directory)
    return directory


def format_scores(map_directory: Path, dataset: Path) -> str:
    with warnings.catch_warnings(action="ignore"):  # about masks without a map, and crops without a mask
        scores = unsal.evaluate(map_directory, dataset)
    return "F {adaptive_f:.4f}, MAE {mae:.4f}, IoU {iou:.4f} on {images}".format(**scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other_unsal", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--train", type=int, default=100)
    parser.add_argument("--predict", type=int, default=1000)
    arguments = parser.parse_args()
    commands = {"other": ("env", "-uPYTHONPATH", arguments.other_unsal), "this": (UNSAL,)}
    paths = [photo.path for photo in scan_collection(arguments.dataset, with_splits=False).photos][: arguments.predict]

    def compare_times(title: str, get_arguments: Callable[[str], Sequence[Any]], repeat_count: int = 1) -> None:
        """`get_arguments` receives a name that is unique to the installation and the repetition."""
        turns = [
            [measure_command(*command, *get_arguments(f"{name}{index}")) for name, command in commands.items()]
            for index in range(repeat_count)
        ]
        other, this = (median(usage.wall_seconds for usage in usages) for usages in zip(*turns, strict=True))
        other_peak, this_peak = (usage.peak_gigabytes for usage in turns[-1])
        cells = f"{other:.1f} s, {other_peak:.1f} GB", f"{this:.1f} s, {this_peak:.1f} GB", f"{this / other:.2f}"
        print("|", " | ".join((title, *cells)), "|", flush=True)

    def compare_scores(pattern: str) -> None:
        directories = (next(scratch.glob(pattern.format(f"{name}0"))) for name in commands)
        print("| Its masks |", *(f"{format_scores(path, arguments.dataset)} |" for path in directories), "|")
        sys.stdout.flush()

    with TemporaryDirectory() as directory:
        scratch = Path(directory)
        print("| Operation | Other | This | Time ratio |\n|---|---|---|---|")
        compare_times("`label`, one photo", lambda name: ("label", paths[0], "-w", scratch / f"label-{name}"), 3)

        sample = copy_photos(paths[:: max(1, len(paths) // arguments.train)][: arguments.train], scratch / "sample")
        compare_times(f"`run`, {arguments.train:,} photos", lambda name: ("run", sample, "-w", scratch / f"run-{name}"))
        compare_scores("run-{}/masks/default-*")

        photos = copy_photos(paths, write_crops(arguments.dataset, scratch / "photos", arguments.predict - len(paths)))
        model = "--model", next(scratch.glob("run-other0/runs/*/model.safetensors"))
        title = f"`predict`, {arguments.predict:,} photos"
        compare_times(title, lambda name: ("predict", photos, *model, "--out", scratch / f"maps-{name}"))
        compare_scores("maps-{}")
        compare_times(
            "`predict`, one photo", lambda name: ("predict", paths[0], *model, "--out", scratch / f"one-{name}"), 3
        )


if __name__ == "__main__":
    main()
