"""The rules that decide which images of a directory tree are true masks, and of which photos."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unsal.storage.datasets import conventions
from unsal.storage.datasets.appearance import is_mask_of_photo, is_plausible_mask, is_stored_as_grey, measure_appearance
from unsal.storage.datasets.conventions import has_lossless_suffix, has_mask_affix, has_mask_hint, strip_mask_affix
from unsal.storage.datasets.names import (
    StemIndex,
    get_suffix,
    group_by_ancestor,
    list_ancestors,
    pair_pngs_with_jpegs,
    split_path,
    split_words,
    strip_image_suffix,
)

_SAMPLE_SIZE = 5


class MaskFile(NamedTuple):
    name: str
    key: str  # the path within its mask directory, without suffix
    photo_names: Sequence[str] = ()  # those that `name` matches: exactly one, unless it is orphaned or ambiguous

    def get_paths(self, root: Path) -> tuple[Path, Path | None]:
        """Return the paths of the mask and of its first photo."""
        return root / self.name, root / self.photo_names[0] if self.photo_names else None


def find_masks(root: Path, image_names: Sequence[str]) -> list[MaskFile]:
    """Return the true masks among `image_names`. Of several masks of one photo, the preferred one comes first."""
    remaining, results = set(image_names), []
    # The rules that use only names and headers run first, so the usual layouts need no decoding.
    for rule in (_find_grey_pngs, _find_in_mask_directories, _find_sibling_masks, _find_in_other_directories):
        results.append(rule(root, sorted(remaining)))
        remaining -= {mask.name for mask in results[-1]}
    grey_pngs, in_mask_directories, sibling_masks, in_other_directories = results
    return in_mask_directories + grey_pngs + sibling_masks + in_other_directories


def resemble_masks(root: Path, names: Sequence[str]) -> bool:
    """Return whether the majority of a sample of `names` are not opaque colour photos."""
    appearances = (measure_appearance(root / name) for name in _sample_evenly(names))
    return _has_majority(image.is_uniform or image.has_transparency or not image.has_colour for image in appearances)


def _find_grey_pngs(root: Path, names: Sequence[str]) -> list[MaskFile]:
    """Find `a.png` beside `a.jpg`, if it is stored as grey and has the same size."""
    masks = [MaskFile(png, strip_image_suffix(png), [jpeg]) for png, jpeg in pair_pngs_with_jpegs(names).items()]
    return _strip_common_directory([mask for mask in masks if is_stored_as_grey(*mask.get_paths(root))])


def _find_in_mask_directories(root: Path, names: Sequence[str]) -> list[MaskFile]:
    """Find the masks in directories such as `GT/`. One that contains photos, like a shop's `masks/`, has none."""
    remaining, descendants = set(names), group_by_ancestor(names)
    masks: list[MaskFile] = []
    # Deepest first: once `face masks/GT/` is removed, only photos remain in `face masks/`.
    directories = filter(conventions.is_mask_directory, descendants)
    for directory in sorted(directories, key=lambda directory: (-directory.count("/"), directory)):
        contents = sorted(descendants[directory] & remaining)
        contents = [name for name in contents if not conventions.has_photo_directory(name.removeprefix(directory))]
        nearby_names = descendants[_get_parent(directory)] & remaining
        candidates, is_paired, has_counterpart = _pair_directory(directory, contents, nearby_names)
        is_lossless = _has_majority(map(has_lossless_suffix, contents))
        paths = (mask.get_paths(root) for mask in _sample_evenly(candidates))
        votes = (is_plausible_mask(*pair) or is_mask_of_photo(*pair, has_hint=True) for pair in paths)
        # Names alone decide the usual layouts, so there no mask's pixels can change what is trained on.
        if (has_counterpart and is_paired and is_lossless) or ((is_paired or is_lossless) and _has_majority(votes)):
            masks += candidates
            remaining.difference_update(contents)
    return masks


def _find_sibling_masks(root: Path, names: Sequence[str]) -> list[MaskFile]:
    """Find `a_mask.png`, `mask_a.png` or `a.png` in the directory of photo `a`, if it resembles its mask."""
    if not (candidates := [name for name in names if has_lossless_suffix(name) or has_mask_affix(name)]):
        return []
    index, groups = _index_photos((name, name) for name in names), defaultdict(list)
    for name in candidates:
        matches = index.iter_matches(strip_mask_affix(strip_image_suffix(name)))
        if photo_names := next(filter(None, ([other for other in group if other != name] for group in matches)), None):
            layout = has_mask_affix(name), get_suffix(name), get_suffix(photo_names[0]), is_stored_as_grey(root / name)
            groups[layout].append(MaskFile(name, strip_image_suffix(photo_names[0]), photo_names))
    masks = [mask for group in groups.values() for mask in _filter_by_sample(root, group)]
    # Beside masks with an affix, a mask whose photo is missing is not a photo either.
    paired_names = {name for mask in masks for name in (mask.name, *mask.photo_names)}
    directories = {posixpath.dirname(mask.name) for mask in masks}
    mask_words = conventions.MASK_WORDS | conventions.WEAK_MASK_WORDS
    for name in names:
        is_unpaired = posixpath.dirname(name) in directories and name not in paired_names
        if is_unpaired and split_words(name) & mask_words and measure_appearance(root / name).is_uniform_mask:
            masks.append(MaskFile(name, strip_image_suffix(name)))
    return _strip_common_directory(masks)


