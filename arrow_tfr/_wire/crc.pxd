from libc.stdint cimport uint8_t, uint32_t

from .machine cimport crc_inline

# Whether the processor's own instructions are in use: that for CRC-32C, and those of vectors.h.
cdef bint hardware, vectors

cdef uint32_t any_crc(const uint8_t* p, size_t n) noexcept nogil


cdef inline uint32_t masked_crc(const uint8_t* p, size_t n) noexcept nogil:
    cdef uint32_t crc = ~(crc_inline(p, n) if hardware and n < 240 else any_crc(p, n))
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8U
