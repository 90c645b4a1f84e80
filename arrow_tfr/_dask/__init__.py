"""Reads and writes as Dask graphs."""
