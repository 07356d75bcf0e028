"""A video's frames as numbered image files, with a table of their times."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from unsal.storage.csv_files import write_csv
from unsal.storage.outputs.new_paths import check_empty_directory

TABLE_NAME = "frames.csv"


def write_frame_directory(directory: Path, suffix: str, frames: Iterable[tuple[bytes, float, float]]) -> None:
    """Write `frames`, each an encoded image, its time in seconds and its confidence. An error leaves none."""
    directory.mkdir(parents=True, exist_ok=True)
    # A subdirectory, since `directory` may be a mount point or the working directory, which a rename cannot replace.
    with TemporaryDirectory(prefix=".", dir=directory) as temporary_directory:

        def write_frame(index: int, frame: tuple[bytes, float, float]) -> tuple[str, str, str]:
            data, seconds, confidence = frame
            (path := Path(temporary_directory, f"{index:06}{suffix}")).write_bytes(data)
            return path.name, f"{seconds:.6f}", f"{confidence:.4f}"

        rows = (write_frame(index, frame) for index, frame in enumerate(frames))
        write_csv(Path(temporary_directory, TABLE_NAME), ("frame", "seconds", "confidence"), rows)
        check_empty_directory(directory)
        for path in sorted(Path(temporary_directory).iterdir()):  # the table last
            path.move_into(directory)
