import json

from unsal.storage.run_records import RoundRecord, RunRecord, ScoredSet, SetScores, load_run_records
from unsal.storage.workspace import Workspace


def test_record_is_saved_and_loaded_with_the_keys_of_format_1(tmp_path):
    fields = {"stage": 0, "network": "probe", "verdict": "moving", "losses": [], "valid_losses": [], "seconds": 1}
    record = RunRecord(name="run", method="rounds", settings={}, fingerprint="", photo_directory="/photos")
    record.rounds.append(RoundRecord(number=1, statistics={"trust": 0.5}, **fields))
    record.sets["test"] = ScoredSet(fingerprint="", trained_on=0, rounds={1: SetScores(metrics={"images": 2})})
    record.save(workspace := Workspace(tmp_path))
    stored = json.loads((workspace.runs / "run/run.json").read_bytes())
    assert stored["folder"] == "/photos"
    assert stored["rounds"][0]["figures"] == {"trust": 0.5}
    assert stored["sets"]["test"]["rounds"]["1"]["numbers"] == {"images": 2}
    assert load_run_records(workspace) == {"run": record}
