"""Removing some features from serialized records and adding others, while the rest is copied as bytes."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .buffer cimport Buffer, append, push, release
from .canonical cimport next_field
from .crc cimport extend_crc
from .cursor cimport Cursor, cursor_over, read_bytes, read_range, read_span, remaining
from .extension cimport (
    CORRECTION_HEAD, CORRECTIONS, EXTENSION, NULLS, SCHEMA, VERSION, close_section, content_of, is_section,
    key_seed, open_section, section_size, value_check,
)
from .machine cimport load32
from .tags cimport CONTEXT, ENTRY, FEATURE_LISTS, FLOAT, KEY, NO_KIND, VALUE, tag_of
from .varint cimport put_varint


# The parts that a record is taken apart into. The first two are indexed by `in_lists`.
cdef enum:
    CONTEXT_PART, LISTS_PART, CORRECTION_PART, OTHER_PART, DROPPED_PART, PARTS


cdef int add(Buffer* part, const uint8_t* start, const uint8_t* end) except -1:
    if not append(part, start, end - start):
        raise MemoryError
    return 0


cdef inline Cursor content(const Buffer* part) noexcept:
    """Return a part's bytes. A part that never had any has no memory, and C allows no arithmetic on NULL."""
    return cursor_over(part.data if part.data != NULL else <uint8_t*>part, part.size)


cdef uint32_t floats_crc(uint32_t crc, Cursor message, int depth) noexcept:
    """Continue a CRC over the floats that lie `depth` messages below this one."""
    cdef Cursor value
    cdef uint64_t tag = 0
    if depth == 0:
        return extend_crc(crc, message.at, remaining(&message))
    while message.at < message.end and next_field(&message, 2, &tag, &value):
        if depth != 2 or tag == <uint64_t>tag_of(FLOAT):
            crc = floats_crc(crc, value, depth - 1)
    return crc


