"""Recognition and parsing of split lists: text files and tables that name the photos of a split."""

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Literal, NamedTuple

from unsal.storage.csv_files import parse_delimited_text, read_utf8_text
from unsal.storage.datasets.conventions import PHOTO_WORDS
from unsal.storage.datasets.names import PathIndex, get_suffix, has_image_suffix, normalise_name, split_path
from unsal.storage.errors import InputError
from unsal.storage.images.files import IMAGE_SUFFIXES

Split = Literal["train", "valid", "test"]

SPLITS: tuple[Split, ...] = ("train", "valid", "test")
SPLIT_WORDS: dict[str, Split] = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}
SPLIT_WORDS |= {split: split for split in SPLITS}
TABLE_SUFFIXES = {".csv", ".tsv"}
_TEXT_SUFFIXES = {".txt", ".lst", ".list", ".flist"}
_UNSUPPORTED_SUFFIXES = {".json", ".jsonl", ".yaml", ".yml", ".xlsx", ".xls", ".ods", ".mat", ".parquet"}
_LIST_WORDS = {*SPLIT_WORDS, "split", "splits", "partition", "metadata"}
# Results name photos too, and the folds of a cross-validation contradict each other.
_EXCLUDED_WORDS = re.compile(r"(result|log|prediction|pred|score|metric|output|loss|history|submission|fold)s?")
_NAME_HEADERS = PHOTO_WORDS | {"id", "ids", "file", "filename", "fname", "name", "path", "filepath", "imageid"}
_HEADER_ROW_COUNT = 4  # a title may precede the header
_UP_TO_IMAGE_SUFFIX = re.compile(rf"[^\t,;]+?({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=[\s,;\"])", re.IGNORECASE)


class ListEntry(NamedTuple):
    text: str
    split: Split
    photo_names: list[str]  # those that `text` matches


def get_standard_split(name: str) -> Split | None:
    """Return the split of a standard list: a file that is a split list by its name alone, such as `train.txt`."""
    match = re.fullmatch(r"(train|valid|val|test)(_cvpr2013|_?aug)?\.txt", posixpath.basename(name).lower())
    return SPLIT_WORDS[match[1]] if match else None


def is_candidate_list(name: str) -> bool:
    """Return whether `name` suggests a split list, as `test.csv` does. `read_candidate_list` checks the content."""
    has_list_suffix = get_suffix(name) in TABLE_SUFFIXES | _TEXT_SUFFIXES | _UNSUPPORTED_SUFFIXES
    return has_list_suffix and not _LIST_WORDS.isdisjoint(tokenise_name(posixpath.basename(name)))


def tokenise_name(name: str) -> list[str]:
    """Return the words of `name`, without digits. `testList`, `testlist` and `test_list2` give `test` and `list`."""
    words = normalise_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return re.findall(r"[^\W\d_]+", re.sub(r"(list|set|data|split)", r" \1", words))


def read_standard_lists(root: Path, lists: dict[str, Split], index: PathIndex) -> dict[str, list[ListEntry]]:
    """Return the entries of each of `lists`, by name. Raises InputError for an unreadable or ambiguous file."""
    lines = {name: _split_lines(_check_utf8(root / name, read_utf8_text(root / name))) for name in lists}
    # If the lists use the photos' directories, an unknown directory is one that has been removed.
    require_parent = any(index.has_parent_of(line) for name in lists for line in lines[name])
    return {name: _parse_lines(root / name, lines[name], lists[name], index, require_parent) for name in lists}


def read_candidate_list(path: Path, index: PathIndex) -> list[ListEntry]:
    """Return the entries of a file that satisfies `is_candidate_list`, or an empty list if it is not a split list."""
    words = tokenise_name(path.name)
    if get_suffix(path.name) in _UNSUPPORTED_SUFFIXES or any(map(_EXCLUDED_WORDS.fullmatch, words)):
        return []
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    split = splits.pop() if len(splits) == 1 else None
    raw_text = read_utf8_text(path, errors="replace")
    text = raw_text.replace("\0", "").lstrip("\ufffd")  # another encoding is an error only if the file is a list
    if split and get_suffix(path.name) in _TEXT_SUFFIXES:
        lines = _split_lines(text)
        # In prose, a line may start with a photo's stem.
        is_list = any(index.find_matches(line) or _UP_TO_IMAGE_SUFFIX.match(f"{line} ") for line in lines)
        is_list = is_list or all(index.find_matches(_extract_first_column(line)) for line in lines)
        entries = _parse_lines(path, lines, split, index, any(map(index.has_parent_of, lines))) if is_list else []
    else:
        entries = _parse_table(text, split, index)
    if not any(entry.photo_names for entry in entries):
        return []
    _check_utf8(path, raw_text)
    return entries


