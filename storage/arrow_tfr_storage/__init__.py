"""Files on any fsspec filesystem, and the threads that make requests to it. Users import arrow_tfr."""
