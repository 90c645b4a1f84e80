"""Planning and running a read, from a snapshot and options to record batches."""
