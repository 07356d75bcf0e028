import csv
import json

import numpy as np
import pytest

from unsal.flows.evaluation.directories import Evaluation
from unsal.flows.evaluation.tables import build_curve_rows, render_rows
from unsal.learner.metrics.saliency import MapScorer, MetricAccumulator

KEYS = "method images mae adaptive_f mean_f max_f weighted_f s_measure adaptive_e mean_e max_e iou"


def compute_example_scores():
    accumulator = MetricAccumulator()
    accumulator.add_score(MapScorer(np.tri(16, dtype=bool)).score_map(np.arange(256, dtype=np.uint8).reshape(16, 16)))
    return accumulator.compute_scores()


SCORES = compute_example_scores()


def build_rows(*methods):
    return [Evaluation(method, SCORES).to_row() for method in methods]


def test_json_has_the_public_keys_and_every_digit():
    (parsed,) = json.loads(render_rows(build_rows("RBD"), "json"))
    assert " ".join(parsed) == KEYS
    assert (parsed["images"], parsed["mae"]) == (1, SCORES.metrics["mae"])


def test_the_table_is_aligned_and_narrow():
    lines = render_rows([{"set": "ECSSD", **row} for row in build_rows("RBD", "round 10")], "table").splitlines()
    assert lines[1].split()[:4] == ["Set", "Method", "Images", "MAE"]
    assert lines[2].split()[:4] == ["ECSSD", "RBD", "1", f"{SCORES.metrics['mae']:.3f}"]
    assert len(lines[1]) == len(lines[2]) == len(lines[3]) <= 100


def test_the_table_does_not_depend_on_the_terminal(monkeypatch):
    expected = render_rows(build_rows("RBD", "a name with spaces"))
    for name, value in {"COLUMNS": "20", "LINES": "1", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    assert render_rows(build_rows("RBD", "a name with spaces")) == expected


def test_an_empty_table_is_an_empty_string():
    assert render_rows([]) == ""


def test_wide_characters_keep_the_table_aligned():
    *_, narrow, wide = render_rows(build_rows("abcd", "猫猫"), "table").splitlines()
    assert wide.replace("猫猫", "abcd") == narrow


def test_a_long_name_gets_a_separate_line():
    lines = render_rows(build_rows("x" * 60), "table").splitlines()
    assert "x" * 60 in lines
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("format", ["table", "csv", "latex"])
def test_control_characters_are_escaped(format):
    assert all(line.isprintable() for line in render_rows(build_rows("\x1b[2J\r\udcff"), format).split("\n"))


def test_markup_is_not_interpreted():
    assert "[red]a[/]" in render_rows(build_rows("[red]a[/]"), "table")


def test_csv_escapes_formulas_and_keeps_every_digit():
    formula, quoted = csv.DictReader(render_rows(build_rows("=1+1", 'a,"b"'), "csv").splitlines())
    assert " ".join(formula) == KEYS
    assert (formula["method"], quoted["method"]) == ("'=1+1", 'a,"b"')
    assert float(formula["mae"]) == SCORES.metrics["mae"]


def test_latex_is_escaped():
    lines = render_rows(build_rows(r"[a]_50% & \input{x}"), "latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lrrrrrrrrrrr}"
    assert lines[4].startswith(r"{[}a]\_50\% \& \textbackslash{}input\{x\} & 1 & ")


def test_a_missing_value_is_a_dash():
    table = render_rows([{"method": "a", "mae": 0.5}, {"method": "b"}], "table")
    assert table.splitlines() == ["Method    MAE", "a       0.500", "b           -"]


def test_curves_have_a_row_for_each_method_and_threshold():
    rows = build_curve_rows([Evaluation("a", SCORES), Evaluation("b", SCORES)])
    assert [row[:2] for row in rows] == [(method, threshold) for method in "ab" for threshold in range(256)]
    assert rows[100][2:] == (SCORES.precision[100], SCORES.recall[100], SCORES.f_curve[100])