def _find_in_other_directories(root: Path, names: Sequence[str]) -> list[MaskFile]:
    """Find files in a directory of any name, such as `labels/`, that pair with photos and resemble their masks."""
    if not (candidates := _find_candidates(root, names)):
        return []
    descendants, photo_names = group_by_ancestor(names), set(names) - candidates
    masks: list[MaskFile] = []
    for directory in sorted(filter(None, descendants)):  # a directory precedes its subdirectories
        if (contents := descendants[directory]) <= candidates:
            nearby_names = descendants[_get_parent(directory)] & photo_names
            files, is_paired, _ = _pair_directory(directory, contents, nearby_names, conventions.WEAK_MASK_WORDS)
            sample = _sample_evenly([mask for mask in files if mask.photo_names])
            votes = (is_mask_of_photo(*mask.get_paths(root), has_hint=has_mask_hint(mask.name)) for mask in sample)
            if is_paired and _has_majority(votes):
                masks += files
                candidates -= contents
    return masks


def _find_candidates(root: Path, names: Sequence[str]) -> set[str]:
    """Return the candidate masks among `names`.

    These are the files of directories that share stems with another directory and whose sampled files resemble masks.
    """
    if not any(has_lossless_suffix(name) or has_mask_hint(name) for name in names):
        return set()
    stems_by_directory: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        stem = strip_mask_affix(split_path(strip_image_suffix(name))[-1])
        stems_by_directory[posixpath.dirname(name)][name] = conventions.strip_photo_affix(stem)
    directory_counts = Counter(stem for stems in stems_by_directory.values() for stem in set(stems.values()))
    candidates: set[str] = set()
    for directory, stems in stems_by_directory.items():
        common_names = [name for name, stem in stems.items() if directory_counts[stem] > 1]
        if directory and common_names and not split_words(directory) & conventions.PHOTO_WORDS:
            votes = (_may_be_mask(root, name) for name in _sample_evenly(common_names))
            # The middle file is tested first, so a directory of photos costs only one decoding.
            if _may_be_mask(root, common_names[len(common_names) // 2]) and _has_majority(votes):
                candidates |= stems.keys()
    return candidates


def _may_be_mask(root: Path, name: str) -> bool:
    if has_mask_hint(name):
        return not measure_appearance(root / name).is_photo
    return has_lossless_suffix(name) and measure_appearance(root / name).is_uniform_mask


def _pair_directory(
    directory: str, mask_names: Iterable[str], nearby_names: set[str], ignored_words: Iterable[str] = ()
) -> tuple[list[MaskFile], bool, bool]:
    """Pair `mask_names` in `directory` with the photos among `nearby_names`, which are below its parent.

    Return the masks, whether the majority have a photo, and whether `directory` has a counterpart: a sibling with the
    same data set words apart from `ignored_words`, as `X-Image/` is for `X-Mask/` and `images/` for `GT/`.
    """
    parent, words = _get_parent(directory), conventions.extract_dataset_words(directory).difference(ignored_words)
    paths = {name: name.removeprefix(parent) for name in nearby_names}
    children = {path.partition("/")[0] for path in paths.values()}
    siblings = {child for child in children if not conventions.is_mask_directory(child)}
    counterparts = {child for child in siblings if conventions.extract_dataset_words(child) == words}
    searched = counterparts or siblings
    paths = {name: path for name, path in paths.items() if "/" not in path or path.partition("/")[0] in searched}
    parent_index = _index_photos((path, name) for name, path in paths.items())
    sibling_index = _index_photos((path.split("/", 1)[-1], name) for name, path in paths.items())
    # `masks/a.png` matches `images/a.jpg` first, then `a.jpg`, and last `sub/a.jpg`.
    indexes = (sibling_index, parent_index) if counterparts else (parent_index, sibling_index)
    masks = []
    for name in sorted(mask_names):
        key = strip_image_suffix(name.removeprefix(directory))
        stems = key, strip_mask_affix(key)
        matches = (group for stem in stems for index in indexes for group in index.iter_matches(stem))
        masks.append(MaskFile(name, key, sorted(next(matches, []))))
    return masks, 2 * sum(bool(mask.photo_names) for mask in masks) > min(len(masks), len(paths)), bool(counterparts)


def _index_photos(paths_and_names: Iterable[tuple[str, str]]) -> StemIndex:
    """Index each name by its path, with and without suffix, since a mask's stem may retain it: `a.jpg.png`."""
    keyed_names = ((key, name) for path, name in paths_and_names for key in (path, strip_image_suffix(path)))
    return StemIndex(keyed_names, conventions.strip_photo_affix)


def _filter_by_sample(root: Path, masks: list[MaskFile]) -> list[MaskFile]:
    """Return the `masks` that satisfy `is_mask_of_photo`. If all sampled masks agree, their result applies to all."""

    def is_confirmed(mask: MaskFile) -> bool:
        return is_mask_of_photo(*mask.get_paths(root), has_hint=has_mask_affix(mask.name))

    votes = set(map(is_confirmed, _sample_evenly(masks)))
    return [mask for mask in masks if True in votes and (False not in votes or is_confirmed(mask))]


def _strip_common_directory(masks: Sequence[MaskFile]) -> list[MaskFile]:
    directory = posixpath.commonpath([posixpath.dirname(mask.name) for mask in masks] or [""])
    return [mask._replace(key=mask.key.removeprefix(f"{directory}/")) for mask in masks]


def _get_parent(directory: str) -> str:
    return list_ancestors(directory.rstrip("/"))[0]


def _sample_evenly[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // _SAMPLE_SIZE)]


def _has_majority(votes: Iterable[bool]) -> bool:
    return sum(1 if vote else -1 for vote in votes) > 0
