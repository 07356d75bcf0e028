"""Encoder outputs on disk, so that each photo is encoded once for each set of weights. This does not import torch."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

MAX_BYTES = 4 * 2**30  # photos beyond this limit are encoded each time
_DIGEST_PATTERN = "[0-9a-f]" * 32


class TokenCache:
    """One file for each photo, keyed by the encoder's weights and the pixels. Any file may be deleted at any time."""

    def __init__(
        self,
        root: Path,
        encode: Callable[[np.ndarray], np.ndarray],
        weights: Iterable[np.ndarray],
        *,
        keep_others: bool = False,
        reserved_bytes: int = 0,
    ) -> None:
        """Delete the tokens of other `weights` unless `keep_others`, and leave `reserved_bytes` of the disk free."""
        self.encode, self.directory = encode, root / _hash_arrays(*weights)
        self.directory.mkdir(parents=True, exist_ok=True)
        if not keep_others:
            clear_token_cache(root, keep=self.directory)
        used_bytes = sum(file.stat().st_size for file in self.directory.iterdir())
        self.free_bytes = min(MAX_BYTES - used_bytes, (shutil.disk_usage(root).free - reserved_bytes) // 2)
        self.keys_by_row: dict[int, str] = {}  # independent of the weights

    def get_tokens(self, square: np.ndarray) -> np.ndarray:
        """Return `encode(square)`."""
        return self._load_or_encode(_hash_arrays(square), lambda: square)

    def get_row_tokens(self, row: int, read_square: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return `encode(read_square(row))`. After the first call for `row`, its photo is read only on a miss."""
        if row not in self.keys_by_row:
            self.keys_by_row[row] = _hash_arrays(read_square(row))
        return self._load_or_encode(self.keys_by_row[row], lambda: read_square(row))

    def _load_or_encode(self, key: str, read_square: Callable[[], np.ndarray]) -> np.ndarray:
        path = self.directory / f"{key}.npy"
        with suppress(OSError, ValueError, EOFError):  # missing, or truncated by a crash
            return np.load(path)
        tokens = self.encode(read_square())
        self.free_bytes -= tokens.nbytes
        if self.free_bytes > 0 and self.directory.exists():
            np.save(path, tokens)
        return tokens


def clear_token_cache(root: Path, *, keep: Path | None = None) -> None:
    """Delete the token files below `root`, except those in `keep`. Any other file stays, with its directory."""
    directories = [directory for directory in root.glob(_DIGEST_PATTERN) if directory != keep]
    for directory in directories:
        for file in directory.glob(f"{_DIGEST_PATTERN}.npy"):
            file.unlink(missing_ok=True)
    for directory in (*directories, root):
        with suppress(OSError):  # not empty
            directory.rmdir()


def _hash_arrays(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
