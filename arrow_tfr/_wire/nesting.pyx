"""Finding the messages inside records, making records of messages, and removing fields from records."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from .buffer cimport Buffer, append, content, push, release
from .canonical cimport next_field
from .cursor cimport Cursor, cursor_over, read_range, remaining
from .varint cimport put_varint, varint_size


cdef enum:
    EXAMPLES = 0x0A  # the tags of ExampleListWithContext
    CONTEXT = 0x12


def find_examples(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
                  int64_t[:, ::1] found):
    """Return the start and the end of each example in some ExampleListWithContext records, as int64 pairs.

    For each record, the rows of `found` get the start and the end of its context, and the number of examples
    so far. If a record is no such message, return its index instead.
    """
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), record, value
    cdef Buffer spans = Buffer(NULL, 0, 0)
    cdef Py_ssize_t i, count = starts.shape[0], failed = -1
    cdef int64_t* span = &found[0, 0]
    cdef uint64_t tag = 0
    if found.shape[0] != 3 or not count == ends.shape[0] == found.shape[1]:
        raise ValueError("these arrays are for different numbers of records")
    with nogil:
        for i in range(count):
            found[0, i] = found[1, i] = 0
            if not read_range(whole, starts[i], ends[i], &record):
                failed = i
            while failed < 0 and span != NULL and record.at < record.end:
                if not next_field(&record, 0, &tag, &value) or tag not in (EXAMPLES, CONTEXT):
                    failed = i
                elif tag == CONTEXT:
                    failed = i if found[1, i] else -1
                    found[0, i], found[1, i] = value.at - whole.at, value.end - whole.at
                else:
                    span = <int64_t*>push(&spans, 16)
                    if span != NULL:
                        span[0], span[1] = value.at - whole.at, value.end - whole.at
            if failed >= 0:
                break
            found[2, i] = spans.size // 16
    try:
        if count and span == NULL:
            raise MemoryError
        return failed if failed >= 0 else (<const char*>spans.data)[:spans.size] if spans.size else b""
    finally:
        release(&spans)


def as_fields(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends, uint8_t tag,
              int64_t[::1] bounds):
    """Return the messages end to end, each as a field with this tag. `bounds` gets where each field lies."""
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), message
    cdef Py_ssize_t i, count = starts.shape[0]
    if not count == ends.shape[0] == bounds.shape[0] - 1:
        raise ValueError("these arrays are for different numbers of messages")
    bounds[0] = 0
    for i in range(count):
        if not read_range(whole, starts[i], ends[i], &message):
            raise ValueError("a message lies outside the data")
        bounds[i + 1] = bounds[i] + 1 + varint_size(remaining(&message)) + remaining(&message)
    cdef bytearray fields = bytearray(bounds[count] + 16)  # A varint may be written as a whole word.
    cdef uint8_t* out = fields
    with nogil:
        for i in range(count):
            read_range(whole, starts[i], ends[i], &message)
            out[bounds[i]] = tag
            memcpy(put_varint(out + bounds[i] + 1, remaining(&message)), message.at, remaining(&message))
    del fields[bounds[count]:]
    return fields


def without_fields(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
                   const int64_t[::1] numbers, int64_t[::1] bounds):
    """Return the messages end to end, without the fields that have these numbers, and fill in `bounds`.

    If a message is malformed, return its index instead.
    """
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), message, value
    cdef Buffer kept = Buffer(NULL, 0, 0)
    cdef Py_ssize_t i, n, count = starts.shape[0]
    cdef const uint8_t* start
    cdef uint64_t tag = 0
    if not count == ends.shape[0] == bounds.shape[0] - 1:
        raise ValueError("these arrays are for different numbers of messages")
    bounds[0] = 0
    try:
        for i in range(count):
            if not read_range(whole, starts[i], ends[i], &message):
                return i
            while message.at < message.end:
                start = message.at
                if not next_field(&message, 0, &tag, &value):
                    return i
                for n in range(numbers.shape[0]):
                    if numbers[n] == <int64_t>(tag >> 3):
                        break
                else:
                    if not append(&kept, start, message.at - start):
                        raise MemoryError
            bounds[i + 1] = kept.size
        return content(&kept)
    finally:
        release(&kept)
