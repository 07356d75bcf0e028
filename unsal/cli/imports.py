"""The `unsal import` commands. Their imports are lazy, so that --help is instant."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from unsal.cli import options
from unsal.cli.launch import open_workspace
from unsal.cli.options import DEFAULT_WORKSPACE
from unsal.storage.locations import parse_local_path

app = Typer(help="Read corrections that were made in other software.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def masks(
    path: Annotated[Path, Argument(parser=parse_local_path, metavar="PATH", help="A directory, or one file.")],
    accept_unedited: Annotated[
        bool, Option("--accept-unedited", help="Also import the model's own masks, as ones that you have checked.")
    ] = False,
    accept_empty: Annotated[
        bool, Option("--accept-empty", help="A COCO or YOLO image without annotations has no object.")
    ] = False,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Store mask images, COCO, YOLO or Label Studio annotations as corrections."""
    from unsal.flows.pipelines.mask_import import import_masks

    imported_count, mask_count = import_masks(
        open_workspace(workspace), path, accept_unedited=accept_unedited, accept_empty=accept_empty
    )
    advice = ". 'unsal update' trains on them" if imported_count else ""
    print(f"Imported {imported_count:,} of {mask_count:,} masks{advice}")
