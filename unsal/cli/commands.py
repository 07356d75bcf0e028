"""The commands of `unsal`. Their imports are lazy, so that --help and argument errors are instant."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from unsal.cli import deploy, export, imports, launch, options, predict, review, runs, serve, summary, update
from unsal.cli.options import DEFAULT_WORKSPACE
from unsal.flows.config.methods import DEFAULT_METHOD, METHODS, MethodName, TaskName
from unsal.storage.locations import parse_local_path, parse_location

app = Typer(
    help="Foreground masks, and a model that makes more, from a directory of unlabelled photos.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(predict.app)
app.add_typer(serve.app)
app.add_typer(deploy.app)
app.add_typer(review.app)
app.add_typer(update.app)
app.add_typer(runs.app, name="runs")
app.add_typer(export.app, name="export")
app.add_typer(imports.app, name="import")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"unsal {version('unsal')}")
        raise Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    photos: Annotated[str | None, Argument(metavar="[PHOTOS]", help="Default: a built-in sample.")] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    test: options.TestSets = None,
) -> None:
    """Label, train in rounds, write a mask for each photo, score and report."""
    parameters = launch.build_parameters(photos, workspace, preset, config, assignments)
    parameters["test"] = list(map(launch.make_absolute, test or ()))
    summary.print_run_summary(workspace, launch.run_cached("run", parameters))


@app.command()
def label(
    photos: options.Photos,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
) -> None:
    """Write the four noisy maps of each photo to the store."""
    launch.run_cached("label", launch.build_parameters(photos, workspace, preset, config, assignments))
    summary.print_label_summary(workspace)


@app.command()
def train(
    photos: Annotated[str | None, Argument(metavar="[PHOTOS]", help="Default: the workspace's.")] = None,
    method: Annotated[
        MethodName, Option(help="Rounds with a variance; a baseline on each map, their mean or true masks; or UCF.")
    ] = DEFAULT_METHOD,
    task: Annotated[TaskName | None, Option(help="What UCF learns. Default: saliency.")] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    test: options.TestSets = None,
    seed_count: options.SeedCount = 1,
) -> None:
    """Train one model, or one for each seed."""
    if task:
        assignments = [*(assignments or ()), f"task={task}"]
    parameters = launch.build_parameters(photos, workspace, preset, config, assignments)
    parameters |= {"test": list(map(launch.make_absolute, test or ())), "method": method}
    flow_name = "supervised" if METHODS[method].is_supervised else "rounds"
    if seed_count == 1:
        summary.print_run_summary(workspace, launch.run_cached(flow_name, parameters))
    else:
        summary.print_seed_summary(workspace, launch.run_flow(flow_name, parameters | {"seeds": seed_count}))


@app.command()
def study(
    photos: options.Photos,
    test: options.TestSets = None,
    ucf_train: Annotated[str | None, Option(metavar="DIR", help="UCF's training set. Default: PHOTOS.")] = None,
    maps: Annotated[list[str] | None, Option(metavar="NAME=DIR", help="Another method's maps. Repeatable.")] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed_count: options.SeedCount = 1,
) -> None:
    """Compare the rounds with BL1, BL2, BL3, UCF and the labellers."""
    parameters = launch.build_parameters(photos, workspace, preset, config, assignments)
    parameters["test"] = list(map(launch.make_absolute, test or ()))
    parameters["ucf_train"] = ucf_train and launch.make_absolute(ucf_train)
    parameters["maps"] = launch.parse_map_directories(maps or [])
    print(launch.run_flow("study", parameters | {"seeds": seed_count}))


@app.command()
def revert(photos: options.Photos, workspace: options.Workspace = DEFAULT_WORKSPACE) -> None:
    """Undo your corrections and deletions of these photos' masks and rows."""
    from unsal.storage.datasets.collection import scan_collection
    from unsal.storage.outputs.workspace_corrections import revert_corrections

    collection = scan_collection(parse_location(photos), with_splits=False)
    photo_count = revert_corrections(launch.open_workspace(workspace), collection.photos)
    print(f"Photos reverted: {photo_count:,}. The next 'unsal update' or 'unsal run' writes their masks and rows")


@app.command()
def evaluate(
    maps: Annotated[list[Path], Argument(parser=parse_local_path, metavar="MAPS...", help="Directories of maps.")],
    truth: Annotated[Path, Option(parser=parse_local_path, metavar="DIR", help="True masks, or a data set.")],
    format: Annotated[Literal["table", "json", "csv", "latex"], Option()] = "table",
    json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    curves: Annotated[
        Path | None, Option(parser=parse_local_path, metavar="FILE", help="Write PR and F curves as CSV.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other results in --curves.")] = False,
) -> None:
    """Score any method's maps against true masks."""
    from unsal.flows.evaluation import tables
    from unsal.flows.evaluation.directories import evaluate_directories
    from unsal.storage.csv_files import check_csv_header, write_csv

    if curves:
        check_csv_header(curves, tables.CURVE_COLUMNS)
    evaluations = evaluate_directories(maps, truth)
    if curves:
        write_csv(curves, tables.CURVE_COLUMNS, tables.build_curve_rows(evaluations), overwrite=overwrite)
    sys.stderr.writelines(f"{warning}\n" for evaluation in evaluations for warning in evaluation.warnings)
    print(tables.render_rows([evaluation.to_row() for evaluation in evaluations], "json" if json else format))


@app.command()
def report(workspace: options.Workspace = DEFAULT_WORKSPACE, run_name: options.RunName = None) -> None:
    """Write a run's HTML report, and print its path."""
    from unsal.flows.report import write_report
    from unsal.storage.run_records import find_finished_run

    opened_workspace = launch.open_workspace(workspace)
    print(write_report(opened_workspace, find_finished_run(opened_workspace, run_name)))


@app.command()
def ui(
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 5000,
    run_name: Annotated[str | None, Option("--run", metavar="NAME", help="Default: the latest rounds run.")] = None,
) -> None:
    """Compare a run's rounds in MLflow's UI, served to this machine only."""
    from unsal.flows.orchestration.links import update_mlflow_links
    from unsal.flows.tracking.ui import serve_ui

    opened_workspace = launch.open_workspace(workspace)
    serve_ui(opened_workspace, port, run_name, partial(update_mlflow_links, opened_workspace.root))
