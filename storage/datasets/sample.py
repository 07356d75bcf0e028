"""The built-in sample: photographs that are installed with scikit-image, so that a first run downloads none."""

from importlib.resources import files
from pathlib import Path

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError

# Its other files are textures, drawings or scans, or are fetched on demand. `skimage.data` gives the credits.
SAMPLE_PHOTOS = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "motorcycle_left.png",
    "rocket.jpg",
)


def write_sample(directory: Path | str) -> Path:
    """Copy the missing sample photos into `directory` and return it. Raises InputError if a name has other content."""
    for name in SAMPLE_PHOTOS:
        content, path = (files("skimage") / "data" / name).read_bytes(), Path(directory, name)
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        elif path.read_bytes() != content:
            raise InputError(f"{path} exists and is not the sample photo of that name: move it elsewhere")
    return Path(directory)
