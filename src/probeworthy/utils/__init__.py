"""Errors, atomic writes, progress, the cache directory and Dask."""
