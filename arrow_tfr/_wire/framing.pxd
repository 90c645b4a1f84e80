from libc.stdint cimport uint8_t

from .crc cimport masked_crc
from .machine cimport store32, store64


cdef enum:
    HEADER = 12  # the length and its checksum
    FOOTER = 4  # the payload's checksum


cdef inline void seal(uint8_t* frame, size_t size) noexcept nogil:
    """Write header and footer around the `size` payload bytes at frame + HEADER."""
    store64(frame, size)
    store32(frame + 8, masked_crc(frame, 8))
    store32(frame + HEADER + size, masked_crc(frame + HEADER, size))
