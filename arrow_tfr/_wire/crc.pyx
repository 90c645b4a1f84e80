"""CRC-32C as TFRecord masks it: in hardware where the processor has it, else by table."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from .machine cimport crc_one_lane, crc_three_lanes, has_crc_instruction, load64, vector_bits


# Advances a CRC over `size` zero bytes, which is how the results of parallel lanes are joined.
cdef struct Lane:
    size_t size
    uint32_t shift[4][256]


cdef uint32_t TABLE[8][256]
cdef Lane LANES[2]


cdef void build_tables() noexcept:
    cdef uint32_t crc
    cdef size_t i, k, lane
    for i in range(256):
        crc = i
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78U if crc & 1 else 0U)
        TABLE[0][i] = crc
    for k in range(1, 8):
        for i in range(256):
            TABLE[k][i] = (TABLE[k - 1][i] >> 8) ^ TABLE[0][TABLE[k - 1][i] & 255]

    cdef uint8_t zeros[1024]
    for i in range(1024):
        zeros[i] = 0
    LANES[0].size = 1024
    LANES[1].size = 80
    for lane in range(2):
        for k in range(4):
            for i in range(256):
                LANES[lane].shift[k][i] = by_table(i << (8 * k), zeros, LANES[lane].size)


cdef uint32_t by_table(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil:
    cdef uint64_t word
    cdef size_t k
    while n >= 8:
        word = load64(p) ^ crc
        crc = 0
        for k in range(8):
            crc ^= TABLE[7 - k][(word >> (8 * k)) & 255]
        p += 8
        n -= 8
    for k in range(n):
        crc = (crc >> 8) ^ TABLE[0][(crc ^ p[k]) & 255]
    return crc


cdef inline uint32_t shifted(const Lane* lane, uint32_t crc) noexcept nogil:
    """Advance a CRC over as many zero bytes as a lane has."""
    return (lane.shift[0][crc & 255] ^ lane.shift[1][(crc >> 8) & 255]
            ^ lane.shift[2][(crc >> 16) & 255] ^ lane.shift[3][crc >> 24])


cdef uint32_t in_lanes(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil:
    """Compute a CRC with the processor's instruction, over three parts of the data at once."""
    cdef uint32_t parts[3]
    cdef const Lane* lane
    cdef int i
    for i in range(2):
        lane = &LANES[i]
        while n >= 3 * lane.size:
            parts[0] = crc
            crc_three_lanes(parts, p, lane.size)
            crc = shifted(lane, shifted(lane, parts[0]) ^ parts[1]) ^ parts[2]
            p += 3 * lane.size
            n -= 3 * lane.size
    return crc_one_lane(crc, p, n)


cdef uint32_t any_crc(uint32_t crc, const uint8_t* p, size_t n) noexcept nogil:
    return in_lanes(crc, p, n) if hardware else by_table(crc, p, n)


def checksum(const uint8_t[::1] data):
    """Return the masked CRC-32C of `data`."""
    return masked_crc(&data[0], data.shape[0])


def use_hardware(bint wanted, int widest=512):
    """Turn the processor's own instructions on or off, for tests. Return whether they are now in use."""
    global hardware, vectors
    hardware, vectors = wanted and has_crc_instruction(), min(vector_bits(), widest) if wanted else 0
    return hardware


build_tables()
use_hardware(True)
