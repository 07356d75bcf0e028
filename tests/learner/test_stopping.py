import pytest

from unsal.learner.stopping import classify_round

FIRST_STATISTICS = {"area": 0.2, "agreement": 0.5, "change": 1, "degenerate": 0}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"change": 0.2}, "moving"),
        ({"change": 0.05}, "settled"),
        ({"degenerate": 0.9}, "collapsed"),
        ({"area": 0.3}, "drifted"),
        ({"area": 0.1}, "drifted"),
        ({"agreement": 0.3}, "drifted"),
    ],
)
def test_round_statistics_determine_the_verdict(overrides, expected):
    assert classify_round(FIRST_STATISTICS | overrides, [FIRST_STATISTICS], adaptive=True) == expected
    assert classify_round(FIRST_STATISTICS | overrides, [FIRST_STATISTICS], adaptive=False) == (
        "collapsed" if expected == "collapsed" else "moving"
    )
