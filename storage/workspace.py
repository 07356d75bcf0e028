"""The layout of a workspace, and the lock that allows it one writer."""

import json
import re
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from unsal.storage.atomic import write_atomically
from unsal.storage.digests import compute_fingerprint
from unsal.storage.errors import InputError, WorkspaceBusyError
from unsal.storage.locations import is_file, is_url, list_directory, parse_local_path, parse_location

STORE_NAME, STORE_URL_NAME = MARKER_NAMES = ("store.zarr", "store.address")  # a workspace has one of them
CORRECTIONS_NAME = "unsal-corrections"  # prefixed, since an existing workspace may hold a user's `corrections`
DIRECTORY_NAMES = ("masks", "report", "runs", "cache", "sample", "mlartifacts", CORRECTIONS_NAME)
RESERVED_NAMES = (*MARKER_NAMES, *DIRECTORY_NAMES, "mlflow.db")
MANIFEST_FILENAME = ".manifest.json"  # in each `masks/<run>/`
ROUND_FILENAME = re.compile(r"round-\d+\.(safetensors|checkpoint|partial)")  # in runs/<run>/
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")  # of `write_atomically`
_ZARR_TEMPORARY_NAME = re.compile(r"(\d+|c|zarr)\.[0-9a-f]{32}\.partial")


class _ChildPath:
    """A property of a workspace whose value is `root / name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, workspace: Workspace, owner: type) -> Path:
        return workspace.root / self.name


@dataclass(frozen=True)
class Workspace:
    root: Path
    store_url: str | None = None  # if the store is on S3

    runs = _ChildPath("runs")
    masks = _ChildPath("masks")
    latest_masks = _ChildPath("masks/latest")
    corrections = _ChildPath(CORRECTIONS_NAME)
    report = _ChildPath("report")
    cache = _ChildPath("cache")
    sample = _ChildPath("sample")
    digest_cache = _ChildPath(".digests.json")
    result_cache = _ChildPath(".receipt.json")
    mlflow_database = _ChildPath("mlflow.db")
    mlflow_artifacts = _ChildPath("mlartifacts")

    @classmethod
    def from_path(cls, path: str | Path, store_url: str | None = None) -> Workspace:
        """Validate a workspace without creating it. Raises InputError if using it could overwrite other files."""
        if is_url(path):
            raise InputError(f"The workspace must be a local directory. Its store can be on S3: --set store={path}")
        root = parse_local_path(path).resolve()
        if any(map(Path.is_file, (root, *root.parents))):
            raise InputError(f"The workspace must be a directory, but {path} is or lies under a file")
        url_file = root / STORE_URL_NAME
        saved_url = url_file.read_text(encoding="utf-8").strip() if url_file.exists() else None
        workspace = cls(root, saved_url or store_url)
        if not workspace.exists:
            for name in DIRECTORY_NAMES:
                if (root / name).exists():
                    raise InputError(f"{path} is not a workspace and already contains '{name}': choose a new directory")
        elif store_url and store_url != saved_url:
            current_store = saved_url or root / STORE_NAME
            raise InputError(f"{path} has its store at {current_store}: for {store_url}, choose a new workspace")
        if (store_url or not saved_url) and _is_foreign_store(workspace.store):
            raise InputError(f"{workspace.store} is not a store of unsal's: choose a new directory")
        return workspace

    @property
    def exists(self) -> bool:
        return any((self.root / name).exists() for name in MARKER_NAMES)

    @property
    def store(self) -> Path:
        return parse_location(self.store_url) if self.store_url else self.root / STORE_NAME

    def get_model_path(self, run_name: str) -> Path:
        return self.runs / run_name / "model.safetensors"

    def get_page_path(self, name: str) -> Path:
        return self.report / f"{name}.html"

    def lock(self) -> AbstractContextManager[object]:
        """Acquire the lock for a `with` block, or raise WorkspaceBusyError. It ends if the process dies."""
        try:
            return FileLock(self.root / ".lock", timeout=0).acquire()
        except Timeout:
            message = f"Another unsal job is writing to {self.root}: wait, or use another workspace"
            raise WorkspaceBusyError(message) from None

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Create the workspace if it is missing, and hold its lock and, for a store on S3, the store's lease."""
        (self.root if self.store_url else self.store).mkdir(parents=True, exist_ok=True)
        with self.lock(), ExitStack() as stack:
            if self.store_url:
                from unsal.storage.store.lease import hold_lease

                stack.enter_context(hold_lease(self.store, compute_fingerprint(socket.gethostname(), str(self.root))))
                with write_atomically(self.root / STORE_URL_NAME) as temporary_path:
                    temporary_path.write_text(self.store_url, encoding="utf-8")
            self._remove_temporary_files()
            yield

    def _remove_temporary_files(self) -> None:
        """Remove the temporary files that a killed writer left."""
        patterns = dict.fromkeys((self.runs, self.masks, self.corrections), _TEMPORARY_NAME)
        for directory, pattern in (patterns | {self.root / STORE_NAME: _ZARR_TEMPORARY_NAME}).items():
            for path in directory.rglob("*"):
                if pattern.fullmatch(path.name) and (path.is_file() or path.is_symlink()):
                    path.unlink()


def _is_foreign_store(store: Path) -> bool:
    """Return whether `store` holds data that unsal did not write. unsal's first file in it is the root `zarr.json`."""
    if is_file(store / "zarr.json"):
        try:
            return "unsal_format" not in json.loads((store / "zarr.json").read_bytes()).get("attributes", {})
        except ValueError:
            return True
    if is_file(store):
        return True
    return (is_url(store) or store.exists()) and any(not name.endswith(".partial") for name in list_directory(store))
