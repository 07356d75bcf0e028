"""The table of a workspace's runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from unsal.flows.config.settings import Settings
from unsal.flows.evaluation.tables import METRIC_TITLES, render_rows
from unsal.flows.tracking.artifacts import list_artifact_directories
from unsal.storage.errors import InputError
from unsal.storage.run_records import REMOVED_FILENAME, RunRecord, find_default_run, load_run_records
from unsal.storage.store.rounds import RoundStore
from unsal.storage.store.run_files import list_run_files
from unsal.storage.workspace import Workspace

SHORT_TITLES = {"adaptive_f": "F", "mae": "MAE"}  # the table's metrics for saliency; other tasks show their first
OPTIONAL_COLUMNS = ("state", "scores", "settings")


def describe_runs(workspace: Workspace) -> list[dict[str, Any]]:
    """Return the JSON rows of `unsal runs`, oldest first. Takes no lock."""
    records, default_run = load_run_records(workspace), find_default_run(workspace)
    listed = list((load_run_records(workspace, REMOVED_FILENAME) | records).values())
    rows = []
    for record in sorted(listed, key=lambda record: record.date.timestamp() if record.date else 0):
        final_round = record.kept_rounds[-1] if record.kept_rounds else None
        scores = {name: final_round and scored.rounds.get(final_round.number) for name, scored in record.sets.items()}
        state = "finished" if record.finished else "unfinished"
        rows.append(
            {"run": record.name, **record.get_store_attributes()}
            | {
                "default": record == default_run,
                "state": state if record.name in records else "partly removed",
                "photos": _count_photos(workspace, record),
                "bytes": measure_run(workspace, record),
                "differing_settings": _find_differing_settings(record, listed),
                "confidence": final_round.statistics.get("confidence") if final_round else None,
                "scores": {name: set_scores.metrics for name, set_scores in scores.items() if set_scores},
            }
        )
    return rows


def measure_run(workspace: Workspace, record: RunRecord) -> int:
    """Return the run's size in bytes, including MLflow's artifacts in the workspace."""
    directories = [parent / record.name for parent in (workspace.runs, workspace.masks, workspace.report)]
    directories += list_artifact_directories(workspace, record)
    paths = [workspace.get_page_path(record.name), *(path for root in directories for path in root.rglob("*"))]
    return sum(map(_get_file_size, paths)) + sum(list_run_files(workspace.store, record).values())


def render_runs(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return the rows of `describe_runs` as a table, with a line for each scored set or differing setting."""
    lines = [line for row in rows for line in _build_lines(row)]
    empty_columns = {key for key in OPTIONAL_COLUMNS if not any(line[key] for line in lines)}
    return render_rows([{key: cell for key, cell in line.items() if key not in empty_columns} for line in lines])


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f} MB"


def _build_lines(row: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    cells = {
        "run": ("* " if row["default"] else "  ") + row["run"],
        "date": (row["date"] or "")[:16].replace("T", " "),
        "state": "" if row["state"] == "finished" else row["state"],
        "photos": f"{row['photos']:,}" if row["photos"] else "-",
        "size": format_size(row["bytes"]),
    }
    scores = [f"{name}: {_format_metrics(metrics)}" for name, metrics in row["scores"].items()]
    if not scores and row["confidence"] is not None:
        scores = [f"confidence {row['confidence']:.3f}"]
    settings = [f"{name}={value}" for name, value in row["differing_settings"].items()]
    for score, setting in zip_longest(scores or [""], settings, fillvalue=""):
        yield cells | {"scores": score, "settings": setting}
        cells = dict.fromkeys(cells, "")


def _format_metrics(metrics: Mapping[str, float]) -> str:
    titles = SHORT_TITLES
    if not titles.keys() <= metrics.keys():
        titles = dict([(key, METRIC_TITLES[key]) for key in metrics if key in METRIC_TITLES][:1])
    return ", ".join(f"{title} {metrics[key]:.3f}" for key, title in titles.items())


def _find_differing_settings(record: RunRecord, records: Sequence[RunRecord]) -> dict[str, Any]:
    """Return the settings in which `record` differs from another run of its preset. Names give preset and method."""
    peers = [other for other in records if other.settings.get("preset") == record.settings.get("preset")]
    differing = {}
    for name, value in record.settings.items():
        field = Settings.model_fields.get(name)
        default = to_jsonable_python(field.default, serialize_unknown=True) if field else None
        # A run of the same method lacks a setting that is newer than the run, and that then had its default.
        comparable = (other for other in peers if name in other.settings or other.method == record.method)
        if any(other.settings.get(name, default) != value for other in comparable):
            differing[name] = value
    differing |= record.get_lineage()
    if len({other.photo_directory for other in records}) > 1:
        differing["photos"] = record.photo_directory
    return differing


def _count_photos(workspace: Workspace, record: RunRecord) -> int | None:
    with suppress(InputError, KeyError):  # partly removed
        return len(RoundStore(workspace.store, record.name).read_column("image"))
    return None


def _get_file_size(path: Path) -> int:
    with suppress(OSError):  # a running job may delete it
        return path.stat().st_size if path.is_file() else 0
    return 0
