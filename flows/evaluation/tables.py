"""Rows of scores as text: a terminal table, JSON, CSV or LaTeX."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unsal.learner.metrics import classes, fixations, saliency
from unsal.storage.csv_files import escape_csv_formula

if TYPE_CHECKING:
    from unsal.flows.evaluation.directories import Evaluation

TableFormat = Literal["table", "json", "csv", "latex"]
type Rows = Sequence[Mapping[str, Any]]

METRIC_TITLES = saliency.METRIC_TITLES | classes.METRIC_TITLES | fixations.METRIC_TITLES
CURVE_COLUMNS = ("method", "threshold", "precision", "recall", "f")
MAX_WIDTH = 100
ABBREVIATIONS = {"Adaptive": "Adap.", "Weighted": "Wtd."}
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # At the start of a row, these would be read as options of the line break before it.
)


class Estimate(NamedTuple):
    """A numeric cell of a terminal or LaTeX table that is shown as `mean ± deviation`."""

    mean: float
    deviation: float


def render_rows(rows: Rows, format: TableFormat = "table") -> str:
    """Return plain text without a final newline. JSON and CSV keep every digit; the others show three decimals."""
    if format == "json":
        return json.dumps(rows, indent=2)
    return {"table": _render_table, "csv": _render_csv, "latex": _render_latex}[format](rows)


def build_curve_rows(evaluations: Iterable[Evaluation]) -> list[tuple[Any, ...]]:
    """Return a row of `CURVE_COLUMNS` for each method and each threshold, 0 to 255."""
    return [
        (evaluation.method, threshold, *map(float, values))
        for evaluation in evaluations
        for threshold, values in enumerate(
            zip(evaluation.scores.precision, evaluation.scores.recall, evaluation.scores.f_curve, strict=True)
        )
    ]


def escape_unprintable(text: str) -> str:
    """Escape line breaks, terminal control codes and undecodable bytes, all of which a file name may contain."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _render_table(rows: Rows) -> str:
    text_keys, numeric_keys = _partition_keys(rows)
    lines = _render_lines(rows, text_keys, numeric_keys)
    if text_keys and numeric_keys and cell_len(lines[0]) > MAX_WIDTH:
        # Long names get separate lines: wrapping would misalign the numbers, and truncation may make names equal.
        names, scores = _render_lines(rows, text_keys, []), _render_lines(rows, [], numeric_keys)
        lines = [*scores[:2], *chain.from_iterable(zip(names[2:], scores[2:], strict=True))]
    return "\n".join(line.rstrip() for line in lines if line.strip())


def _render_lines(rows: Rows, text_keys: list[str], numeric_keys: list[str]) -> list[str]:
    """Return two header lines and a line for each row, unstyled and independent of the terminal's width."""
    table = Table(box=None, pad_edge=False)
    for key in text_keys:
        table.add_column(Text(f"\n{_format_title(key)}"))
    for key in numeric_keys:
        prefix, _, last_word = _format_title(key).rpartition(" ")
        table.add_column(Text(f"{ABBREVIATIONS.get(prefix, prefix)}\n{last_word}"), justify="right")
    for row in rows:
        table.add_row(*(Text(_format_cell(row.get(key))) for key in text_keys + numeric_keys))
    console = Console()
    lines = console.render_lines(table, console.options.update_width(sys.maxsize), pad=False)
    return ["".join(segment.text for segment in line) for line in lines]


def _render_csv(rows: Rows) -> str:
    def escape_cell(value: Any) -> Any:
        return escape_csv_formula(escape_unprintable(value)) if isinstance(value, str) else value

    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _list_keys(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: escape_cell(value) for key, value in row.items()} for row in rows)
    return buffer.getvalue().removesuffix("\n")


def _render_latex(rows: Rows) -> str:
    def format_line(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    text_keys, numeric_keys = _partition_keys(rows)
    preamble = rf"\begin{{tabular}}{{{'l' * len(text_keys)}{'r' * len(numeric_keys)}}}"
    header = format_line(map(_format_title, text_keys + numeric_keys))
    body = [format_line(_format_cell(row.get(key)) for key in text_keys + numeric_keys) for row in rows]
    return "\n".join([preamble, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _list_keys(rows: Rows) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def _partition_keys(rows: Rows) -> tuple[list[str], list[str]]:
    """Return the keys of the text columns and those of the numeric columns."""
    keys = _list_keys(rows)
    text_keys = [key for key in keys if any(isinstance(row.get(key), str) for row in rows)]
    return text_keys, [key for key in keys if key not in text_keys]


def _format_title(key: str) -> str:
    return METRIC_TITLES.get(key, key.replace("_", " ").capitalize())


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, Estimate):
        return " ± ".join(map(_format_cell, value))
    return f"{value:.3f}" if isinstance(value, float) else escape_unprintable(str(value))
