"""File access on any fsspec filesystem, and the threads for its requests. Users import arrow_tfr instead."""
