"""Views whose rows are computed from other rows: reordered, packed, or cut into windows."""
