# The extension field: field 1000 of a record, which other parsers skip. docs/formats.md describes it.
#
# A record may have the field several times. Each occurrence is a *section*: a version byte, a kind byte, the
# content, and a checksum of those. The checksum is what tells a section from another tool's field 1000.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .crc cimport masked_crc
from .cursor cimport Cursor, read_span, remaining
from .machine cimport load32, store32
from .varint cimport put_varint, varint_size


cdef enum:
    EXTENSION = 8002  # the field's tag, which is the two bytes c2 3e
    VERSION = 1
    SECTION_OVERHEAD = 6  # the version, the kind and the checksum
    CORRECTION_HEAD = 5
    LONGEST_REST = 96  # the most characters in the rest of a decimal


cpdef enum Section:
    CORRECTIONS = 1
    NULLS = 2
    SCHEMA = 3


cdef inline uint32_t section_checksum(const uint8_t* start, const uint8_t* end) noexcept nogil:
    return masked_crc(start, end - start) ^ 0x52465461U


cdef inline bint is_section(Cursor field) noexcept nogil:
    """Tell whether the value of a field 1000 is ours, and is intact."""
    return (remaining(&field) >= SECTION_OVERHEAD
            and section_checksum(field.at, field.end - 4) == load32(field.end - 4))


cdef inline bint read_extension(Cursor* c, Cursor* field) noexcept nogil:
    """Read a field 1000, without checking whose it is."""
    if remaining(c) < 3 or c.at[0] != 0xC2 or c.at[1] != 0x3E:
        return False
    c.at += 2
    return read_span(c, field)


cdef inline Cursor content_of(Cursor section) noexcept nogil:
    return Cursor(section.at + 2, section.end - 4)


cdef inline size_t section_size(size_t content) noexcept nogil:
    """Return the size of a section that has this much content, with its tag and length."""
    return 2 + varint_size(content + SECTION_OVERHEAD) + content + SECTION_OVERHEAD


cdef inline uint8_t* open_section(uint8_t* p, int kind, size_t content) noexcept nogil:
    """Write what comes before a section's content, and return where that content goes."""
    p = put_varint(put_varint(p, EXTENSION), content + SECTION_OVERHEAD)
    p[0], p[1] = VERSION, kind
    return p + 2


cdef inline void close_section(uint8_t* content, uint8_t* end) noexcept nogil:
    store32(end, section_checksum(content - 2, end))


cdef inline uint32_t key_seed(bint in_lists) noexcept nogil:
    """Return the value from which the CRC of a key begins. Its low 16 bits then name the key."""
    return 0 if in_lists else 0xFFFFFFFFU


cdef inline uint32_t value_check(uint32_t crc) noexcept nogil:
    """Cut the CRC of a key and its floats to 23 bits, which are too few to rebuild a float from."""
    return <uint32_t>(crc * 0x9E3779B1U) >> 9


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &value, 8)
    return bits


cdef inline int64_t remainder_of(double exact, float rounded) noexcept nogil:
    """Return what must be added to the bits of the widened float to give those of the double."""
    return bits_of(exact) - bits_of(rounded) if exact == exact else 0


cdef inline double corrected(float rounded, int64_t remainder) noexcept nogil:
    """Undo `remainder_of`. A remainder that would give a double with another rounding is ignored."""
    cdef uint64_t bits = bits_of(rounded) + <uint64_t>remainder
    cdef double exact = 0
    memcpy(&exact, &bits, 8)
    return exact if <float>exact == rounded else <double>rounded
