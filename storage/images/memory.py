"""Checks that an image fits in the available memory, before the kernel would kill the process for it."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from unsal.storage.errors import InputError
from unsal.storage.images.files import UnreadableImage, read_image_size

# Peak memory for a photo, by the kind of result. "scores" includes the prediction that is scored.
BYTES_PER_PIXEL = {"pixels": 10, "map": 16, "binary": 16, "cutout": 26, "classes": 24, "overlay": 26, "scores": 36}
BYTES_PER_PIXEL["webp"] = 36  # any kind, with the encoder's buffers
UNCHECKED_BYTES = 32_000_000  # smaller allocations are not worth reading /proc for
EXCLUSIVE_BYTES = 500_000_000  # larger ones are made by one thread at a time
MAX_THREADS = 8

# torch (CPU; CUDA and MPS), OpenCV and C++ report a failed allocation without a MemoryError.
_ALLOCATION_ERROR = re.compile("DefaultCPUAllocator|out of memory|Insufficient memory|bad_alloc", re.IGNORECASE)
# For cgroup v2 and v1: the controller, the files of the limit and the usage, and the prefix of keys in memory.stat.
_CGROUP_LAYOUTS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_exclusive_lock = threading.RLock()


@contextmanager
def guard_memory(path: Path | str, kind: str) -> Iterator[None]:
    """Raise `UnreadableImage` if the block lacks memory for the image at `path`. `kind` is a key of BYTES_PER_PIXEL."""
    try:
        with reserve_memory(math.prod(read_image_size(path)) * BYTES_PER_PIXEL[kind]):
            yield
    except MemoryError as error:
        raise UnreadableImage.from_memory_error(path, error) from error


@contextmanager
def reserve_memory(byte_count: int) -> Iterator[None]:
    """Raise MemoryError if `byte_count` exceeds the available memory, or if any allocation in the block fails."""
    with ExitStack() as stack:
        if byte_count > UNCHECKED_BYTES and byte_count > min(EXCLUSIVE_BYTES, get_available_bytes() / MAX_THREADS):
            stack.enter_context(_exclusive_lock)
            if byte_count > (available := get_available_bytes()):
                raise MemoryError(f"needs about {byte_count / 1e6:,.0f} MB, and {available / 1e6:,.0f} MB are free")
        try:
            yield
        except InputError:  # quotes file names, which may match the pattern
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or _ALLOCATION_ERROR.search(str(error)):
                raise MemoryError("an allocation failed") from error
            raise


def get_available_bytes(root: Path = Path("/")) -> float:
    """Return the minimum over the machine and the process's cgroups, or infinity without /proc, where swap grows."""
    available = [math.inf]
    with suppress(OSError, KeyError):
        counters = _read_counters(root / "proc/meminfo")
        available.append(1024 * (counters["MemAvailable"] + counters["SwapFree"]))
    with suppress(OSError):
        available += _get_cgroup_available_bytes(root)
    return max(0, min(available))


def _get_cgroup_available_bytes(root: Path) -> Iterator[int]:
    """Yield limit minus usage for each cgroup of the process and each ancestor. The page cache counts as free."""
    groups = dict(line.split(":", 2)[1:] for line in (root / "proc/self/cgroup").read_text().splitlines())
    for controller, limit_name, usage_name, prefix in _CGROUP_LAYOUTS:
        group = Path(groups.get(controller, "").lstrip("/"))
        for directory in (root / "sys/fs/cgroup" / controller / path for path in (group, *group.parents)):
            with suppress(OSError, ValueError, KeyError):  # no such cgroup, or the limit is "max"
                limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
                counters = _read_counters(directory / "memory.stat")
                yield limit - usage + counters[f"{prefix}inactive_file"] + counters[f"{prefix}active_file"]


def _read_counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.MULTILINE)}
