"""Making sections of the extension field, and finding the one that holds a file's schema."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from . cimport canonical

from .crc cimport masked_crc
from .cursor cimport Cursor, cursor_over, read_range, remaining
from .tags cimport CONTEXT, ENTRY, FEATURE_LISTS


def section(int kind, bytes content not None):
    """Return a whole field 1000 with this content. It can be appended to any record."""
    cdef size_t size = len(content)
    cdef bytearray field = bytearray(section_size(size))
    cdef uint8_t* start = open_section(field, kind, size)
    memcpy(start, <const char*>content, size)
    close_section(start, start + size)
    return bytes(field)


def find_schemas(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends):
    """Return the record's index, the field's start and end, and the content, for each schema section."""
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), record, value
    cdef const uint8_t* start
    cdef uint64_t tag = 0
    cdef Py_ssize_t i
    found = []
    with nogil:
        for i in range(min(starts.shape[0], ends.shape[0])):
            if not read_range(whole, starts[i], ends[i], &record):
                break
            while record.at < record.end:
                start = record.at
                if not canonical.next_field(&record, 0, &tag, &value):
                    break
                if (tag == EXTENSION and remaining(&value) > 2 and value.at[0] == VERSION
                        and value.at[1] == SCHEMA and is_section(value)):
                    value = content_of(value)
                    with gil:
                        content = (<const char*>value.at)[:remaining(&value)]
                        found.append((i, start - whole.at, record.at - whole.at, content))
    return found


def features_checksum(const uint8_t[::1] record):
    """Return 3 bytes that depend on a record's features but not their order, or None if it is malformed."""
    cdef Cursor rest = cursor_over(&record[0], record.shape[0]), entries, entry
    cdef uint64_t place = 0, tag = 0
    cdef uint32_t total = 0
    while rest.at < rest.end:
        if not canonical.next_field(&rest, 0, &place, &entries):
            return None
        while (place == CONTEXT or place == FEATURE_LISTS) and entries.at < entries.end:
            if not canonical.next_field(&entries, 1, &tag, &entry):
                return None
            if tag == ENTRY:
                total += masked_crc(entry.at, remaining(&entry)) ^ <uint32_t>(place << 8)
    return (total >> 8).to_bytes(3, "little")
