"""confidence.csv: a row for each mask in its directory, least confident first."""

import csv
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from unsal.storage.csv_files import escape_csv_formula, parse_csv, write_csv
from unsal.storage.errors import InputError

CONFIDENCE_FILENAME = "confidence.csv"
_PREAMBLE = re.compile(r"\A\ufeff?(sep=.)?[\r\n]*")  # `sep=;` tells Excel the delimiter


class ConfidenceRow(NamedTuple):
    image: str
    mask: str  # relative to the table's directory
    confidence: float
    area: float | None = None


_COLUMNS = ConfidenceRow._fields


@dataclass
class ConfidenceTable:
    header: list[str] = field(default_factory=list)  # empty if the file is missing or empty
    rows: dict[str, ConfidenceRow] = field(default_factory=dict)  # by mask name
    added_columns: dict[str, dict[str, str]] = field(default_factory=dict)  # non-empty cells by mask name and title


def read_confidence_rows(directory: Path) -> list[ConfidenceRow]:
    """Return the rows, sorted by image name. Raises InputError if the table is missing or invalid."""
    if not (directory / CONFIDENCE_FILENAME).exists():
        raise InputError(f"There is no {directory / CONFIDENCE_FILENAME}: 'unsal run' writes it with the masks")
    return sorted(read_confidence_table(directory).rows.values())


def read_confidence_table(directory: Path) -> ConfidenceTable:
    """Parse the table, also as a spreadsheet saves it: with semicolons, decimal commas or added columns.

    A missing file gives an empty table, and an invalid one raises InputError.
    """
    path, table = directory / CONFIDENCE_FILENAME, ConfidenceTable()
    if not (path.exists() and (lines := _read_lines(path))):
        return table
    table.header = _parse_header(lines[0][1], column_count=max(len(cells) for _, cells in lines))
    if missing := [title for title in _COLUMNS[:3] if title not in table.header]:
        raise InputError(f"{path} has no column {missing[0]!r}: its first row needs image, mask and confidence")
    for line_number, cells in lines[1:]:
        line = dict.fromkeys(table.header, "") | dict(zip(table.header, cells, strict=False))
        try:
            row = _parse_row(line, directory)
        except ValueError as error:
            raise InputError(f"{path} needs a number for confidence and area in line {line_number}: {error}") from None
        added = {title: _unescape_cell(cell) for title, cell in line.items() if cell and title not in _COLUMNS}
        if (table.rows.setdefault(row.mask, row), table.added_columns.setdefault(row.mask, added)) != (row, added):
            raise InputError(f"{path} has a second row for mask {row.mask!r} in line {line_number}: delete one")
    return table


def write_confidence_table(
    directory: Path, rows: Iterable[ConfidenceRow], columns: Mapping[str, Mapping[str, str]]
) -> None:
    """Write the rows whose mask exists, with their added `columns`. A table with that content is not rewritten."""
    rows_by_mask = {row.mask: row for row in rows if (directory / row.mask).is_file()}
    added = {mask: columns.get(mask, {}) for mask in rows_by_mask}
    previous = read_confidence_table(directory)
    if (previous.rows, previous.added_columns) == (rows_by_mask, added):
        return
    added_titles = (title for cells in added.values() for title in cells)
    header = list(dict.fromkeys([*_COLUMNS, *previous.header, *added_titles]))
    lines = (
        [*row, *(added[row.mask].get(title, "") for title in header[len(row) :])]
        for row in sorted(rows_by_mask.values(), key=lambda row: (row.confidence, row.image))
    )
    write_csv(directory / CONFIDENCE_FILENAME, header, lines)


def _read_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Parse `path` in the dialect of its header. Cells are not stripped, since a file name may start with a space."""
    decoded = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf).best()
    if decoded is None:
        raise InputError(f"{path} has an unknown encoding: save it as CSV UTF-8")
    text = _PREAMBLE.sub("", str(decoded))
    header_line = re.split(r"[\r\n]", text, maxsplit=1)[0]
    delimiter = max(",;\t", key=header_line.count)
    try:
        return parse_csv(text, delimiter=delimiter, skipinitialspace=f"{delimiter} " in header_line, strict=True)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV at {error}") from None


def _parse_header(cells: list[str], column_count: int) -> list[str]:
    """Return `column_count` unique titles. The column number is appended to an empty or repeated title."""
    header: list[str] = []
    for number, cell in enumerate([*cells, *[""] * (column_count - len(cells))], start=1):
        title = cell.strip().lower() if cell.strip().lower() in _COLUMNS else _unescape_cell(cell)
        header.append(title if title and title not in header else f"{title or 'column'} {number}")
    return header


def _parse_row(line: dict[str, str], directory: Path) -> ConfidenceRow:
    image, mask = line["image"], line["mask"].rstrip()
    if _unescape_cell(mask) != mask and not (directory / mask).exists():  # a name may itself start with an apostrophe
        image, mask = image.removeprefix("'"), mask[1:]
    area = line.get("area", "").strip()
    return ConfidenceRow(image, mask, _parse_fraction(line["confidence"]), _parse_fraction(area) if area else None)


def _unescape_cell(cell: str) -> str:
    """Invert `escape_csv_formula`."""
    return cell[1:] if escape_csv_formula(cell[1:]) == cell else cell


def _parse_fraction(cell: str) -> float:
    """Parse a decimal or a percentage. Raises ValueError unless it is in [0, 1]."""
    text = cell.strip().replace(",", ".")
    number = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    if not 0 <= number <= 1:
        raise ValueError(f"{cell} is not in the range 0 to 1")
    return number
