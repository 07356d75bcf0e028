"""Reading of CSV files as spreadsheets save them, and writing of CSV files that are safe to open in one."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ENCODING = "utf-8-sig"  # without the byte order mark, Excel misreads non-ASCII characters


def read_utf8_text(path: Path, errors: str = "strict") -> str:
    """Return the text of `path` without a byte order mark. Raises InputError if it cannot be read or decoded."""
    try:
        return path.read_text(encoding=_ENCODING, errors=errors)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def parse_csv(text: str, **dialect: Any) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each non-blank row. `dialect` is passed to `csv.reader`.

    Raises csv.Error with a message that starts with the line number.
    """
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    try:
        return [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num}: {error}") from None


def parse_delimited_text(text: str) -> list[tuple[int, list[str]]]:
    """Return `parse_csv(text)` with stripped cells, using the delimiter that occurs in the most lines."""
    # The comma loses ties, since it may be a decimal separator.
    delimiter = max("\t;,", key=lambda candidate: sum(candidate in line for line in text.splitlines()))
    rows = parse_csv(text, delimiter=delimiter, skipinitialspace=True)
    return [(line_number, [cell.strip() for cell in cells]) for line_number, cells in rows]


def check_csv_header(path: Path, header: Sequence[str]) -> None:
    """Raise InputError if `path` exists and is not a CSV file with this `header`."""
    with suppress(OSError, UnicodeDecodeError, csv.Error), path.open(encoding=_ENCODING, newline="") as file:
        if next(csv.reader(file), None) == list(map(escape_csv_formula, header)):
            return
    if path.exists():
        raise InputError(f"{path} exists and holds something else: move it, or choose another name")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, overwrite: bool = True) -> None:
    """Write a table atomically, with formulas escaped. Without `overwrite`, a different file raises InputError."""
    with write_atomically(path) as temporary_path:
        with temporary_path.open("w", encoding=_ENCODING, newline="") as file:
            csv.writer(file).writerows(map(escape_csv_formula, row) for row in chain([header], rows))
        if not overwrite and path.exists() and path.read_bytes() != temporary_path.read_bytes():
            raise InputError(f"{path} holds other results: choose another name, or replace it with --overwrite")


def escape_csv_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it. Negative numbers are unchanged."""
    has_formula_prefix = isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if has_formula_prefix and not re.fullmatch(r"-\d+([.,]\d+)?", str(cell)) else cell
