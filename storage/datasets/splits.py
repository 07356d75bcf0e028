"""Train, validation and test splits: from the lists and directories that come with the photos, or else from a seed."""

import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path

from unsal.storage.datasets import names, split_lists
from unsal.storage.datasets.split_lists import SPLIT_WORDS, SPLITS, ListEntry, Split
from unsal.storage.errors import InputError

VALID_FRACTION = 0.1
MIN_PHOTOS_TO_HOLD_OUT = 20
_DIRECTORY_ABBREVIATIONS: dict[str, Split] = {"tr": "train", "te": "test"}  # `DUTS-TR`, but not `tr` alone

type ComputeDigests = Callable[[Sequence[Path]], Iterable[str | None]]


def assign_splits(
    root: Path, photo_names: Sequence[str], other_names: Sequence[str], seed: int, compute_digests: ComputeDigests
) -> tuple[dict[str, Split], list[str]]:
    """Return each photo's split, and notes on the sources of the splits. All names are relative to `root`.

    A standard list such as `train.txt` outranks a candidate list, which outranks a directory name. Where these give no
    validation photo, some are held out by digest, so that renaming changes no split and copies are in the same one.
    Raises InputError for an unreadable, ambiguous or contradictory list.
    """
    sources = _SplitSources(root, photo_names, other_names)
    splits: dict[str, Split] = {}
    notes = sources.notes
    for directory, group in _group_by_nearest(photo_names, sources.standard_lists).items():
        lists = sources.standard_lists.get(directory, {})
        splits |= sources.assign_group(lists, group)
        if "valid" in {*lists.values(), *(splits[name] for name in group)}:
            continue
        train_names = [name for name in group if splits[name] == "train"]
        digests = zip(train_names, compute_digests([root / name for name in train_names]), strict=True)
        keys = {name: digest or name for name, digest in digests}
        reason = "No validation list" if lists or sources.inferred_splits else "No split lists"
        if len(set(keys.values())) < MIN_PHOTOS_TO_HOLD_OUT:
            notes.append(f"{reason}, and fewer than {MIN_PHOTOS_TO_HOLD_OUT} photos to train on: none is held out")
        else:
            splits |= {name: "valid" for name, key in keys.items() if _hash_to_fraction(key, seed) < VALID_FRACTION}
            notes.append(f"{reason}: about {VALID_FRACTION:.0%} are held out for validation, with seed {seed}")
    return splits, notes


class _SplitSources:
    """The split lists and split directories below `root`. A list applies to its nearest ancestor with photos."""

    def __init__(self, root: Path, photo_names: Sequence[str], other_names: Sequence[str]) -> None:
        self.root, self.descendants = root, names.group_by_ancestor(photo_names)
        self.standard_lists, candidate_lists = _find_lists(photo_names, other_names, self.descendants)
        self.directory_splits, self.notes = _assign_by_directory(photo_names, self.descendants)
        self.candidate_splits: dict[str, tuple[Split, str]] = {}  # by photo name, with the name of the list
        self.under_train_list: set[str] = set()  # the photos to which a candidate list of the train split applies
        for directory, list_names in candidate_lists.items():
            lists = self._read_candidate_lists(directory, list_names)
            self.candidate_splits |= self._resolve_entries(lists)
            if any(entry.split == "train" for entries in lists.values() for entry in entries):
                self.under_train_list |= self.descendants[directory]
        self.inferred_splits = self.directory_splits | {name: pair[0] for name, pair in self.candidate_splits.items()}

    def assign_group(self, lists: dict[str, Split], photo_names: Sequence[str]) -> dict[str, Split]:
        """Return the splits of `photo_names`, the photos to which the standard `lists` apply."""
        known_splits = self.inferred_splits
        if has_train_list := "train" in lists.values():  # a photo that it omits is never trained on
            known_splits = {name: split for name, (split, _) in self.candidate_splits.items() if split != "train"}
        known_splits = known_splits | (self._apply_standard_lists(lists, photo_names) if lists else {})
        unlisted: dict[str, Split] = {
            name: "test" if has_train_list or name in self.under_train_list else "train"
            for name in photo_names
            if name not in known_splits
        }
        if lists or self.candidate_splits:
            counts = Counter(unlisted.values())
            self.notes += [f"In no list, so in the {split} split: {count:,}" for split, count in counts.items()]
        return {name: known_splits.get(name) or unlisted[name] for name in photo_names}

    def _apply_standard_lists(self, lists: dict[str, Split], photo_names: Sequence[str]) -> dict[str, Split]:
        listed = self._resolve_entries(split_lists.read_standard_lists(self.root, lists, names.PathIndex(photo_names)))
        if not listed:
            raise InputError(f"no entry of {' or '.join(lists)} names a photo in {self.root}: correct or remove them")
        for name, (split, list_name) in listed.items():
            other_split, other_list_name = self.candidate_splits.get(name, (split, list_name))
            if split == "train" and other_split != "train":
                raise _make_conflict_error(self.root / name, [list_name, other_list_name])
        return {name: split for name, (split, _) in listed.items()}

    def _read_candidate_lists(self, directory: str, list_names: Sequence[str]) -> dict[str, list[ListEntry]]:
        """Return the entries of those `list_names` that are split lists, except those that standard lists supersede."""
        standard_splits = set(self.standard_lists.get(directory, {}).values())
        superseded = standard_splits if "train" in standard_splits else set()
        index, lists = names.PathIndex(self.descendants[directory]), {}
        for list_name in list_names:
            entries = list(
                map(self._filter_matches_by_split, split_lists.read_candidate_list(self.root / list_name, index))
            )
            held_out = {name for entry in entries if entry.split != "train" for name in entry.photo_names}
            if not entries:
                self.notes.append(f"Not understood as a split list, so ignored: {list_name}")
            elif held_out == self.descendants[""]:
                self.notes.append(f"Leaves no photo to train on, so ignored as a split list: {list_name}")
            elif remaining := [entry for entry in entries if entry.split not in superseded]:
                lists[list_name] = remaining
            else:
                self.notes.append(f"Superseded by a standard list such as train.txt, so ignored: {list_name}")
        return lists

    def _filter_matches_by_split(self, entry: ListEntry) -> ListEntry:
        """Prefer the matches in a directory of the entry's split: in `test.csv`, `1.jpg` is `test/1.jpg`."""
        matches = [name for name in entry.photo_names if self.directory_splits.get(name) == entry.split]
        return entry._replace(photo_names=matches or entry.photo_names)

    def _resolve_entries(self, lists: dict[str, list[ListEntry]]) -> dict[str, tuple[Split, str]]:
        """Return the split and the list name of each listed photo."""
        # An entry applies to all photos of its stem (`a.jpg` and `a.png`), except one that another entry names exactly.
        by_exact_name: dict[str, dict[Split, str]] = defaultdict(dict)
        by_stem: dict[str, dict[Split, str]] = defaultdict(dict)
        for list_name, entries in lists.items():
            for text, split, matches in entries:
                if len({posixpath.dirname(name) for name in matches}) > 1:
                    path = self.root / list_name
                    raise InputError(f"{path}: {text!r} may be {matches[0]} or {matches[-1]}: write its whole path")
                for name in matches:
                    is_exact = len(matches) == 1 or name in names.filter_by_basename(matches, text)
                    (by_exact_name if is_exact else by_stem)[name][split] = list_name
            unknown = [entry.text for entry in entries if not entry.photo_names]
            detail = f", of which {len(unknown):,} name no photo here (such as {unknown[0]!r})" if unknown else ""
            self.notes.append(f"Entries in {list_name}: {len(entries):,}{detail}")
        listed = {}
        for name, lists_by_split in (by_stem | by_exact_name).items():
            listed[name], *conflicts = lists_by_split.items()
            if conflicts:
                raise _make_conflict_error(self.root / name, lists_by_split.values())
        return listed


