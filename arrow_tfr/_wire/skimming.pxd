# Stepping over the features that a read of a few columns does not want, by their lengths alone.
#
# Each step needs the length that the one before it has loaded. So four records are stepped through at once,
# which keeps the processor busy while each of them waits.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from .cursor cimport Cursor, read_field, read_range
from .machine cimport load32
from .tags cimport CONTEXT, VALUE


cdef enum:
    LANES = 4
    MAX_STEPS = 64  # one for each bit of `Skimmed.wanted`
    REACH = 264  # how many bytes must be loadable at an entry, whatever its lengths claim


# How far one record has been stepped through. Every entry on the way is listed, wanted or not, because
# a store whose address depends on a key would make the loads after it wait.
cdef struct Skimmed:
    const uint8_t* at  # In the first lane, NULL means that none of the records was skimmed.
    const uint8_t* stop
    uint64_t wanted  # Bit n is set if the key of entry n may be wanted.
    const uint8_t* entries[<int>MAX_STEPS]


cdef inline uint8_t key_mark(size_t size, uint8_t first_byte, uint8_t last_byte) noexcept nogil:
    """Return a one-byte hash of a key. An empty key has VALUE as its first byte and 0 as its last."""
    return last_byte + 9 * (first_byte + 4 * size)


cdef inline bint is_short_entry(const uint8_t* at, const uint8_t* stop, uint8_t* mark) noexcept nogil:
    """Tell whether an entry of under 128 bytes lies between `at` and `stop`, and set its key's mark."""
    cdef size_t size = at[1], key_size = at[3]
    cdef uint32_t after_key = load32(at + 3 + key_size)
    mark[0] = key_mark(key_size, at[4], after_key)
    return (load32(at) & 0x80FF80FFU == 0x000A000AU and at + 2 + size <= stop
            and after_key >> 8 & 0xFFFF == VALUE + ((size - key_size - 4) << 8))


cdef inline const uint8_t* skim(
    const uint8_t* may_be_wanted, const uint8_t* at, const uint8_t* stop, const uint8_t* limit
) noexcept nogil:
    """Step over short entries whose keys cannot be wanted, and return where the next entry begins."""
    cdef uint8_t mark = 0
    while at < stop and limit - at >= REACH and is_short_entry(at, stop, &mark) and not may_be_wanted[mark]:
        at += 2 + at[1]
    return at


cdef inline bint step(
    const uint8_t* may_be_wanted, Skimmed* lane, const uint8_t** at, size_t n
) noexcept nogil:
    """Step over a lane's entry number `n`, and list it. Return False if it is not a short entry."""
    cdef uint8_t mark = 0
    if not is_short_entry(at[0], lane.stop, &mark):
        return False
    lane.entries[n] = at[0]
    lane.wanted |= <uint64_t>may_be_wanted[mark] << n
    at[0] += 2 + at[0][1]
    return True


cdef inline void skim_together(
    const uint8_t* may_be_wanted, Cursor data, const int64_t* starts, const int64_t* ends, size_t available,
    Skimmed* lanes,
) noexcept nogil:
    """Step through the first features of the next LANES records, until one has no more short entries."""
    cdef Cursor record, entries
    cdef size_t i, n = 0
    for i in range(<size_t>LANES):
        if not (i < available and read_range(data, starts[i], ends[i], &record)
                and read_field(&record, CONTEXT, &entries) and data.end - entries.end >= REACH):
            lanes[0].at = NULL
            return
        lanes[i].at, lanes[i].stop, lanes[i].wanted = entries.at, entries.end, 0
    # Separate variables stay in registers, where an array would not.
    cdef const uint8_t* at0 = lanes[0].at
    cdef const uint8_t* at1 = lanes[1].at
    cdef const uint8_t* at2 = lanes[2].at
    cdef const uint8_t* at3 = lanes[3].at
    while (n < MAX_STEPS
           and step(may_be_wanted, &lanes[0], &at0, n) and step(may_be_wanted, &lanes[1], &at1, n)
           and step(may_be_wanted, &lanes[2], &at2, n) and step(may_be_wanted, &lanes[3], &at3, n)):
        n += 1
    lanes[0].at, lanes[1].at, lanes[2].at, lanes[3].at = at0, at1, at2, at3
