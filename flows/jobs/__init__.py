"""A validated request and what it needs: run identity, result cache, disk space and the Dask cluster."""
