"""The hot loops: CRC-32C, framing, and Example bytes to and from flat buffers.

Nothing here knows files or schemas, and of Arrow only its C data interface. Output buffers come from an
`allocate(size)` that the caller supplies, and every loop but those over Python objects runs without the GIL.
"""
