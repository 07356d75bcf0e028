"""Content hashes, which identify work that is already done."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from unsal.storage.atomic import write_atomically
from unsal.storage.locations import is_url, read_file_signature

DIGEST_LENGTH = 24
READ_THREADS = 8
TIMESTAMP_RESOLUTION_SECONDS = 2  # the coarsest of any file system: a newer file can change and keep its signature

_cache: dict[str, list[str]] = {}  # path -> [signature, digest]


def compute_digest(content: bytes) -> str:
    """Return the truncated SHA-256 of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the file's truncated SHA-256 in hexadecimal, cached by file signature. Raises OSError if unreadable."""
    signature = read_file_signature(path)
    cached_signature, digest = _cache.get(str(path), (None, ""))
    if cached_signature != signature:
        is_cacheable = is_url(path) or abs(time.time() - path.stat().st_ctime) > TIMESTAMP_RESOLUTION_SECONDS
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
        if is_cacheable:
            _cache[str(path)] = [signature, digest]
    return digest


def try_compute_file_digest(path: Path) -> str | None:
    """Return the file's digest, or None if the file cannot be read."""
    with suppress(OSError):
        return compute_file_digest(path)
    return None


def compute_file_digests(paths: Iterable[Path]) -> Iterator[str | None]:
    """Yield the digest of each file in order, or None if it cannot be read. Files are read in parallel threads."""
    with ThreadPoolExecutor(READ_THREADS) as pool:
        yield from pool.map(try_compute_file_digest, paths)


def load_digest_cache(cache_path: Path) -> None:
    """Add the entries of a saved cache to this process's cache. A missing or corrupt file is ignored."""
    with suppress(OSError, ValueError):
        _cache.update(json.loads(cache_path.read_bytes()) | _cache)


def save_digest_cache(cache_path: Path, paths: Iterable[Path]) -> None:
    """Save the cached digests of `paths`, so that the next process need not read those files."""
    with write_atomically(cache_path) as temporary_path:
        temporary_path.write_text(json.dumps({key: _cache[key] for key in map(str, paths) if key in _cache}))


def compute_fingerprint(*parts: object) -> str:
    """Return the truncated SHA-256 of JSON-serialisable values, in hexadecimal."""
    return compute_digest(json.dumps(parts, sort_keys=True).encode())