def _parse_lines(path: Path, lines: list[str], split: Split, index: PathIndex, require_parent: bool) -> list[ListEntry]:
    """Parse lines that are each a name, which may contain spaces, or have a name in the first or second column."""

    def match_entry(text: str) -> ListEntry:
        return ListEntry(text, split, index.find_matches(text, require_parent))

    entries = []
    for line in lines:
        parses = (entry for entry in map(match_entry, (line, _truncate_after_suffix(line))) if entry.photo_names)
        entries.append(next(parses, None) or match_entry(_extract_first_column(line)))
    # A class or an index may precede the name.
    shifted = [match_entry(_extract_first_column(re.sub(r'^[^\s,;]*[\s,;"]*', "", line))) for line in lines]
    match_count = sum(bool(entry.photo_names) for entry in entries)
    if all(entry.text for entry in shifted) and _count_file_names(shifted) > max(1, match_count):
        return shifted
    _reject_ambiguous_lines(path, lines, entries, index)
    return entries


def _reject_ambiguous_lines(path: Path, lines: Sequence[str], entries: Sequence[ListEntry], index: PathIndex) -> None:
    """Raise InputError if a line like `cat cat.jpg`, one name or two columns, is parsed unlike the other lines."""
    has_columns = {line: entry.text != line for line, entry in zip(lines, entries, strict=True) if entry.photo_names}
    counts = Counter(has_columns.values())
    for line, is_split in has_columns.items():
        is_outlier = counts[is_split] == 1 and counts[not is_split] and (is_split or counts[True] > 1)
        if not (is_outlier and " " in line) or re.search(r"[\t,;#/]", line):
            continue
        if not has_image_suffix(first_word := line.split()[0]) and index.find_matches(first_word):
            raise InputError(
                f"{path}: {line!r} may be one file name, or the photo {first_word!r} and another column: "
                "separate columns with a comma, or remove the line if its photo no longer exists"
            )


def _count_file_names(entries: Sequence[ListEntry]) -> int:
    """Count the entries that match a photo and have an image suffix."""
    return sum(bool(entry.photo_names) and has_image_suffix(entry.text) for entry in entries)


def _truncate_after_suffix(line: str) -> str:
    return match[0] if (match := _UP_TO_IMAGE_SUFFIX.match(line)) else line


def _extract_first_column(line: str) -> str:
    """Return the first column of `line`. A file name with spaces, such as `cat (2).jpg`, is one column."""
    first_word, *other_words = re.split(r"[\s,;]", line)
    file_name = _truncate_after_suffix(line)
    repeats_stem = any(split_path(word)[-1] == split_path(first_word)[-1] for word in other_words)
    is_spaced_name = has_image_suffix(file_name) and not has_image_suffix(first_word) and not repeats_stem
    return (file_name if is_spaced_name else first_word).strip('"')


def _parse_table(text: str, split: Split | None, index: PathIndex) -> list[ListEntry]:
    """Return the entries of the column that names the photos. Without `split`, a column must give each row's split."""
    try:
        rows = [cells for _, cells in parse_delimited_text(text.replace("\\", "/"))]
    except csv.Error:
        return []
    columns, splits = list(zip_longest(*rows, fillvalue="")), [split] * len(rows)
    for column in columns:
        values = [SPLIT_WORDS.get(cell.lower()) for cell in column]
        if not split and 2 * sum(map(bool, values)) > len(values):
            splits = values
    best_rank, best_entries = (0, False, 0), []
    for column in columns:
        require_parent = any(map(index.has_parent_of, column))
        cells = [(cell, row_split) for cell, row_split in zip(column, splits, strict=True) if cell and row_split]
        entries = [ListEntry(cell, row_split, index.find_matches(cell, require_parent)) for cell, row_split in cells]
        has_name_header = any(not _NAME_HEADERS.isdisjoint(tokenise_name(cell)) for cell in column[:_HEADER_ROW_COUNT])
        matches = [entry for entry in entries if entry.photo_names]
        # A column of epochs or row numbers is not a list of the photos `1.jpg` and `2.jpg`.
        is_counter = not has_name_header and len(columns) > 1 and all(entry.text.isdigit() for entry in matches)
        rank = (_count_file_names(matches), has_name_header, len(matches))
        if matches and rank > best_rank and not (is_counter and matches != entries):
            best_rank, best_entries = rank, entries
    has_header = bool(best_entries) and not (best_entries[0].photo_names or has_image_suffix(best_entries[0].text))
    return best_entries[has_header:]


def _check_utf8(path: Path, text: str) -> str:
    """Return `text`, or raise InputError if it has replacement characters or the NUL characters of UTF-16."""
    if "\ufffd" in text or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
    return text


def _split_lines(text: str) -> list[str]:
    return [entry for line in text.splitlines() if (entry := line.strip().strip('"').replace("\\", "/"))]
