"""The file name matcher for masks, maps, split lists and fixations. Names are relative POSIX paths.

Directories are written as prefixes of names: `a/b/`, or the empty string for the root.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from unsal.storage.images.files import IMAGE_SUFFIXES, JPEG_SUFFIXES


def normalise_name(name: str) -> str:
    """Return a form that is equal for names that differ only in letter case or Unicode normalisation."""
    return unicodedata.normalize("NFC", name).casefold()


def get_suffix(name: str) -> str:
    """Return the last suffix of `name`, in lower case."""
    return posixpath.splitext(name)[1].lower()


def has_image_suffix(name: str) -> bool:
    return get_suffix(name) in IMAGE_SUFFIXES


def strip_image_suffix(name: str) -> str:
    """Return `name` without its image suffix. Any other dot is part of the stem."""
    return posixpath.splitext(name)[0] if has_image_suffix(name) else name


def split_path(path: str) -> tuple[str, ...]:
    """Return the normalised components of `path`, without image suffix. No-break spaces (pasted text) become spaces."""
    return tuple(normalise_name(strip_image_suffix(posixpath.normpath(path))).replace("\xa0", " ").split("/"))


def split_words(path: str) -> set[str]:
    """Return the normalised words of the last component of `path`."""
    return set(re.findall(r"[^\W_]+", normalise_name(posixpath.basename(path.rstrip("/")))))


def list_ancestors(name: str) -> list[str]:
    """Return the directories that contain `name`, nearest first: `a/b/`, `a/` and the root for `a/b/c`."""
    return [name[: end + 1] for end in reversed(range(len(name))) if name[end] == "/"] + [""]


def find_nearest_ancestor(name: str, directories: Container[str]) -> str:
    """Return the nearest ancestor of `name` that is in `directories`, or else the root."""
    return next((directory for directory in list_ancestors(name) if directory in directories), "")


def group_by_ancestor(names: Iterable[str]) -> dict[str, set[str]]:
    """Map each directory to all of `names` below it, at any depth."""
    descendants = defaultdict(set)
    for name in names:
        for directory in list_ancestors(name):
            descendants[directory].add(name)
    return descendants


def pair_pngs_with_jpegs(names: Sequence[str]) -> dict[str, str]:
    """Map each PNG in `names` to the JPEG that has the same directory and stem, if there is one."""
    jpegs = {strip_image_suffix(name): name for name in names if get_suffix(name) in JPEG_SUFFIXES}
    return {png: jpeg for png in names if get_suffix(png) == ".png" and (jpeg := jpegs.get(strip_image_suffix(png)))}


def rank_directory_match(first: str, second: str) -> tuple[int, bool, int] | None:
    """Rank the agreement of two names' directories. Return None unless one list is a subsequence of the other.

    The rank is the number of common directories, whether all are common, and how many are spelled identically.
    """
    shorter, longer = sorted((name.split("/")[:-1] for name in (first, second)), key=len)
    remaining = map(normalise_name, longer)
    if not all(normalise_name(part) in remaining for part in shorter):
        return None
    return len(shorter), len(shorter) == len(longer), sum(part in longer for part in shorter)


def filter_by_basename(names: Sequence[str], query: str) -> list[str]:
    """Return the `names` whose basename is exactly that of `query`. This distinguishes `a.jpg` from `a.png`."""
    return [name for name in names if posixpath.basename(name) == posixpath.basename(query)]


class StemIndex:
    """Looks up names by a key: as spelled, then normalised, then both again among the keys without their affix."""

    def __init__(self, keyed_names: Iterable[tuple[str, str]], strip_affix: Callable[[str], str]) -> None:
        self._tables: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(4)]
        for key, name in keyed_names:
            stripped_key = strip_affix(key)
            variants = key, normalise_name(key), stripped_key, normalise_name(stripped_key)
            for table, variant in zip(self._tables, variants, strict=True):
                table[variant].append(name)

    def iter_matches(self, key: str) -> Iterator[list[str]]:
        """Yield the groups of names that match `key`, the closest match first."""
        for table, variant in zip(self._tables, [key, normalise_name(key)] * 2, strict=True):
            if variant in table:
                yield table[variant]


class PathIndex:
    """Looks up names by the trailing components of a path, ignoring its image suffix and its letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._parent_names: set[str] = set()
        for name in sorted(names):
            parts = ("/", *split_path(name))  # with the root, a complete path outranks the tail of a longer one
            self._parent_names.update(parts[-2:-1])
            for start in range(len(parts)):
                self._names_by_tail[parts[start:]].append(name)

    def has_parent_of(self, query: str) -> bool:
        """Return whether an indexed name has a parent directory of the same name as that of `query`."""
        return not self._parent_names.isdisjoint(split_path(query)[-2:-1])

    def find_matches(self, query: str, require_parent: bool = False) -> list[str]:
        """Return the names that have the longest tail in common with `query`, sorted.

        The tail includes the parent directory of `query` if that is an indexed one, or with `require_parent`:
        `cats/1.jpg` does not match `dogs/1.jpg`, but `annotation/1.png` matches `image/1.jpg`.
        """
        parts = split_path(query)
        min_length = 2 if len(parts) > 1 and (require_parent or self.has_parent_of(query)) else 1
        tails = [("/", *parts), *(parts[start:] for start in range(len(parts) - min_length + 1))]
        return next((self._names_by_tail[tail] for tail in tails if tail in self._names_by_tail), [])
