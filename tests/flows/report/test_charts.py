import pytest

from unsal.flows.report.charts import compute_ticks


@pytest.mark.parametrize(
    ("maximum", "expected"),
    [(1, [0, 0.2, 0.4, 0.6, 0.8, 1]), (0.0011, [0, 0.0005, 0.001, 0.0015]), (0.3, [0, 0.1, 0.2, 0.3])],
)
def test_ticks_are_round_and_cover_the_data(maximum, expected):
    assert compute_ticks(maximum) == pytest.approx(expected)
