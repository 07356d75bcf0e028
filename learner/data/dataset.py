"""A run's photos and labels as batches on a device: resident where they fit, and streamed where they do not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unsal.learner.data.batches import Batch
from unsal.learner.devices import get_free_bytes, upload_array
from unsal.learner.threads import MAX_THREADS, prefetch_results

type ReadRows = Callable[[Sequence[int], Sequence[str]], dict[str, np.ndarray]]
"""Reads fields of rows: `photo` is uint8 (row, y, x, channel), and maps are float32 (row, [labeller,] y, x)."""

HOST_BYTES = 2**29  # the limit of resident data on a device that shares the host's memory
DEVICE_FRACTION = 0.5  # of a GPU's free memory
LOAD_ROW_COUNT = 32
MAP_LEVELS = 254
# The store holds these fields at this precision, so packing them loses nothing.
PACKED_DTYPES = {
    "photo": torch.uint8,
    "noisy": torch.uint8,
    "refined": torch.uint8,
    "last_prediction": torch.uint8,
    "last_variance": torch.bfloat16,
}


class DeviceDataset:
    """Gives batches of float32 tensors (N, channel, y, x) for rows from 0 to `row_count`."""

    def __init__(self, read_rows: ReadRows, row_count: int, device: torch.device, max_bytes: int | None = None) -> None:
        """`max_bytes` limits the resident fields. By default it follows the device's free memory."""
        self.read_rows, self.row_count, self.device = read_rows, row_count, device
        if max_bytes is None:
            max_bytes = int(DEVICE_FRACTION * get_free_bytes(device)) if device.type == "cuda" else HOST_BYTES
        self.max_bytes = max_bytes
        self._resident: dict[str, Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Another process loads its own tensors."""
        return self.__dict__ | {"_resident": {}}

    def load_fields(self, fields: Iterable[str]) -> bool:
        """Make those of `fields` resident that fit in `max_bytes`, and return whether all do."""
        fields = list(fields)
        for field in fields:
            if field not in self._resident:
                self._load_field(field)
        return all(field in self._resident for field in fields)

    def release_fields(self, fields: Iterable[str]) -> None:
        """Drop resident fields whose source has changed."""
        for field in fields:
            self._resident.pop(field, None)

    def get_batch(self, rows: Sequence[int], fields: Sequence[str]) -> Batch:
        """Return `fields` of `rows`, without waiting for the device."""
        return self._assemble_batch(rows, fields, self._read_streamed(rows, fields))

    def iterate_batches(self, row_batches: Sequence[Sequence[int]], fields: Sequence[str]) -> Iterator[Batch]:
        """Yield `get_batch` of each of `row_batches`. Fields that do not fit are read ahead in a thread."""
        read = partial(self._read_streamed, fields=fields)
        streamed = map(read, row_batches) if self.load_fields(fields) else prefetch_results(read, row_batches)
        return (self._assemble_batch(rows, fields, arrays) for rows, arrays in zip(row_batches, streamed, strict=True))

    def _read_streamed(self, rows: Sequence[int], fields: Sequence[str]) -> dict[str, np.ndarray]:
        return self.read_rows(rows, [field for field in fields if field not in self._resident])

    def _assemble_batch(self, rows: Sequence[int], fields: Sequence[str], arrays: dict[str, np.ndarray]) -> Batch:
        batch = {field: upload_array(array, self.device) for field, array in arrays.items()}
        indices = upload_array(np.asarray(rows), self.device)
        batch |= {field: self._resident[field].index_select(0, indices) for field in fields if field not in batch}
        return {field: unpack_field(field, tensor) for field, tensor in batch.items()}

    def _load_field(self, field: str) -> None:
        def read_packed(rows: Sequence[int]) -> Tensor:
            tensor = torch.from_numpy(self.read_rows(rows, [field])[field])
            dtype = PACKED_DTYPES.get(field, tensor.dtype)
            if dtype == torch.uint8 and tensor.is_floating_point():
                tensor = (tensor * MAP_LEVELS).round()
            return tensor.to(dtype)

        first = read_packed([0])
        if self.row_count * first.nbytes + sum(tensor.nbytes for tensor in self._resident.values()) <= self.max_bytes:
            resident = first.new_empty(self.row_count, *first.shape[1:], device=self.device)
            chunks = prefetch_results(read_packed, batched(range(self.row_count), LOAD_ROW_COUNT), MAX_THREADS)
            for target, chunk in zip(resident.split(LOAD_ROW_COUNT), chunks, strict=True):
                target.copy_(chunk)
            self._resident[field] = resident


def unpack_field(field: str, tensor: Tensor) -> Tensor:
    """Convert packed values, or those of `ReadRows`, to float32 (N, channel, y, x). Photos and maps are in [0, 1]."""
    if field == "photo":
        return tensor.permute(0, 3, 1, 2).contiguous() / 255
    tensor = tensor / MAP_LEVELS if tensor.dtype == torch.uint8 else tensor.float()
    return tensor[:, None] if tensor.ndim == 3 else tensor
