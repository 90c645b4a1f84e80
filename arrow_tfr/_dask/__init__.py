"""Reads and writes as Dask graphs, built with Dask's public API alone."""