def _find_lists(
    photo_names: Sequence[str], other_names: Sequence[str], photo_directories: Container[str]
) -> tuple[dict[str, dict[str, Split]], dict[str, list[str]]]:
    """Return the standard lists with their splits and the candidate lists, by the directory to which they apply."""
    # Neither `train.txt` beside `train.jpg` nor `labels/train_01.txt` for `images/train_01.jpg` is a list.
    captions = {f"{names.strip_image_suffix(name)}.txt" for name in photo_names}
    stems = {names.split_path(name)[-1] for name in photo_names}
    standard_lists: dict[str, dict[str, Split]] = defaultdict(dict)
    candidate_lists = defaultdict(list)
    for name in other_names:
        # VOC's other tasks split the same photos differently.
        if name in captions or re.search(r"(^|/)ImageSets/(Main|Layout|Action)/", name):
            continue
        directory, (stem, suffix) = names.find_nearest_ancestor(name, photo_directories), posixpath.splitext(name)
        is_sidecar = suffix.lower() not in split_lists.TABLE_SUFFIXES and names.split_path(stem)[-1] in stems
        if split := split_lists.get_standard_split(name):
            standard_lists[directory][name] = split
        elif split_lists.is_candidate_list(name) and not is_sidecar:
            candidate_lists[directory].append(name)
    return standard_lists, candidate_lists


def _assign_by_directory(photo_names: Sequence[str], directories: Iterable[str]) -> tuple[dict[str, Split], list[str]]:
    """Return the splits that directory names imply, and a note.

    Sibling directories are splits if their names differ only in a split word, so `train/` beside `car/` is a class.
    """
    siblings: dict[tuple[str, ...], dict[str, Split]] = defaultdict(dict)
    for directory in sorted(directories):
        parent, basename = posixpath.split(directory.rstrip("/"))
        words = split_lists.tokenise_name(basename)
        vocabulary = SPLIT_WORDS | _DIRECTORY_ABBREVIATIONS if len(words) > 1 else SPLIT_WORDS
        if len(named_splits := {vocabulary[word] for word in words if word in vocabulary}) == 1:
            siblings[parent, *(word for word in words if word not in vocabulary)][directory] = named_splits.pop()
    split_groups = (group for group in siblings.values() if len(set(group.values())) > 1)
    split_directories = {directory: split for group in split_groups for directory, split in group.items()}
    groups = _group_by_nearest(photo_names, split_directories)
    splits = {name: split for directory, split in split_directories.items() for name in groups[directory]}
    if not splits or (len(splits) == len(photo_names) and "train" not in splits.values()):
        return {}, []
    examples = {split: directory for directory, split in reversed(split_directories.items())}
    summary = ", ".join(f"{examples[split]} as {split}" for split in SPLITS if split in examples)
    other_count = len(split_directories) - len(examples)
    return splits, [f"Directories read as splits: {summary}" + (f", and {other_count:,} more" if other_count else "")]


def _group_by_nearest(photo_names: Sequence[str], directories: Container[str]) -> dict[str, list[str]]:
    """Group `photo_names` by their nearest ancestor in `directories`, or else under the root."""
    groups = defaultdict(list)
    for name in photo_names:
        groups[names.find_nearest_ancestor(name, directories)].append(name)
    return groups


def _make_conflict_error(photo_path: Path, list_names: Iterable[str]) -> InputError:
    return InputError(f"{photo_path} is in {' and '.join(sorted(list_names))}: keep it in one split")


def _hash_to_fraction(key: str, seed: int) -> float:
    """Hash `key` and `seed` to a float in [0, 1)."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:6]) / 2**48
