"""TFRecord frames: finding them, verifying them, and putting payloads in and out of them.

A set of records is one buffer with the `starts` and `ends` of the payloads in it.
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from .buffer cimport Buffer, content, new_block, push, release
from .crc cimport masked_crc
from .cursor cimport Cursor, cursor_over, read_bytes, read_range
from .machine cimport copy_bytes, load32, load64, prefetch

# Why a walk stopped.
cpdef enum Stop:
    NEEDS_MORE = 0
    BAD_LENGTH = 1
    TOO_LARGE = 2


cdef inline bint is_header(const Cursor* header) noexcept nogil:
    return masked_crc(header.at, 8) == load32(header.at + 8)


def walk(const uint8_t[::1] data, uint64_t max_size):
    """Follow the frames from the start of `data`, verifying each length.

    Returns the int64 boundaries of the whole frames, why the walk stopped, and the length that the
    frame at the last boundary claims (0 if its header is not all there).
    """
    cdef Cursor c = cursor_over(&data[0], data.shape[0]), part
    cdef Buffer bounds = Buffer(NULL, 0, 0)
    cdef int64_t* bound
    cdef uint64_t ahead, size = 0
    cdef Stop stop = NEEDS_MORE
    with nogil:
        while True:
            bound = <int64_t*>push(&bounds, 8)
            if bound == NULL:
                break
            bound[0] = c.at - &data[0]
            size = 0
            if not read_bytes(&c, HEADER, &part):
                break
            size = load64(part.at)
            if not is_header(&part):
                stop = BAD_LENGTH
                break
            if size > max_size:
                stop = TOO_LARGE
                break
            if not (read_bytes(&c, size, &part) and read_bytes(&c, FOOTER, &part)):
                break
            for ahead in range(4096, 4096 + size if size < 2048 else 0, 64):
                prefetch(c.at, ahead)  # Each header waits for the one before it, so fetch all lines early.
    try:
        if bound == NULL:
            raise MemoryError
        return bounds.data[:bounds.size], stop, size
    finally:
        release(&bounds)


def scan(const uint8_t[::1] data, int64_t start, int64_t stop, uint64_t max_size):
    """Find the whole frames that begin in start..stop, and verify both their checksums in the same pass.

    Returns the int64 starts and ends of their payloads, where the next frame begins, and how many bytes that
    one has if its header is there. None if there is any damage.
    """
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), c, header, payload, footer
    cdef Buffer starts = Buffer(NULL, 0, 0), ends = Buffer(NULL, 0, 0)
    cdef int64_t* first
    cdef int64_t* last
    cdef uint64_t size = 0
    cdef bint is_sound = read_range(whole, start, data.shape[0], &c)
    with nogil:
        while is_sound and start < stop and read_bytes(&c, HEADER, &header):
            size = load64(header.at)
            is_sound = size <= max_size and size >> 62 == 0 and is_header(&header)
            if not (is_sound and read_bytes(&c, size, &payload) and read_bytes(&c, FOOTER, &footer)):
                size += HEADER + FOOTER
                break
            first, last = <int64_t*>push(&starts, 8), <int64_t*>push(&ends, 8)
            is_sound = first != NULL and last != NULL and masked_crc(payload.at, size) == load32(footer.at)
            if is_sound:
                first[0], last[0] = payload.at - whole.at, payload.end - whole.at
                start, size = c.at - whole.at, 0
    try:
        if not is_sound:
            return None
        return content(&starts), content(&ends), start, size
    finally:
        release(&starts)
        release(&ends)


def find_header(const uint8_t[::1] data, Py_ssize_t start):
    """Return the first position from `start` on where a length under 1 TiB matches its checksum, or -1."""
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), header
    with nogil:
        while read_range(whole, start, start + HEADER, &header):
            if load64(header.at) >> 40 == 0 and is_header(&header):
                break
            start += 1
        else:
            start = -1
    return start


def find_damaged(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends):
    """Return the indexes of the payloads that differ from the checksum behind them."""
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), payload, footer
    cdef Py_ssize_t i, count = min(starts.shape[0], ends.shape[0])
    damaged = []
    with nogil:
        for i in range(count):
            if not (read_range(whole, starts[i], ends[i], &payload)
                    and read_range(whole, ends[i], ends[i] + FOOTER, &footer)
                    and masked_crc(payload.at, payload.end - payload.at) == load32(footer.at)):
                with gil:
                    damaged.append(i)
    return damaged


cdef size_t total_size(Cursor whole, const int64_t[::1] starts, const int64_t[::1] ends) except? 0:
    cdef Cursor payload
    cdef size_t total = 0
    cdef Py_ssize_t i
    if starts.shape[0] != ends.shape[0]:
        raise ValueError("starts and ends differ in length")
    for i in range(starts.shape[0]):
        if not read_range(whole, starts[i], ends[i], &payload):
            raise ValueError("a record lies outside its buffer")
        total += payload.end - payload.at
    return total


def frame(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends, allocate):
    """Wrap the payloads in frames. Return those and their int64 boundaries."""
    cdef Py_ssize_t i, count = starts.shape[0]
    cdef size_t size, total = total_size(cursor_over(&data[0], data.shape[0]), starts, ends)
    cdef uint8_t* out = NULL
    cdef int64_t* bounds = NULL
    blocks = (new_block(allocate, total + count * (HEADER + FOOTER), &out),
              new_block(allocate, 8 * (count + 1), &bounds))
    with nogil:
        bounds[0] = 0
        for i in range(count):
            size = ends[i] - starts[i]
            copy_bytes(out + bounds[i] + HEADER, &data[starts[i]], size)
            seal(out + bounds[i], size)
            bounds[i + 1] = bounds[i] + HEADER + size + FOOTER
    return blocks


def join(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends, allocate):
    """Copy the payloads end to end. Return them and their int32 boundaries."""
    cdef Py_ssize_t i, count = starts.shape[0]
    cdef size_t total = total_size(cursor_over(&data[0], data.shape[0]), starts, ends)
    cdef uint8_t* out = NULL
    cdef int32_t* bounds = NULL
    if total > INT32_MAX:
        raise OverflowError("the records do not fit 32-bit offsets")
    blocks = new_block(allocate, total, &out), new_block(allocate, 4 * (count + 1), &bounds)
    with nogil:
        bounds[0] = 0
        for i in range(count):
            copy_bytes(out + bounds[i], &data[starts[i]], ends[i] - starts[i])
            bounds[i + 1] = bounds[i] + (ends[i] - starts[i])
    return blocks
