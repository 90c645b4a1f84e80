"""Conversion between Arrow and Python objects: pandas frames, dicts and NumPy batches."""
