"""Python objects to and from Arrow: pandas frames, dicts and NumPy batches."""
