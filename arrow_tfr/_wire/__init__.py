"""The hot loops: CRC-32C, framing, and Example bytes to and from flat buffers.

Nothing here knows Arrow, files or schemas. Output buffers come from an `allocate(size)` that the
caller supplies, and every loop runs without the GIL.
"""
