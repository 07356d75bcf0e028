"""The `unsal export` commands. Their imports are lazy, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from unsal.cli import options
from unsal.cli.launch import open_workspace
from unsal.cli.options import DEFAULT_WORKSPACE
from unsal.storage.errors import InputError
from unsal.storage.locations import parse_local_path

app = Typer(help="Write models, labels and masks for other software.", no_args_is_help=True, rich_markup_mode=None)

NewFileOption = Annotated[Path, Option(parser=parse_local_path, metavar="FILE", help="A file that does not exist yet.")]
MinConfidenceOption = Annotated[float | None, Option(metavar="X", min=0, max=1, help="Exclude photos below it.")]
PerObjectOption = Annotated[bool, Option("--per-object", help="One annotation for each connected object.")]


@app.command()
def onnx(out: NewFileOption, model: options.Model = None, workspace: options.Workspace = DEFAULT_WORKSPACE) -> None:
    """Write a model as one ONNX file, from photo to map."""
    from unsal.flows.export.onnx import export_onnx

    export_onnx(open_workspace(workspace), out, model)
    print(f"Wrote {out}")


@app.command()
def labels(
    out: Annotated[Path, Option(parser=parse_local_path, metavar="DIR", help="Where to write the PNGs.")],
    labeller: Annotated[str | None, Option(metavar="NAME", help="rbd, dsr, mc, hs or a custom labeller.")] = None,
    round_number: Annotated[int | None, Option("--round", metavar="N", help="A round of a run, from 1.")] = None,
    what: Annotated[
        Literal["refined", "prediction"] | None,
        Option(help="The labels that the round was trained on (the default, if it has any), or its prediction."),
    ] = None,
    run_name: options.RunName = None,
    min_confidence: MinConfidenceOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the PNGs of another export.")] = False,
) -> None:
    """Write a labeller's or a round's maps as PNGs."""
    from unsal.flows.export.labels import export_labeller, export_round

    round_options = what, run_name, min_confidence
    if labeller is None and round_number is not None:
        png_count = export_round(open_workspace(workspace), out, round_number, *round_options, overwrite=overwrite)
    elif labeller is not None and {round_number, *round_options} == {None}:
        png_count = export_labeller(open_workspace(workspace), out, labeller, overwrite=overwrite)
    else:
        raise InputError("Give either --labeller NAME alone, or --round N with any of --what, --run, --min-confidence")
    print(f"Wrote {png_count:,} PNGs to {out}")


@app.command()
def coco(
    out: NewFileOption,
    segmentation: Annotated[Literal["polygons", "rle"], Option(help="Polygons, or run lengths.")] = "polygons",
    per_object: PerObjectOption = False,
    run_name: options.RunName = None,
    min_confidence: MinConfidenceOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Write a run's masks, with your corrections, as COCO JSON."""
    from unsal.flows.export.coco import export_coco

    image_count = export_coco(
        open_workspace(workspace), out, run_name, min_confidence, segmentation, per_object=per_object
    )
    print(f"Wrote {image_count:,} images to {out}")


@app.command()
def yolo(
    out: Annotated[Path, Option(parser=parse_local_path, metavar="DIR", help="A directory that does not exist yet.")],
    run_name: options.RunName = None,
    min_confidence: MinConfidenceOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Write a run's photos and masks as a YOLO segmentation data set."""
    from unsal.flows.export.yolo import CONFIG_FILENAME, export_yolo

    image_count = export_yolo(open_workspace(workspace), out, run_name, min_confidence)
    print(f"Wrote {image_count:,} images to {out}. Train with data={out / CONFIG_FILENAME}")


@app.command()
def label_studio(
    out: NewFileOption,
    image_url: Annotated[
        str | None, Option(metavar="URL", help="The URL of the photo directory. Default: a local file storage.")
    ] = None,
    per_object: PerObjectOption = False,
    run_name: options.RunName = None,
    min_confidence: MinConfidenceOption = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
) -> None:
    """Write a run's masks as Label Studio pre-annotations."""
    from unsal.flows.export.label_studio import export_label_studio, get_config_path

    task_count = export_label_studio(
        open_workspace(workspace), out, run_name, min_confidence, image_url, per_object=per_object
    )
    print(f"Wrote {task_count:,} tasks to {out}, and their labelling configuration to {get_config_path(out)}")
