"""Photo and mask directories, the workspace and its zarr store."""
