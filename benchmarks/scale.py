"""How time, memory and disk use grow from 3,000 photos to 30,000.

    python benchmarks/scale.py PHOTOS [--crop WIDTH HEIGHT] [OPTIONS OF unsal run]

The photos are crops and flips of those in PHOTOS. The larger run needs about 20 GB in the temporary directory.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from crops import SMALL_SIZE, write_crops
from measure import UNSAL, measure_command

PHOTO_COUNTS = (3000, 30_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--crop", type=int, nargs=2, default=SMALL_SIZE)
    arguments, options = parser.parse_known_args()
    print("| Photos | Minutes | CPU minutes | Peak GB | Disk, MB a photo | Repeat, CPU seconds |")
    print("|---" * 6 + "|")
    rows = []
    for photo_count in PHOTO_COUNTS:
        with TemporaryDirectory() as directory:
            crops = write_crops(arguments.photos, Path(directory, "photos"), photo_count, tuple(arguments.crop))
            workspace = Path(directory, "workspace")
            command = UNSAL, "run", crops, "-w", workspace, "--preset", "quick", *options
            usage, repeat = measure_command(*command, quiet=False), measure_command(*command)
            assert len(list(workspace.glob("masks/latest/*.png"))) == photo_count
            megabytes_per_photo = sum(path.stat().st_size for path in workspace.rglob("*")) / photo_count / 1e6
        minutes = usage.wall_seconds / 60, usage.cpu_seconds / 60
        rows.append((*minutes, usage.peak_gigabytes, megabytes_per_photo, repeat.cpu_seconds))
        print(f"| {photo_count:,} |", *(f"{value:.2f} |" for value in rows[-1]), flush=True)
    print("| Ratio |", *(f"{large / small:.2f} |" for small, large in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
