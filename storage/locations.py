"""Local paths and S3 URLs, both represented as a `Path`."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from unsal.storage.errors import InputError, redact_secrets

# A cached listing becomes stale, and is searched linearly for every file.
S3_OPTIONS: dict[str, Any] = {"use_listings_cache": False}


def is_url(location: object) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://", str(location)))


def parse_location(location: str | Path) -> Path:
    """Parse a local path, which may begin with `~`, or an `s3://` URL. Raises InputError for an unsupported URL."""
    if not isinstance(location, str):
        return location
    if not is_url(location):
        return parse_local_path(location)
    if redact_secrets(location) != location:
        raise InputError(
            f"{location} holds credentials: give them as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    if not re.match(r"s3://[^/]", location):
        raise InputError(f"{location} is neither a path nor a URL of the form s3://bucket/directory")
    if not is_valid_s3_name(location):
        raise InputError(f"{location} has '::' in its name, which the S3 library does not support: rename it")
    from upath import UPath

    return cast(Path, UPath(location, **S3_OPTIONS))


def parse_local_path(location: str | os.PathLike[str]) -> Path:
    """Expand `~`. Raises InputError for a URL, which would become a directory `s3:` with credentials in its path."""
    if is_url(location):
        raise InputError(f"{location} is not on this machine, and a local path is required here")
    return Path(os.path.expanduser(location))  # noqa: PTH111  (Path.expanduser fails on a name such as ~photos)


def is_valid_s3_name(name: str) -> bool:
    """Return False if fsspec would parse `name` as a chain of file systems or as an object version."""
    return "::" not in name and "?versionId=" not in name


def is_file(path: Path) -> bool:
    """Return whether `path` is a file. Raises InputError for an unreachable server, where fsspec returns False."""
    if not is_url(path):
        return path.is_file()
    with _open_file_system(path) as file_system, suppress(FileNotFoundError):
        return bool(file_system.info(str(path))["type"] == "file")
    return False


def list_directory(directory: Path) -> dict[str, bool]:
    """Return the name of each entry of `directory`, mapped to whether the entry is a directory."""
    if not is_url(directory):
        with os.scandir(directory) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    with _open_file_system(directory) as file_system:
        try:
            listing = file_system.ls(str(directory), detail=True)
        except FileNotFoundError:  # S3 has no empty directories
            _check_bucket(directory)
            return {}
    types = {entry["name"].removeprefix(_get_s3_key(directory)).strip("/"): entry["type"] for entry in listing}
    return {name: entry_type == "directory" for name, entry_type in types.items() if name}


def read_file_signature(path: Path) -> str:
    """Return a string, from metadata alone, that changes whenever the file does."""
    if is_url(path):
        return str(cast(Any, path).fs.info(str(path))["ETag"])
    return _format_signature(path.stat())


def _format_signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def read_file_signatures(path: Path, excluded: Collection[Path] = ()) -> dict[str, str]:
    """Return the signature of a file, or of each non-hidden file below a directory. `excluded` has resolved paths."""
    if is_url(path):
        with _open_file_system(path) as file_system:
            files = file_system.find(str(path), detail=True)
        groups = tuple(key.removesuffix("zarr.json") for key in files if key.endswith("/zarr.json"))
        nested_stores = () if _get_s3_key(path) + "/" in groups else groups  # a store among photos is not an input
        return {key: str(entry.get("ETag")) for key, entry in files.items() if not key.startswith(nested_stores)}
    with suppress(OSError):
        if not path.is_dir():
            return {str(path): read_file_signature(path)}
        return dict(_scan_signatures(str(path), str(path.resolve()), {os.path.split(item) for item in excluded}))
    return {}


def _scan_signatures(
    directory: str, resolved: str, excluded: Collection[tuple[str, str]], ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, str]]:
    """Yield each file's path and signature. `excluded` has resolved parents and names. `Path` would be slower."""
    if resolved in ancestors:
        return
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if entry.name[0] != "." and (resolved, entry.name) not in excluded]
    for entry in visible:
        with suppress(OSError):
            if entry.is_dir():
                child = os.path.realpath(entry) if entry.is_symlink() else f"{resolved}{os.sep}{entry.name}"
                yield from _scan_signatures(entry.path, child, excluded, ancestors | {resolved})
            else:
                yield entry.path, _format_signature(entry.stat())


@contextmanager
def _open_file_system(url: Path) -> Iterator[Any]:
    """Yield the fsspec file system of `url`, and convert its errors to InputError."""
    from botocore.exceptions import BotoCoreError

    try:
        yield cast(Any, url).fs
    except (BotoCoreError, OSError, ValueError) as error:
        raise InputError(f"Cannot reach {url} ({error}): check the URL, the keys and AWS_ENDPOINT_URL") from None


def _check_bucket(url: Path) -> None:
    """Raise InputError if the bucket does not exist, which otherwise looks like an empty directory."""
    bucket = _get_s3_key(url).partition("/")[0]
    with _open_file_system(url) as file_system, suppress(PermissionError):  # credentials may be limited to a prefix
        try:
            file_system.info(bucket)
        except FileNotFoundError:
            raise InputError(f"There is no bucket {bucket}: create it, or correct {url}") from None


def _get_s3_key(url: Path) -> str:
    """Return `bucket/key`, as in fsspec's listings."""
    return str(url).removeprefix("s3://").rstrip("/")
