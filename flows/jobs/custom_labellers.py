"""Custom labellers: functions in the user's Python files, and directories of precomputed maps."""

import re
import runpy
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from unsal.flows.config.settings import FUNCTION_SOURCE
from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.locations import is_url, parse_location

RANGE_TOLERANCE = 1e-4  # by which a map's values may lie outside [0, 1]


class CustomLabellers:
    """The labellers of the setting `own_labellers`, each named after its function or directory."""

    def __init__(self, sources: Sequence[str]) -> None:
        """Raise InputError for a source that cannot be loaded, or whose name is a duplicate."""
        self.functions: dict[str, tuple[str, str]] = {}  # file and function name
        self.directories: dict[str, Path] = {}
        for source in sources:
            match = FUNCTION_SOURCE.fullmatch(source)
            name = re.sub(r"\W+", "_", match[2] if match else parse_location(source).name).lower()
            if name in self.names:
                raise InputError(f"Two of own_labellers would be called {name}: rename a function or a directory")
            if match:
                self.functions[name] = match[1], match[2]
                _load_function(*self.functions[name])
            elif is_url(directory := parse_location(source)) or directory.is_dir():
                self.directories[name] = directory
            else:
                raise InputError(
                    f"Setting own_labellers takes FILE.py:FUNCTION or a directory of maps, and {source} is neither"
                )

    @property
    def names(self) -> list[str]:
        return [*self.functions, *self.directories]

    def compute_versions(self) -> list[str]:
        """Return the names and the digests of the functions' files. Precomputed maps are digested per photo instead."""
        return [*self.names, *(compute_file_digest(Path(file)) for file, _ in self.functions.values())]

    def compute_maps(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Return each function's 2-D float32 map in [0, 1] for RGB uint8 `pixels`. Raise InputError if one fails."""
        maps = {}
        for name, (file, function_name) in self.functions.items():
            function, subject = _load_function(file, function_name), f"Labeller {file}:{function_name}"
            try:
                result = function(pixels.copy())
            except (Exception, SystemExit) as error:
                raise InputError(f"{subject} failed with {_format_error(error, file)}") from error
            if description := _describe_invalid_map(result):
                raise InputError(
                    f"{subject} returned {description}: "
                    "it must return a 2-D NumPy array of uint8, or of floats from 0 to 1"
                )
            maps[name] = (result.astype(np.float32) / (255 if result.dtype == np.uint8 else 1)).clip(0, 1)
        return maps


def _describe_invalid_map(result: object) -> str | None:
    if not isinstance(result, np.ndarray):
        return f"a {type(result).__name__}"
    if result.ndim != 2 or not result.size or result.dtype.kind not in "buif":
        return f"{result.dtype} of shape {result.shape}"
    if result.dtype != np.uint8 and not -RANGE_TOLERANCE <= result.min() <= result.max() <= 1 + RANGE_TOLERANCE:
        return f"{result.dtype} from {result.min():g} to {result.max():g}"
    return None


def _load_function(file: str, name: str) -> Callable[[np.ndarray], np.ndarray]:
    if not Path(file).is_file():
        raise InputError(f"Setting own_labellers names no file: {file}")
    try:
        namespace = _execute_file(file, compute_file_digest(Path(file)))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {file}: {_format_error(error, file)}") from error
    if not callable(namespace.get(name)):
        raise InputError(f"{file} has no function called {name}")
    return namespace[name]


@cache
def _execute_file(file: str, digest: str) -> dict[str, Any]:
    """Return the globals of `file`. `digest` is only a cache key, so that an edited file is executed again."""
    return runpy.run_path(file)


def _format_error(error: BaseException, file: str) -> str:
    """Return `error` as one line, with its last line number in `file`, because the command shows no traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}: {' '.join(str(error).split())}" + (f" (line {lines[-1]})" if lines else "")
