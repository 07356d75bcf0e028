"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unsal.storage.locations import parse_local_path

DEFAULT_WORKSPACE = "unsal-workspace"

# Locations are strings, since a Path would collapse the slashes of a URL.
Photos = Annotated[str, Argument(metavar="PHOTOS", help="A directory tree, or one photo. May be s3://.")]
Workspace = Annotated[str, Option("--workspace", "-w", metavar="DIR", help="Where results are stored.")]
Preset = Annotated[str | None, Option("--preset", metavar="quick|default|paper", help="The base settings.")]
Config = Annotated[Path | None, Option(parser=parse_local_path, metavar="FILE", help="Settings in YAML.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Repeatable.")]
TestSets = Annotated[list[str] | None, Option("--test", metavar="DIR", help="Photos and masks to score on.")]
SeedCount = Annotated[
    int,
    Option("--seeds", metavar="N", min=1, max=100, help="Train N seeds on one split, for their mean and deviation."),
]
RunName = Annotated[str | None, Option("--run", metavar="NAME", help="Default: see 'unsal runs'.")]
Model = Annotated[str | None, Option(metavar="RUN_OR_FILE", help="Default: see 'unsal runs'.")]
