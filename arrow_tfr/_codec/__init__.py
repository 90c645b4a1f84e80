"""Conversion between Arrow columns and the buffers of the Cython core, and inference of schemas."""
