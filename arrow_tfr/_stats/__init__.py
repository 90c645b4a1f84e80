"""Statistics of the data."""
