"""Third-party maps (--maps): which evaluation sets a directory of them covers, and their scores."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from unsal.flows.evaluation.scored_sets import EvaluationSet
from unsal.flows.evaluation.set_scores import score_pairs
from unsal.flows.runtime.console import track_progress
from unsal.storage.datasets.collection import find_true_masks
from unsal.storage.datasets.map_directories import find_method_maps
from unsal.storage.errors import InputError
from unsal.storage.masks.true_masks import TrueMask
from unsal.storage.run_records import SetScores

type MapPaths = Mapping[TrueMask, Path]


def find_maps(directory: Path, sets: Sequence[EvaluationSet]) -> dict[str, MapPaths]:
    """Return the maps of each covered set, by its title. Sets are matched by directory name, or else by file names.

    Raises InputError if the maps match no set, match several equally well, or belong to several methods.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    for candidates in (sorted(path for path in directory.iterdir() if path.is_dir()), [directory]):
        matches = [(path, photo_set) for path, photo_set in product(candidates, sets) if _has_set_name(path, photo_set)]
        if matches and len({path for path, _ in matches}) == len(matches):
            return {photo_set.title: _pair_maps(path, photo_set) for path, photo_set in matches}
    return _match_by_file_names(directory, sets)


def score_map_files(title: str, map_paths: MapPaths) -> SetScores:
    """Return the scores of the maps. Raises InputError if none can be scored."""
    pairs = track_progress(f"Scoring {title}", map_paths.items())
    if scores := score_pairs((path, true_mask) for true_mask, path in pairs):
        return scores
    raise InputError(f"No map of {title} can be read and fits its mask")


def _has_set_name(directory: Path, photo_set: EvaluationSet) -> bool:
    return directory.name.casefold() == photo_set.directory.name.casefold()


def _match_by_file_names(directory: Path, sets: Sequence[EvaluationSet]) -> dict[str, MapPaths]:
    """Assign maps only to the set that they match best, because many data sets number their photos alike."""
    matches, errors = {}, []
    for photo_set in sets:
        try:
            matches[photo_set.title] = _pair_maps(directory, photo_set)
        except InputError as error:
            errors.append(str(error))
    if not matches:
        raise InputError("; ".join(errors))
    ranks = {photo_set.title: (len(matches.get(photo_set.title, ())), -len(photo_set.truths)) for photo_set in sets}
    maps_by_set = {}
    for title, map_paths in matches.items():
        files = set(map_paths.values())
        conflicts = [other for other in matches if other != title and not files.isdisjoint(matches[other].values())]
        if all(ranks[other] < ranks[title] for other in conflicts):
            maps_by_set[title] = map_paths
        elif max(ranks[other] for other in conflicts) == ranks[title]:
            raise InputError(
                f"the maps in {directory} match {title} and {' and '.join(conflicts)} equally: "
                "put them in a subdirectory with the name of their set's directory"
            )
    return maps_by_set


def _pair_maps(directory: Path, photo_set: EvaluationSet) -> MapPaths:
    mask_paths = find_true_masks(photo_set.directory)
    method, *other_methods = find_method_maps(directory, mask_paths)
    if other_methods:
        raise InputError(f"{directory} holds the maps of several methods: give each a separate directory")
    true_masks = {true_mask.path: true_mask for true_mask in photo_set.truths.values()}
    pairs = ((mask_paths[name], map_path) for name, map_path in method.map_paths.items())
    if map_paths := {true_masks[mask_path]: map_path for mask_path, map_path in pairs if mask_path in true_masks}:
        return map_paths
    raise InputError(f"no map in {directory} belongs to a photo in {photo_set.title}")
