"""Recursive listing of a directory, without the files that operating systems and unsal itself create there."""

from dataclasses import dataclass, field
from pathlib import Path

from unsal.storage.datasets.names import has_image_suffix
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url, is_valid_s3_name, list_directory
from unsal.storage.workspace import MARKER_NAMES, RESERVED_NAMES

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin"}


@dataclass(frozen=True)
class Listing:
    """Sorted POSIX paths, relative to the listed directory."""

    image_names: list[str] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # name and reason


def list_files(root: Path) -> Listing:
    """List every file below `root`, following symbolic links except cycles. Raises InputError if it is no directory."""
    if not (is_url(root) or root.is_dir()):
        raise InputError(f"{root} is not a directory" if root.exists() else f"{root} does not exist")
    listing = Listing()
    _visit_directory(root, "", set(), listing)
    return Listing(sorted(listing.image_names), sorted(listing.other_names), sorted(listing.skipped))


def list_images(directory: Path | str) -> list[Path]:
    """Return the sorted paths of the image files below a local `directory`."""
    return [Path(directory, name) for name in list_files(Path(directory)).image_names]


def resolve_links(path: Path) -> Path:
    """Return a local `path` with its symbolic links resolved, or a URL unchanged."""
    return path if is_url(path) else path.resolve()


def _visit_directory(directory: Path, prefix: str, ancestors: set[Path], listing: Listing) -> None:
    if (resolved_path := resolve_links(directory)) in ancestors:
        return
    try:
        children = list_directory(directory)
    except OSError as error:
        listing.skipped.append((prefix or "./", f"cannot be opened ({error.strerror})"))
        return
    is_workspace = any(marker in children for marker in MARKER_NAMES)
    if "zarr.json" in children or (is_workspace and prefix):  # a store or a workspace beside the photos
        return
    for child, is_directory in children.items():
        if child.startswith(".") or child.lower() in _SYSTEM_NAMES or (is_workspace and child in RESERVED_NAMES):
            continue
        name = prefix + child
        if (printable_name := name.encode(errors="replace").decode()) != name:  # no store or CSV file can encode it
            listing.skipped.append((printable_name, "name is not UTF-8"))
        elif is_url(directory) and not is_valid_s3_name(child):
            listing.skipped.append((name, "name that the S3 library does not support"))
        elif is_directory:
            _visit_directory(directory / child, f"{name}/", ancestors | {resolved_path}, listing)
        else:
            (listing.image_names if has_image_suffix(name) else listing.other_names).append(name)
