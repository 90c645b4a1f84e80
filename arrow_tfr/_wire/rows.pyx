"""Records by number: marking where they lie, and picking them out.

*Marks* are rising (record, offset) pairs of frames' beginnings, the last of them the file's end. The records
between two are a *span*, which is read and walked whole, so that wrong marks cannot go unnoticed.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove

from .buffer cimport Buffer, append, content, release
from .crc cimport masked_crc
from .cursor cimport Cursor, cursor_over, read_bytes, read_range, remaining
from .framing cimport FOOTER, HEADER
from .machine cimport load32, load64, read_at


cpdef enum Picked:
    ALL = 0
    MISPLACED = 1  # A span does not hold the frames that its marks say.
    DAMAGED = 2
    TOO_LARGE = 3
    UNREADABLE = 4


def mark(const int64_t[::1] bounds, int64_t record, int64_t base, int shift):
    """Return a mark for the first frame in each stretch of 1 << shift bytes, other than frame 0."""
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
    """Find the span of a record among two marks or more. A number outside them gets the first or the last."""
    cdef Py_ssize_t half, low = 0, count = marks.shape[0] - 1
    # Among records of like sizes, a guess saves the search its cache misses.
    cdef double share = <double>number / max(<double>marks[count, 0], 1.0)
    cdef Py_ssize_t guess = <Py_ssize_t>(min(max(share, 0.0), 1.0) * count)
    cdef Py_ssize_t first = max(guess - 8, 0), last = min(guess + 8, count)
    if marks[first, 0] <= number < marks[last, 0]:
        low, count = first, last - first
    while count > 1:
        half = count >> 1
        low += half if marks[low + half, 0] <= number else 0
        count -= half
    return low


def room(const int64_t[:, ::1] marks, const int64_t[::1] numbers, int64_t[::1] spans):
    """Set the span of each of the rising `numbers`, and return the size of those spans together."""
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
    """Copy a range of bytes from an open file or, if `descriptor` is -1, from `data`."""
    cdef Py_ssize_t count
    cdef Cursor part
    if descriptor < 0:
        if not read_range(data, start, start + size, &part):
            return MISPLACED
        memcpy(to, part.at, size)
        return ALL
    while size:
        count = read_at(descriptor, to, size, start)
        if count <= 0:
            return UNREADABLE if count else MISPLACED
        to, start, size = to + count, start + count, size - count
    return ALL


def fill(int descriptor, uint8_t[::1] buffer, int64_t start):
    """Fill a buffer that is not empty from a position in an open file, and tell whether that succeeded."""
    cdef Picked result
    cdef Cursor nothing = cursor_over(&buffer[0], 0)
    with nogil:
        result = load(descriptor, nothing, start, buffer.shape[0], &buffer[0])
    return result == ALL


# Where picked payloads go, and how far that has come.
cdef struct Target:
    uint8_t* out
    int64_t room, used
    int64_t* starts
    int64_t* ends
    int64_t* offsets
    Py_ssize_t done
    int64_t offset  # of the frame that is being read


cdef Picked walk(
    int descriptor, Cursor source, int64_t base, const int64_t[:, ::1] marks, const int64_t* numbers,
    const int64_t* spans, Py_ssize_t count, uint64_t max_size, Target* t,
) noexcept nogil:
    """Load each wanted span, check its frames against its marks, and keep the wanted payloads."""
    cdef Cursor c, header, payload, footer
    cdef int64_t span, record, size
    cdef Picked status
    while t.done < count:
        span = spans[t.done]
        size = marks[span + 1, 1] - marks[span, 1] if 0 <= span < marks.shape[0] - 1 else -1
        if not 0 <= size <= t.room - t.used:
            return MISPLACED
        t.offset = marks[span, 1]
        status = load(descriptor, source, t.offset - base, size, t.out + t.used)
        if status != ALL:
            return status
        c = cursor_over(t.out + t.used, size)
        for record in range(marks[span, 0], marks[span + 1, 0]):
            if not (read_bytes(&c, HEADER, &header) and masked_crc(header.at, 8) == load32(header.at + 8)
                    and read_bytes(&c, load64(header.at), &payload) and read_bytes(&c, FOOTER, &footer)):
                return MISPLACED
            size = remaining(&payload)
            if t.done < count and numbers[t.done] == record:
                if <uint64_t>size > max_size:
                    return TOO_LARGE
                if masked_crc(payload.at, size) != load32(footer.at):
                    return DAMAGED
                if header.at == t.out + t.used:  # It may stay where it is.
                    t.used += HEADER
                else:
                    memmove(t.out + t.used, payload.at, size)
                t.starts[t.done], t.ends[t.done], t.offsets[t.done] = t.used, t.used + size, t.offset
                t.used += size + FOOTER
                t.done += 1
            t.offset += HEADER + size + FOOTER
        if remaining(&c) or (t.done < count and spans[t.done] == span):
            return MISPLACED
    return ALL


def pick(
    int descriptor, const uint8_t[::1] data, int64_t base, const int64_t[:, ::1] marks,
    const int64_t[::1] numbers, const int64_t[::1] spans, uint64_t max_size,
    uint8_t[::1] out, Py_ssize_t used, int64_t[:, ::1] found, Py_ssize_t first,
):
    """Copy the verified payloads of some records to `out`. rows.pyi describes the arguments."""
    cdef Py_ssize_t count = numbers.shape[0]
    cdef Cursor source = cursor_over(&data[0], data.shape[0])
    cdef Picked status
    if marks.shape[1] != 2 or spans.shape[0] != count or found.shape[0] != 3 or not (
        0 <= first <= found.shape[1] - count and 0 <= used
    ):
        raise ValueError("these arrays do not belong together")
    cdef Target t = Target(
        &out[0], out.shape[0], used, &found[0, first], &found[1, first], &found[2, first], 0, 0
    )
    with nogil:
        status = walk(descriptor, source, base, marks, &numbers[0], &spans[0], count, max_size, &t)
    return status, t.used, min(t.done, count - 1), t.offset


def payload_of(int descriptor, const int64_t[:, ::1] marks, int64_t number, uint64_t max_size):
    if marks.shape[0] < 2 or marks.shape[1] != 2:
        raise ValueError("these are not marks")
    cdef int64_t start = 0, end = 0, offset = 0, span = span_of(marks, number)
    cdef int64_t size = max(marks[span + 1, 1] - marks[span, 1], 0)
    cdef Target t = Target(<uint8_t*>malloc(size + 1), size, 0, &start, &end, &offset, 0, 0)
    cdef Picked status
    if t.out == NULL:
        raise MemoryError
    try:
        with nogil:
            status = walk(descriptor, cursor_over(t.out, 0), 0, marks, &number, &span, 1, max_size, &t)
        return (<const char*>t.out)[start:end] if status == ALL else None
    finally:
        free(t.out)
