"""The command `unsal review`."""

from typing import Annotated

from typer import Option, Typer

from unsal.cli import launch, options

app = Typer(rich_markup_mode=None)


@app.command()
def review(
    workspace: options.Workspace = options.DEFAULT_WORKSPACE,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8600,
) -> None:
    """Accept, reject and correct the default run's masks in a browser, served to this machine only."""
    from unsal.flows.runtime.http_listener import open_listener
    from unsal.storage.run_records import find_finished_run

    find_finished_run(opened_workspace := launch.open_workspace(workspace))  # fails before the slow imports
    with open_listener(port) as listener:
        with launch.prepare_imports():
            from unsal.flows.review.jobs import BackgroundJobs
            from unsal.flows.review.session import ReviewSession
            from unsal.server.review.app import create_review_app

        session = ReviewSession(opened_workspace)
        with BackgroundJobs(opened_workspace) as jobs:
            listener.serve_app(create_review_app(session, jobs), f"The review page is at {listener.login_url}")
