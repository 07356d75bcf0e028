"""Checks for outputs that never replace anything."""

from pathlib import Path

from unsal.storage.errors import InputError
from unsal.storage.outputs.paths import check_parent_directories


def check_new_file(path: Path) -> None:
    """Raise InputError unless `path` can be created. Even an earlier result is kept: it may have been edited."""
    if path.exists(follow_symlinks=False):
        raise InputError(f"{path} exists: remove it, or choose another name")
    check_parent_directories([path])


def check_empty_directory(directory: Path) -> None:
    """Raise InputError unless `directory` can be created, or has only hidden entries."""
    check_parent_directories([directory / "entry"])
    if directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir()):
        raise InputError(f"{directory} is not empty: choose another output directory")
