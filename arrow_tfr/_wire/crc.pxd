from libc.stdint cimport uint8_t, uint32_t

from .machine cimport crc_inline

# Whether the processor's own instructions are in use: that for CRC-32C, and those of vectors.h.
cdef bint hardware, vectors

cdef uint32_t any_crc(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil


cdef inline uint32_t extend_crc(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil:
    """Feed bytes to the register of a CRC-32C, and return its new value."""
    return crc_inline(crc, p, n) if hardware and n < 240 else any_crc(crc, p, n)


cdef inline uint32_t masked_crc(const uint8_t* p, size_t n) noexcept nogil:
    cdef uint32_t crc = ~extend_crc(0xFFFFFFFFU, p, n)
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8U
