"""A directory of maps from any source: which methods it contains, and which true mask each map belongs to."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unsal.storage.datasets.conventions import split_method_suffix, strip_mask_affix
from unsal.storage.datasets.listing import list_images
from unsal.storage.datasets.names import StemIndex, rank_directory_match
from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.images.files import JPEG_SUFFIXES

type Rank = tuple[Any, ...]  # the greater, the better the match


@dataclass(eq=False)
class MethodMaps:
    path_parts: tuple[str, ...]  # of the absolute directory, plus the method's suffix if there are several methods
    map_paths: dict[str, Path]  # by mask name
    unmatched_names: list[str]  # the files of the directory that no method uses


def find_method_maps(directory: Path, mask_names: Collection[str]) -> list[MethodMaps]:
    """Pair the images below `directory` with `mask_names`. Each stem suffix, and the absence of one, is a method.

    Raises InputError if no map matches a mask, or if a match is ambiguous.
    """
    if not (paths := list_images(directory)):
        raise InputError(f"found no maps in {directory}")
    index = StemIndex(((posixpath.basename(name), name) for name in mask_names), strip_mask_affix)
    # By method suffix, then by mask name.
    candidates: dict[str, dict[str, dict[Path, Rank]]] = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        for stem, suffix in split_method_suffix(path.stem):
            if ranks := _rank_masks(path.relative_to(directory).as_posix(), stem, index):
                name = _select_best(ranks, f"{path} fits several masks", "give maps and masks the same subdirectories")
                # A JPEG beside a PNG of the same name is the photo.
                candidates[suffix][name][path] = (ranks[name], path.suffix.lower() not in JPEG_SUFFIXES)
                break
    if not candidates:
        maps, masks = format_examples([path.name for path in paths]), format_examples(list(mask_names))
        raise InputError(f"no map in {directory} is named like a true mask: the maps are {maps}; the masks are {masks}")

    max_count = max(map(len, candidates.values()))
    advice = "keep one, or pass each method's directory as a separate argument"
    methods = {
        suffix: {name: _select_best(ranks, f"several maps fit the mask {name}", advice) for name, ranks in maps.items()}
        for suffix, maps in sorted(candidates.items())
        if not suffix or 2 * len(maps) > max_count  # a rare suffix, as in `cat_asleep`, is part of a photo's name
    }
    used_paths = {path for map_paths in methods.values() for path in map_paths.values()}
    unmatched_names = [path.relative_to(directory).as_posix() for path in paths if path not in used_paths]
    parts = Path(os.path.normpath(directory.absolute())).parts
    return [
        MethodMaps((*parts, suffix) if suffix and len(methods) > 1 else parts, map_paths, unmatched_names)
        for suffix, map_paths in methods.items()
    ]


def _rank_masks(map_name: str, stem: str, index: StemIndex) -> dict[str, Rank]:
    """Rank the closest matches of `stem` whose directories agree with `map_name`: by directories, then by spelling."""
    for mask_names in index.iter_matches(stem):
        if ranks := {name: rank for name in mask_names if (rank := rank_directory_match(map_name, name))}:
            return {name: (rank, stem in posixpath.basename(name)) for name, rank in ranks.items()}
    return {}


def _select_best[Candidate](ranks: Mapping[Candidate, Rank], problem: str, advice: str) -> Candidate:
    """Return the candidate with the highest rank. A tie raises InputError with `problem` and `advice`."""
    max_rank = max(ranks.values())
    if len(best := [candidate for candidate, rank in ranks.items() if rank == max_rank]) > 1:
        raise InputError(f"{problem} ({format_examples(best)}): {advice}")
    return best[0]
