"""Orders of rows that take no memory. Saved loader states and splits rely on these never changing."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from .machine cimport count_bits, leading_zeros, load64, lowest_bit


cdef inline uint64_t scrambled(uint64_t x) noexcept nogil:
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93ULL
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93ULL
    return x ^ (x >> 32)


def permute(int64_t[::1] positions, uint64_t size, uint64_t key):
    """Replace each position by its image under the permutation of range(size) that `key` picks.

    It is a Feistel network on the next power of two, applied until the result is below `size`.
    """
    cdef int bits = max(64 - leading_zeros((size - 1) | 1), 4)
    cdef int low = bits // 2, turn, turns = 3 if bits > 12 else 6
    cdef uint64_t x, a, b, low_mask = (1ULL << low) - 1, high_mask = (1ULL << (bits - low)) - 1
    cdef uint64_t[12] keys
    cdef Py_ssize_t i
    for i in range(positions.shape[0]):
        if <uint64_t>positions[i] >= size or size >> 62:
            raise IndexError("a position lies outside the permutation")
    for turn in range(12):
        keys[turn] = key = scrambled(key + 0x9E3779B97F4A7C15ULL)
    with nogil:
        for i in range(positions.shape[0]):
            x = positions[i]
            while True:
                a, b = x >> low, x & low_mask
                for turn in range(turns):
                    a = (a + scrambled(b ^ keys[2 * turn])) & high_mask
                    b = (b + scrambled(a ^ keys[2 * turn + 1])) & low_mask
                x = a << low | b
                if x < size:
                    break
            positions[i] = x


def select(const uint8_t[::1] bits, const int64_t[::1] before, int64_t[::1] positions):
    """Replace each n by the place of the n-th set bit. `before` counts the set bits before each 64 bytes."""
    cdef Py_ssize_t i, at, half, count
    cdef int64_t left = 0
    cdef uint64_t word = 0
    with nogil:
        for i in range(positions.shape[0] if before.shape[0] else 0):
            at, count = 0, before.shape[0]
            while count > 1:
                half = count >> 1
                at += half if before[at + half] <= positions[i] else 0
                count -= half
            left, at = positions[i] - before[at], 64 * at
            while at + 8 <= bits.shape[0] and count_bits(load64(&bits[at])) <= left:
                left, at = left - count_bits(load64(&bits[at])), at + 8
            if left < 0 or at + 8 > bits.shape[0]:
                with gil:
                    raise IndexError("there are not so many bits")
            word = load64(&bits[at])
            for _ in range(left):
                word &= word - 1
            positions[i] = 8 * at + lowest_bit(word)
