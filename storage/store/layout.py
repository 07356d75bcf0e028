"""The zarr store's format: its version, and an array layout that xarray reads without unsal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from unsal.storage.errors import InputError
from unsal.storage.locations import S3_OPTIONS, is_file, is_url, parse_location

type Compressor = Literal["zstd", "lz4"]

FORMAT_VERSION = 1
SHARD_SIZE = 32  # photos per file; a writer always writes a whole shard
MAP_SCALE = 254  # the stored value for a saliency of 1
MAP_FILL_VALUE = 255  # for maps that are not computed yet; xarray reads it as NaN
LONG_NAMES = {  # of the arrays of `labels` and of a run; xarray labels its plots with them
    **{name: name for name in ("image", "digest", "split", "height", "width", "round", "labeller", "photo")},
    **{name: name for name in ("trust", "confidence", "area", "change", "agreement", "degenerate")},
    "y": "y from the bottom",
    "x": "x",
    "noisy": "noisy saliency",
    "refined": "refined label",
    "prediction": "predicted saliency",
    "variance": "variance",
    "mean_variance": "mean variance",
    "kl": "KL divergence",
    "truth": "true mask",
}


def open_or_create_store(location: str | Path) -> zarr.Group:
    """Open the store for writing, creating it if it is missing."""
    if not is_file((path := parse_location(location)) / "zarr.json"):
        zarr.create_group(**_get_store_arguments(path), attributes={"unsal_format": FORMAT_VERSION})
    return open_store(location, writable=True)


def open_store(location: str | Path, *, writable: bool = False) -> zarr.Group:
    """Return the root group. Raises InputError if the store is missing or has another format version."""
    if not is_file((path := parse_location(location)) / "zarr.json"):
        raise InputError(f"There is no store at {path}: run 'unsal label' or 'unsal run' first")
    root = zarr.open_group(**_get_store_arguments(path), mode="r+" if writable else "r", use_consolidated=False)
    if (version := root.attrs.get("unsal_format")) != FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this unsal reads {FORMAT_VERSION}: upgrade unsal")
    return root


def _get_store_arguments(path: Path) -> dict[str, Any]:
    """Pass a local path as a `Path`: zarr parses a string as a URL, and would truncate it at `#` or `?`."""
    return {"store": str(path), "storage_options": dict(S3_OPTIONS)} if is_url(path) else {"store": path}


def get_array(group: zarr.Group, name: str) -> zarr.Array:
    """Return the array, set to write empty chunks: detecting them takes longer than compressing them."""
    return cast(zarr.Array, group[name]).with_config({"write_empty_chunks": True})


def get_label_attributes(name: str) -> dict[str, Any]:
    """Return the attributes with which xarray labels the array `name` in a plot."""
    return {"long_name": LONG_NAMES.get(name, name)} | ({"units": "pixels"} if name in ("y", "x") else {})


def compute_grid_coordinates(height: int, width: int) -> dict[str, np.ndarray]:
    """Return `y` and `x`. `y` decreases along the rows, since xarray draws its largest value at the top."""
    return {"y": np.arange(height, dtype=np.int32)[::-1], "x": np.arange(width, dtype=np.int32)}


def create_image_array(
    group: zarr.Group,
    name: str,
    sizes: dict[str, int],
    dtype: str,
    codec: Compressor = "zstd",
    attributes: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Create an array with a chunk per photo and round, and a file per shard. `sizes` is keyed by dimension name."""
    if not any(array.ndim > 2 for array in group.array_values()):  # the group's first, so its coordinates are missing
        for dimension, values in compute_grid_coordinates(sizes["y"], sizes["x"]).items():
            create_column(group, dimension, dimension, values.dtype, values)
    group.create_array(
        name,
        shape=tuple(sizes.values()),
        dimension_names=tuple(sizes),
        dtype=dtype,
        chunks=tuple(1 if dimension in ("image", "round") else size for dimension, size in sizes.items()),
        shards=tuple({"image": SHARD_SIZE, "round": 1}.get(dimension, size) for dimension, size in sizes.items()),
        compressors=BloscCodec(cname=codec, clevel=1, shuffle="noshuffle" if dtype == "uint8" else "shuffle"),
        attributes=get_label_attributes(name) | (attributes or {}),
        **options,
    )


def create_map_array(group: zarr.Group, name: str, sizes: dict[str, int]) -> None:
    """Create a uint8 array for the output of `encode_map`, which xarray decodes to floats."""
    attributes = {"scale_factor": 1 / MAP_SCALE, "_FillValue": MAP_FILL_VALUE}
    create_image_array(group, name, sizes, "uint8", fill_value=MAP_FILL_VALUE, attributes=attributes)


def create_column(
    group: zarr.Group, name: str, dimension: str, dtype: Any, values: Sequence[Any] | np.ndarray = ()
) -> None:
    """Create or overwrite a one-dimensional array along `dimension`, such as a coordinate."""
    column = group.create_array(
        name,
        shape=(len(values),),
        chunks=(2**16,),
        dtype=dtype,
        dimension_names=(dimension,),
        attributes=get_label_attributes(name),
        overwrite=True,
    )
    column[:] = np.asarray(values, dtype=column.dtype)


def read_column(group: zarr.Group, name: str) -> list[Any]:
    return np.asarray(get_array(group, name)[:]).tolist()


def write_column(column: zarr.Array, values: Sequence[Any] | np.ndarray) -> None:
    column.resize((len(values),))
    column[:] = np.asarray(values, dtype=column.dtype)


def encode_map(saliency_map: np.ndarray) -> np.ndarray:
    """Quantise floats in [0, 1] to uint8 in [0, MAP_SCALE]."""
    return (saliency_map * np.float32(MAP_SCALE) + np.float32(0.5)).astype(np.uint8)


def decode_map(stored: np.ndarray) -> np.ndarray:
    """Convert the output of `encode_map` to float32 in [0, 1], with NaN for the fill value."""
    saliency_map = stored / np.float32(MAP_SCALE)
    if stored.size and stored.max() == MAP_FILL_VALUE:
        saliency_map[stored == MAP_FILL_VALUE] = np.nan
    return saliency_map


def list_shards(photo_count: int) -> list[range]:
    """Return the row indices of each shard."""
    return [range(start, min(start + SHARD_SIZE, photo_count)) for start in range(0, photo_count, SHARD_SIZE)]


def read_rows(array: zarr.Array, rows: Sequence[int], *leading_indices: int) -> np.ndarray:
    """Return `array[*leading_indices, rows]` without zarr's fancy indexing, which indexes every pixel of a shard."""
    if list(rows) == list(range(rows[0], rows[0] + len(rows))):
        selection: tuple[int | slice, ...] = (*leading_indices, slice(rows[0], rows[0] + len(rows)))
        return np.asarray(array[selection])
    return np.stack([np.asarray(array[*leading_indices, int(row)]) for row in rows])
