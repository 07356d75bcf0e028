"""The files of one run in the store, locally or on S3."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.locations import is_url
from unsal.storage.run_records import RunRecord
from unsal.storage.store.layout import LONG_NAMES

_ZARR_KEY = re.compile(r"(.+/)?(zarr\.json|c(/\d+)+)")
_RUN_ARRAY_NAMES = LONG_NAMES.keys() - {"photo", "noisy", "labeller", "truth"}


def list_run_files(store: Path, record: RunRecord) -> dict[Path, int]:
    """Return the size in bytes of each file that unsal wrote for the run, with the metadata before the chunks.

    In that order, an interrupted deletion leaves no array that opens with missing chunks. Arrays and files that a user
    added to `runs/<run>` are not listed.
    """
    array_names = {*_RUN_ARRAY_NAMES, *(name for round_record in record.rounds for name in round_record.statistics)}
    run_group, evaluation_group = store / "runs" / record.name, store / "evaluation" / record.name
    sizes = {key: size for key, size in _list_zarr_keys(run_group).items() if key != "zarr.json"}
    files = {run_group / key: size for key, size in sizes.items() if key.partition("/")[0] in array_names}
    if len(files) == len(sizes):  # otherwise the user's arrays need the group
        files[run_group / "zarr.json"] = 0
    files |= {evaluation_group / key: size for key, size in _list_zarr_keys(evaluation_group).items()}
    return dict(sorted(files.items(), key=lambda item: (item[0].name != "zarr.json", len(item[0].parts))))


def check_group_is_replaceable(store: Path, run_name: str) -> None:
    """Raise InputError if creating the group `runs/<run_name>` would delete a user's arrays or files."""
    group = store / "runs" / run_name
    names = {key.partition("/")[0] for key in _list_keys(group)} - _RUN_ARRAY_NAMES
    if user_names := sorted(name for name in names if not name.startswith(("zarr.", "."))):
        raise InputError(f"{group} holds {format_examples(user_names)}, which unsal did not write: move it elsewhere")


def _list_zarr_keys(group: Path) -> dict[str, int]:
    return {key: size for key, size in _list_keys(group).items() if _ZARR_KEY.fullmatch(key)}


def _list_keys(group: Path) -> dict[str, int]:
    """Return the size in bytes of each file below `group`, by its relative path."""
    if is_url(group):
        prefix = str(group).removeprefix("s3://") + "/"
        listing = cast(Any, group).fs.find(prefix, detail=True)
        return {key.removeprefix(prefix): entry["size"] for key, entry in listing.items()}
    sizes = {}
    for path in filter(Path.is_file, group.rglob("*")):
        with suppress(FileNotFoundError):  # a running job has renamed it
            sizes[path.relative_to(group).as_posix()] = path.stat().st_size
    return sizes
