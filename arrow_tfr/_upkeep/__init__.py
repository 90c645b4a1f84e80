"""Maintenance of stored data: compacting, deleting, restoring, vacuuming, indexing and verifying."""
