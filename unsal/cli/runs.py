"""The commands of `unsal runs`. Their imports are lazy, so that --help is instant."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from unsal.cli import options
from unsal.cli.launch import open_workspace
from unsal.cli.options import DEFAULT_WORKSPACE
from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples

if TYPE_CHECKING:
    from unsal.storage.workspace import Workspace

app = Typer(rich_markup_mode=None)

# None stands for the value before the subcommand, as in `unsal runs -w DIR use RUN`.
WorkspaceOption = Annotated[str | None, Option("--workspace", "-w", metavar="DIR", help="Where results are stored.")]


@app.callback(invoke_without_command=True)
def list_runs(
    context: Context,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    as_json: Annotated[bool, Option("--json", help="Print every setting and score as JSON.")] = False,
) -> None:
    """List a workspace's runs, choose the default run, or remove runs."""
    context.obj = workspace
    if context.invoked_subcommand:
        return
    opened_workspace = _open_existing_workspace(workspace)
    from unsal.flows.pipelines.run_listing import describe_runs, render_runs

    rows = describe_runs(opened_workspace)
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(render_runs(rows) + ("\n\n* The default run" if any(row["default"] for row in rows) else ""))
    else:
        print(f"{workspace} has no runs yet: make one with 'unsal run' or 'unsal train'")


@app.command("use")
def use_run(
    context: Context, run_name: Annotated[str, Argument(metavar="RUN")], workspace: WorkspaceOption = None
) -> None:
    """Make a finished run the default, until the next rounds run."""
    from unsal.storage.default_run import select_default_run
    from unsal.storage.run_records import find_finished_run

    opened_workspace = _open_existing_workspace(workspace or context.obj)
    with opened_workspace.lock():
        select_default_run(opened_workspace, find_finished_run(opened_workspace, run_name))
    _print_default_run(opened_workspace)


@app.command("remove")
def remove_runs(
    context: Context, run_names: Annotated[list[str], Argument(metavar="RUN...")], workspace: WorkspaceOption = None
) -> None:
    """Delete runs: their models, maps, masks, reports and MLflow runs. Corrections are kept."""
    opened_workspace = _open_existing_workspace(workspace or context.obj)
    from unsal.flows.pipelines import run_removal

    run_removal.remove_runs(opened_workspace, run_names)
    for name in dict.fromkeys(run_names):
        print(f"Removed {name}")
        if kept_paths := run_removal.list_remaining_files(opened_workspace, name):
            print(f"Kept, since unsal did not write them: {format_examples(kept_paths)}")
    _print_default_run(opened_workspace)


def _open_existing_workspace(workspace_argument: str) -> Workspace:
    if not (workspace := open_workspace(workspace_argument)).exists:
        raise InputError(f"{workspace.root} is not a workspace: name one with --workspace")
    return workspace


def _print_default_run(workspace: Workspace) -> None:
    from unsal.storage.default_run import describe_latest_link_problem
    from unsal.storage.run_records import find_default_run

    record = find_default_run(workspace)
    print(f"The default run is {record.name}" if record else "There is no default run")
    if record and not (workspace.masks / record.name).is_dir():
        print("It has no masks, so masks/latest is absent. To predict with it: unsal predict PHOTOS --out DIR")
    elif problem := describe_latest_link_problem(workspace):
        print(problem)
