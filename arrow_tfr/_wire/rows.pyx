"""Records by number: marking where they lie, and picking them out.

*Marks* are rising (record, offset) pairs of frames' beginnings, the last of them the file's end. The records
between two are a *span*, which is read and walked whole, so that wrong marks cannot go unnoticed.
"""

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memmove
from posix.unistd cimport pread

from .buffer cimport Buffer, append, content, release
from .crc cimport masked_crc
from .cursor cimport Cursor, cursor_over, read_bytes, read_range, remaining
from .framing cimport FOOTER, HEADER
from .machine cimport load32, load64


cpdef enum Picked:
    ALL = 0
    MISPLACED = 1  # A span does not hold the frames that its marks say.
    DAMAGED = 2
    TOO_LARGE = 3
    UNREADABLE = 4


def mark(const int64_t[::1] bounds, int64_t record, int64_t base, int shift):
    """Marks for the frames that are the first to begin in a stretch of 1 << shift bytes, but for frame 0."""
    cdef Buffer marks = Buffer(NULL, 0, 0)
    cdef int64_t i
    cdef int64_t[2] pair
    cdef bint has_room = True
    with nogil:
        for i in range(1, bounds.shape[0]):
            if (bounds[i] + base) >> shift != (bounds[i - 1] + base) >> shift:
                pair[0], pair[1] = record + i, bounds[i] + base
                has_room &= append(&marks, <const uint8_t*>&pair[0], 16)
    try:
        if not has_room:
            raise MemoryError
        return content(&marks)
    finally:
        release(&marks)


cdef inline Py_ssize_t span_of(const int64_t[:, ::1] marks, int64_t number) noexcept nogil:
    """For two marks or more. A number outside them gets the first span or the last."""
    cdef Py_ssize_t half, low = 0, count = marks.shape[0] - 1
    while count > 1:
        half = count >> 1
        low += half if marks[low + half, 0] <= number else 0
        count -= half
    return low


def room(const int64_t[:, ::1] marks, const int64_t[::1] numbers, int64_t[::1] spans):
    """Sets the span of each of the rising `numbers`, and returns the size of those spans together."""
    cdef Py_ssize_t i, span = -1
    cdef int64_t size = 0
    if marks.shape[0] < 2 or marks.shape[1] != 2 or spans.shape[0] != numbers.shape[0]:
        raise ValueError("these are not marks and spans")
    with nogil:
        for i in range(numbers.shape[0]):
            if span < 0 or numbers[i] >= marks[span + 1, 0]:
                span = span_of(marks, numbers[i])
                size += marks[span + 1, 1] - marks[span, 1]
            spans[i] = span
    return size


cdef Picked load(int descriptor, Cursor data, int64_t start, size_t size, uint8_t* to) noexcept nogil:
    cdef Py_ssize_t count
    cdef Cursor part
    if descriptor < 0:
        if not read_range(data, start, start + size, &part):
            return MISPLACED
        memcpy(to, part.at, size)
        return ALL
    while size:
        count = pread(descriptor, to, size, start)
        if count > 0:
            to, start, size = to + count, start + count, size - count
        elif count == 0:
            return MISPLACED
        elif errno != EINTR:
            return UNREADABLE
    return ALL


def pick(
    int descriptor, const uint8_t[::1] data, int64_t base, const int64_t[:, ::1] marks,
    const int64_t[::1] numbers, const int64_t[::1] spans, uint64_t max_size,
    uint8_t[::1] out, Py_ssize_t used, int64_t[:, ::1] found, Py_ssize_t first,
):
    """Copies the verified payloads to `out`, from `used` on. rows.pyi has the rest."""
    cdef Cursor c, header, payload, footer, source = cursor_over(&data[0], data.shape[0])
    cdef Py_ssize_t span, i = 0, count = numbers.shape[0]
    cdef int64_t record, offset = 0, size
    cdef Picked status = ALL
    if marks.shape[1] != 2 or spans.shape[0] != count or found.shape[0] != 3 or not (
        0 <= first <= found.shape[1] - count and 0 <= used
    ):
        raise ValueError("these arrays do not belong together")
    with nogil:
        while i < count and status == ALL:
            span = spans[i]
            size = marks[span + 1, 1] - marks[span, 1] if 0 <= span < marks.shape[0] - 1 else -1
            if not 0 <= size <= out.shape[0] - used:
                status = MISPLACED
                break
            record, offset = marks[span, 0], marks[span, 1]
            status = load(descriptor, source, offset - base, size, &out[used])
            c = cursor_over(&out[used], size)
            while status == ALL and record < marks[span + 1, 0]:
                if not (read_bytes(&c, HEADER, &header) and masked_crc(header.at, 8) == load32(header.at + 8)
                        and read_bytes(&c, load64(header.at), &payload) and read_bytes(&c, FOOTER, &footer)):
                    status = MISPLACED
                    break
                size = remaining(&payload)
                if i < count and numbers[i] == record:
                    if <uint64_t>size > max_size or masked_crc(payload.at, size) != load32(footer.at):
                        status = TOO_LARGE if <uint64_t>size > max_size else DAMAGED
                        break
                    if header.at == &out[used]:  # It may stay where it is.
                        used += HEADER
                    else:
                        memmove(&out[used], payload.at, size)
                    found[0, first + i], found[1, first + i], found[2, first + i] = used, used + size, offset
                    used += size + FOOTER
                    i += 1
                record, offset = record + 1, offset + HEADER + size + FOOTER
            if status == ALL and (remaining(&c) or (i < count and spans[i] == span)):
                status = MISPLACED
    return status, used, min(i, count - 1), offset
