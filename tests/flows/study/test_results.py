"""A study's tables over several seeds, from hand-made run records."""

import csv
from datetime import UTC, datetime

import pytest

from unsal.flows.study.plan import StudyPlan
from unsal.flows.study.results import TABLE_METRICS, MethodResult, StudyResults
from unsal.storage.run_records import RoundRecord, RunRecord, ScoredSet, SetScores


def create_result(seed, round_scores, error=None, revision=2):
    common = {"stage": 0, "network": "probe", "verdict": "moving", "statistics": {}, "valid_losses": [], "seconds": 1}
    scores = {
        number: SetScores(metrics=dict.fromkeys(TABLE_METRICS, score) | {"images": 2}, precision=[score], recall=[1])
        for number, score in enumerate(round_scores, start=1)
    }
    record = RunRecord(
        name=f"run-{seed}",
        method="rounds",
        settings={"seed": seed, "revision": revision},
        fingerprint="",
        photo_directory=None,
        rounds=[RoundRecord(number=number, losses=[1], **common) for number in scores],
        finished=None if error else datetime.now(UTC),
    )
    sets = {"discs": ScoredSet(fingerprint="", trained_on=0, rounds=scores)}
    return MethodResult(record, sets, error, is_outdated=revision < 2)


@pytest.fixture
def results(tmp_path, make_shapes):
    photos, discs = (str(make_shapes(tmp_path / name, 2)) for name in ("photos", "discs"))
    method_results = {
        "bl1": [create_result(0, [0.1], revision=1), create_result(1, [0.5]), create_result(2, [0.7])],
        "bl2": [create_result(0, [], "No model"), create_result(1, [0.4]), create_result(2, [], "No model")],
        "bl3": [create_result(seed, [0.9], revision=1) for seed in range(3)],
        "rounds": [create_result(0, [0.5, 0.6]), create_result(1, [0.7]), create_result(2, [0.6, 0.8])],
    }
    return StudyResults(StudyPlan(photos, str(tmp_path / "workspace"), [discs], seed_count=3), method_results, {})


def test_rows_average_the_comparable_seeds(results):
    rows = csv.DictReader(results.render_table(results.tables[0], "csv").splitlines())
    assert [(row["method"], row["remarks"], float(row["mae"]), float(row["mae_std"] or -1)) for row in rows] == [
        ("BL1", "2 of 3 seeds", pytest.approx(0.6), pytest.approx(0.02**0.5)),
        ("BL2", "1 of 3 seeds", 0.4, -1),
        ("BL3", "true masks, revision 1", pytest.approx(0.9), pytest.approx(0)),
        ("Round 1", "", pytest.approx(0.6), pytest.approx(0.1)),
        ("Round 2", "2 of 3 seeds", pytest.approx(0.7), pytest.approx(0.02**0.5)),
        ("Rounds", "round 1/2", pytest.approx(0.7), pytest.approx(0.1)),
    ]
    assert results.model_rows["rounds"].scores["discs"].precision == [pytest.approx(0.7)]


def test_summary_shows_deviations_failed_seeds_and_each_run(results, tmp_path):
    text = results.format_summary(tmp_path / "page.html")
    assert "0.700 ± 0.100" in text and "3 seeds on one split" in text
    assert "BL2 failed with seed 2. No model." in text and "Rounds: run-0, run-1, run-2" in text
