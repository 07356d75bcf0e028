"""Batches of work on Dask. No other package imports dask."""
