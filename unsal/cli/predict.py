"""The command `unsal predict`."""

from typing import Annotated, Literal

from typer import Argument, Option, Typer

from unsal.cli import launch, options
from unsal.flows.inference.options import Kind, OutputOptions, read_background
from unsal.learner.quality import DEFAULT_QUALITY, Quality
from unsal.storage.locations import parse_location
from unsal.storage.video.formats import is_video_path

app = Typer(rich_markup_mode=None)


@app.command()
def predict(
    photos: Annotated[str, Argument(metavar="PHOTOS", help="A directory tree, one photo or one video. May be s3://.")],
    out: Annotated[
        str,
        Option(
            metavar="DIR|FILE", help="A directory; a .png, .webp or .jpg for one photo; a .mp4, .mov, .webm or .mkv."
        ),
    ],
    model: options.Model = None,
    kind: Annotated[Kind | None, Option(help="What to write. Default: map, or classes if the model segments.")] = None,
    quality: Annotated[Quality, Option(help="Trades time for detail.")] = DEFAULT_QUALITY,
    threshold: Annotated[
        float | None, Option(metavar="0..1", help="Make the mask binary at this level. Default kind: binary.")
    ] = None,
    background: Annotated[
        str | None, Option(metavar="COLOUR|blur|FILE", help="Replace the background. Implies --kind cutout.")
    ] = None,
    crop: Annotated[bool, Option("--crop", help="Crop to the foreground.")] = False,
    margin: Annotated[
        str | None, Option(metavar="PIXELS|PERCENT%", help="Space around the foreground. Implies --crop.")
    ] = None,
    format: Annotated[
        Literal["png", "webp", "jpeg", "jpg"] | None,
        Option(case_sensitive=False, help="Default: the suffix of --out, or png."),
    ] = None,
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Option()] = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to predict on.")] = None,
    workspace: options.Workspace = options.DEFAULT_WORKSPACE,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace results of other photos or kinds.")] = False,
) -> None:
    """Write a mask or a cut-out for each photo, or for each frame of a video."""
    from unsal.flows.inference.destination import is_output_file, select_format

    source, output_path = parse_location(photos), parse_location(out)
    image_format = select_format(output_path, "jpeg" if format == "jpg" else format)
    output_options = OutputOptions(kind, quality, threshold, read_background(background), crop, margin, image_format)
    with launch.prepare_imports():
        from unsal.flows.inference.masks import write_predictions

    locations = source, output_path, launch.open_workspace(workspace)
    count = write_predictions(*locations, model, output_options, device, scheduler, overwrite=overwrite)
    if is_output_file(output_path) or is_video_path(output_path):
        print(f"The result is {out}")
    elif is_video_path(source):
        print(f"{count:,} frames and frames.csv are in {out}")
    else:
        print(f"{count:,} {image_format.upper()}s and confidence.csv are in {out}")
