"""What a finished command prints: its scores, its outputs and the next commands."""

import shlex
from pathlib import Path
from typing import Any

from unsal.cli.launch import open_workspace
from unsal.cli.options import DEFAULT_WORKSPACE
from unsal.storage.locations import parse_location

HIDDEN_METRICS = ("weighted_f", "adaptive_e", "mean_e", "max_e")  # so that a row fits the terminal


def print_label_summary(workspace_argument: str) -> None:
    """Print the location of the store. `workspace_argument` is the value of --workspace."""
    print(f"Store:  {_format_path(open_workspace(workspace_argument).store, workspace_argument)}")
    print(f"Next:   unsal train{_format_workspace_option(workspace_argument)}")


def print_run_summary(workspace_argument: str, run_name: str) -> None:
    """Print the scores and output paths of a finished run. `workspace_argument` is the value of --workspace."""
    from unsal.storage.run_records import find_finished_run

    workspace = open_workspace(workspace_argument)
    record = find_finished_run(workspace, run_name)
    _print_scores(record.get_score_rows())
    print(f"Run:    {run_name}, whose model is that of round {record.kept_rounds[-1].number}")
    if record.update:
        print(f"Update: {record.update.describe_outcome()}")
    paths = workspace.masks / run_name, workspace.get_page_path(run_name), workspace.get_model_path(run_name)
    for title, path in zip(("Masks:", "Report:", "Model:", "Store:"), (*paths, workspace.store), strict=True):
        if path.exists():
            print(f"{title:<8}{_format_path(path, workspace_argument)}")
    option = _format_workspace_option(workspace_argument)
    print(f"Next:   unsal predict MORE_PHOTOS --out DIR --model {run_name}{option}\n        unsal ui{option}")


def print_seed_summary(workspace_argument: str, run_names: list[str]) -> None:
    """Print the scores of each seed's finished run, and their mean and standard deviation."""
    from unsal.flows.evaluation.seeds import build_seed_rows
    from unsal.storage.run_records import find_finished_run

    records = [find_finished_run(open_workspace(workspace_argument), name) for name in run_names]
    _print_scores(rows := build_seed_rows(records))
    if not rows:
        print("There are no scores to average: name photos that have true masks with --test DIR.", end="\n\n")
    for record in records:
        title = f"Seed {record.settings['seed']}:"
        print(f"{title:<7} {record.name}, whose model is that of round {record.kept_rounds[-1].number}")
    print(f"Next:   unsal ui{_format_workspace_option(workspace_argument)}")


def _print_scores(rows: list[dict[str, Any]]) -> None:
    if rows:
        from unsal.flows.evaluation.tables import render_rows

        print(render_rows([{key: row[key] for key in row if key not in HIDDEN_METRICS} for row in rows]), end="\n\n")


def _format_workspace_option(workspace_argument: str) -> str:
    return "" if workspace_argument == DEFAULT_WORKSPACE else f" -w {shlex.quote(workspace_argument)}"


def _format_path(path: Path, workspace_argument: str) -> str:
    """Return `path`, starting with `workspace_argument` if it is inside the workspace."""
    root = parse_location(workspace_argument).resolve()
    return str(Path(workspace_argument, path.relative_to(root)) if str(path).startswith(str(root)) else path)
