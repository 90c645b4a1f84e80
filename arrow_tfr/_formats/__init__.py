"""The other table formats: CSV, JSON Lines, Parquet and Arrow IPC."""
