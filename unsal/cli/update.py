"""The command `unsal update`."""

from typing import Annotated

from typer import Argument, Typer

from unsal.cli import launch, options, summary
from unsal.cli.options import DEFAULT_WORKSPACE

app = Typer(rich_markup_mode=None)


@app.command()
def update(
    photos: Annotated[
        str | None, Argument(metavar="[PHOTOS]", help="All photos, old and new. Default: the default run's directory.")
    ] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    assignments: options.Assignments = None,
    test: options.TestSets = None,
) -> None:
    """Continue from the default run with your corrections and any new photos."""
    from unsal.flows.config.overrides import read_overrides

    parameters = {
        "photos": None if photos is None else launch.make_absolute(photos),
        "workspace": launch.make_absolute(workspace),
        "test": list(map(launch.make_absolute, test or ())),
        "settings": read_overrides(None, assignments or ()),
    }
    summary.print_run_summary(workspace, launch.run_flow("update", parameters))
