"""Paths and shard specs, compression, frames in files, manifests and commits, on fsspec. Private."""
