"""Output file names, and the checks that prevent overwriting a user's files."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from pathlib import Path

from unsal.storage.datasets.names import normalise_name
from unsal.storage.errors import InputError
from unsal.storage.images.encoding import is_replaceable, read_tags


def assign_output_names(names: Iterable[str], suffix: str = ".png") -> dict[str, str]:
    """Map each photo name to `<relative path>/<stem><suffix>`, unique also on case-insensitive file systems.

    Photos whose stems collide keep their suffix (`a.jpg.png`). Those that still collide are numbered (`a.jpg.2.png`).
    """
    stems = {name: posixpath.splitext(name)[0] for name in names}
    while True:  # a kept suffix can collide in turn: `a.jpg` with the stem of `a.jpg.webp`
        stem_counts = Counter(map(normalise_name, stems.values()))
        collisions = [name for name, stem in stems.items() if stem != name and stem_counts[normalise_name(stem)] > 1]
        if not collisions:
            break
        stems |= {name: name for name in collisions}
    assigned: set[str] = set()
    for name in sorted(stems):
        if normalise_name(stems[name]) in assigned:
            keys = ((number, normalise_name(f"{name}.{number}")) for number in count(2))
            stems[name] = next(f"{name}.{number}" for number, key in keys if not (key in assigned or stem_counts[key]))
        assigned.add(normalise_name(stems[name]))
    return {name: stem + suffix for name, stem in stems.items()}


def check_output_paths(
    paths: Collection[Path], describe_conflict: Callable[[Path], str | None], *, overwrite: bool, has_results: bool
) -> set[Path]:
    """Check the images to be written, and return those to skip since they were edited or unsal did not write them.

    Raises InputError if `describe_conflict` reports a different result in an unedited one, unless `overwrite`. Also
    raises if a path is the user's file in a directory without results of unsal (`has_results`, or any of `paths`).
    """
    check_parent_directories(paths)
    existing = [path for path in paths if path.exists()]
    protected = {path for path in existing if not is_replaceable(path)}
    if protected and not (has_results or any(map(read_tags, existing))):
        raise InputError(f"{min(protected)} exists and unsal did not write it: choose another output directory")
    for path in () if overwrite else existing:
        if path not in protected and (conflict := describe_conflict(path)):
            raise InputError(f"{path} holds {conflict}: choose another directory, or replace it with --overwrite")
    return protected


def check_parent_directories(paths: Iterable[Path]) -> None:
    """Raise InputError if an ancestor of one of `paths` is a file."""
    directories = {path.parent for path in paths}
    for directory in directories.union(*(parent.parents for parent in directories)):
        if directory.is_file():
            raise InputError(f"{directory} is a file, where a directory is needed: choose another output directory")


def find_renamed_outputs(names: Mapping[str, str], directory: Path) -> list[tuple[Path, str]]:
    """Return each file in `directory` that has an alternative output name of a photo, with that photo's name.

    `names` is the result of `assign_output_names`, in which a photo's name depends on the other photos.
    """
    current_names = set(map(normalise_name, names.values()))
    return [
        (directory / candidate, photo_name)
        for photo_name, output_name in names.items()
        for stem in (posixpath.splitext(photo_name)[0], photo_name)
        if normalise_name(candidate := stem + posixpath.splitext(output_name)[1]) not in current_names
        and (directory / candidate).is_file()
    ]