cdef class Splicer:
    """Rewrites records on one thread.

    `is_dropped(key, in_lists, kind)` chooses the features to remove. It is asked only about `keys`, or about
    every key if that is None. `is_null_dropped(content)` chooses among the sections that mark null structs.
    """

    cdef Buffer parts[<int>PARTS]
    cdef Buffer out
    cdef uint8_t suspects[1 << 16]  # by the low bits of a key's CRC
    cdef bint has_lists
    cdef object is_dropped, is_null_dropped

    def __cinit__(self, keys, is_dropped, is_null_dropped):
        cdef bytes key
        self.is_dropped, self.is_null_dropped = is_dropped, is_null_dropped
        memset(self.suspects, keys is None, sizeof(self.suspects))
        for key in keys or ():
            for in_lists in range(2):
                self.suspects[extend_crc(key_seed(in_lists), key, len(key)) & 0xFFFF] = True

    def __dealloc__(self):
        for part in range(<int>PARTS):
            release(&self.parts[part])
        release(&self.out)

    cdef int drops(self, Cursor entry, bint in_lists) except -1:
        """Tell whether a map entry is to be removed. If so, note how a correction would name it."""
        cdef Cursor key = Cursor(entry.at, entry.at), feature = key, value
        cdef uint64_t tag = 0, name
        cdef int kind = NO_KIND
        while entry.at < entry.end and next_field(&entry, 2, &tag, &value):
            if tag == KEY:
                key = value
            elif tag == VALUE:
                feature = value
        cdef uint32_t crc = extend_crc(key_seed(in_lists), key.at, remaining(&key))
        if not self.suspects[crc & 0xFFFF]:
            return False
        if feature.at < feature.end and not in_lists:
            kind = feature.at[0] >> 3
        if not self.is_dropped((<const char*>key.at)[:remaining(&key)], in_lists, kind):
            return False
        name = crc & 0xFFFF | <uint64_t>value_check(floats_crc(crc, feature, 2 + in_lists)) << 16
        add(&self.parts[<int>DROPPED_PART], <uint8_t*>&name, <uint8_t*>(&name + 1))
        return True

    cdef int take_corrections(self, Cursor entries, bint is_old) except -1:
        cdef const Buffer* dropped = &self.parts[<int>DROPPED_PART]
        cdef Cursor head, rest
        cdef uint64_t name
        cdef size_t i
        while read_bytes(&entries, CORRECTION_HEAD, &head):
            if not (read_bytes(&entries, 4, &rest) if head.at[4] >> 7 else read_span(&entries, &rest)):
                break
            name = load32(head.at) | <uint64_t>(head.at[4] & 0x7F) << 32
            for i in range(dropped.size // 8 if is_old else 0):
                if (<const uint64_t*>dropped.data)[i] == name:
                    break
            else:
                add(&self.parts[<int>CORRECTION_PART], head.at, entries.at)
        return 0

    cdef int take_apart(self, Cursor record, bint is_old) except -1:
        """Add a record's features and sections to the parts. Return False if it is malformed."""
        cdef Cursor rest = record, field, entry
        cdef uint64_t place = 0, tag = 0
        cdef const uint8_t* start
        while rest.at < rest.end:
            if not next_field(&rest, 0, &place, &field):
                return False
            self.has_lists |= place == FEATURE_LISTS
            while (place == CONTEXT or place == FEATURE_LISTS) and field.at < field.end:
                start = field.at
                if not next_field(&field, 1, &tag, &entry):
                    return False
                if not (is_old and tag == ENTRY and self.drops(entry, place == FEATURE_LISTS)):
                    add(&self.parts[<int>(place == FEATURE_LISTS)], start, field.at)
        while record.at < record.end:
            start = record.at
            next_field(&record, 0, &place, &field)
            tag = field.at[1] if place == EXTENSION and is_section(field) and field.at[0] == VERSION else 0
            if tag == CORRECTIONS:
                self.take_corrections(content_of(field), is_old)
            elif tag == NULLS and is_old and self.is_null_dropped(field.at[2:remaining(&field) - 4]):
                continue
            elif not (place == CONTEXT or place == FEATURE_LISTS or tag == SCHEMA):
                add(&self.parts[<int>OTHER_PART], start, record.at)
        return True

    cdef int put_together(self) except -1:
        cdef uint8_t head[16]
        cdef uint8_t* section
        cdef Cursor part
        cdef int in_lists
        for in_lists in range(1 + self.has_lists):
            part, head[0] = content(&self.parts[in_lists]), FEATURE_LISTS if in_lists else CONTEXT
            add(&self.out, head, put_varint(&head[1], remaining(&part)))
            add(&self.out, part.at, part.end)
        part = content(&self.parts[<int>CORRECTION_PART])
        if remaining(&part):
            section = <uint8_t*>push(&self.out, section_size(remaining(&part)))
            if section == NULL:
                raise MemoryError
            section = open_section(section, CORRECTIONS, remaining(&part))
            memcpy(section, part.at, remaining(&part))
            close_section(section, section + remaining(&part))
        part = content(&self.parts[<int>OTHER_PART])
        return add(&self.out, part.at, part.end)

    def splice(
        self, const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
        const uint8_t[::1] added, const int64_t[::1] added_starts, const int64_t[::1] added_ends,
        int64_t[::1] bounds,
    ):
        """Return the new records end to end, and fill in their `bounds`.

        `added` has a record of new features for each old one. If one is malformed, return its index instead.
        """
        cdef Cursor old = cursor_over(&data[0], data.shape[0]), new = cursor_over(&added[0], added.shape[0])
        cdef Cursor record
        cdef Py_ssize_t i, count = starts.shape[0]
        if not count == ends.shape[0] == added_starts.shape[0] == added_ends.shape[0] == bounds.shape[0] - 1:
            raise ValueError("these arrays are for different numbers of records")
        self.out.size = bounds[0] = 0
        for i in range(count):
            self.has_lists = False
            for part in range(<int>PARTS):
                self.parts[part].size = 0
            if not (read_range(old, starts[i], ends[i], &record) and self.take_apart(record, True)):
                return i
            if not (read_range(new, added_starts[i], added_ends[i], &record)
                    and self.take_apart(record, False)):
                return i
            self.put_together()
            bounds[i + 1] = self.out.size
        return (<const char*>self.out.data)[:self.out.size]
