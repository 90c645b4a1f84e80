"""A read, from a snapshot and options to record batches."""
