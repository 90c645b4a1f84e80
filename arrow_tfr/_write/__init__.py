"""Writing: data into blocks of frames, and those into a destination."""
