from libc.stdint cimport uint8_t, uint32_t

from .machine cimport crc_inline

cdef bint hardware  # whether the processor's own instruction for CRC-32C is in use
cdef int vectors  # the width in bits of the vectors that are in use, or 0

cdef uint32_t any_crc(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil


cdef inline uint32_t extend_crc(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil:
    """Feed bytes to the register of a CRC-32C, and return its new value."""
    return crc_inline(crc, p, n) if hardware and n < 240 else any_crc(crc, p, n)


cdef inline uint32_t masked_crc(const uint8_t* p, size_t n) noexcept nogil:
    cdef uint32_t crc = ~extend_crc(0xFFFFFFFFU, p, n)
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8U
