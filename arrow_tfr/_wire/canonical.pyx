"""Any legal wire form of an Example, rewritten in the one form that the decoder reads.

Protobuf allows unpacked values, split runs, repeated keys, fields in any order and unknown fields.
All of its merging rules live here, so the decoder's loop has none. Lengths are written as five-byte
varints and filled in afterwards.
"""

from libc.stdint cimport UINT32_MAX, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp

from .buffer cimport append, push
from .cursor cimport is_utf8, read_bytes, read_field, read_span, read_varint, remaining
from .extension cimport EXTENSION, is_section
from .tags cimport BYTES, CONTEXT, ENTRY, FEATURE_LISTS, FLOAT, INT64, ITEM, KEY, NO_KIND, STEP, VALUE, tag_of


cdef enum:
    MAX_DEPTH = 100  # protobuf's limit on nested messages and groups
    OPENING = 6  # a tag and a five-byte length
    UNPACKED_INT = 0x08
    UNPACKED_FLOAT = 0x0D


cdef struct Entry:
    uint8_t place  # CONTEXT or FEATURE_LISTS
    bint replaced
    Cursor key
    Cursor body


cdef struct Writer:
    Buffer* out
    bint out_of_memory
    bint has_values  # Some feature has a kind, or some feature list a step.
    bint has_odd_entry  # An entry or a feature has a field that it should not.


cdef bint next_field(Cursor* c, int depth, uint64_t* tag, Cursor* value) noexcept nogil:
    """Step over one field of any wire type. `depth` counts the messages and groups around it."""
    return read_tag(c, tag) and read_value(c, depth, tag[0], value)


cdef inline bint read_tag(Cursor* c, uint64_t* tag) noexcept nogil:
    return read_varint(c, 5, tag) and 8 <= tag[0] <= UINT32_MAX


cdef bint read_value(Cursor* c, int depth, uint64_t tag, Cursor* value) noexcept nogil:
    cdef uint64_t inner = 0
    cdef int wire_type = tag & 7
    if wire_type == 2:
        return read_span(c, value)
    if wire_type == 1 or wire_type == 5:
        return read_bytes(c, 8 if wire_type == 1 else 4, value)
    if wire_type == 0:
        value.at = c.at
        if not read_varint(c, 10, &inner):
            return False
        value.end = c.at
        return True
    if wire_type != 3 or depth >= MAX_DEPTH:
        return False
    while read_tag(c, &inner):
        if inner == tag + 1:
            return True
        if not read_value(c, depth + 1, inner, value):
            return False
    return False


cdef void put(Writer* w, Cursor span) noexcept nogil:
    if not append(w.out, span.at, remaining(&span)):
        w.out_of_memory = True


cdef size_t open_field(Writer* w, uint8_t tag) noexcept nogil:
    """Write a tag with room for a length, and return its position for `close_field`."""
    cdef size_t start = w.out.size
    cdef uint8_t* opening = <uint8_t*>push(w.out, OPENING)
    if opening == NULL:
        w.out_of_memory = True
    else:
        opening[0] = tag
    return start


cdef void close_field(Writer* w, size_t start) noexcept nogil:
    cdef size_t size = w.out.size - start - OPENING
    cdef int i
    if not w.out_of_memory:
        for i in range(5):
            w.out.data[start + 1 + i] = (size >> (7 * i)) & 127 | (128 if i < 4 else 0)


cdef void put_field(Writer* w, uint8_t tag, Cursor span) noexcept nogil:
    cdef size_t start = open_field(w, tag)
    put(w, span)
    close_field(w, start)


cdef bint is_packed_run(Cursor run, int kind) noexcept nogil:
    cdef uint64_t value
    if kind == FLOAT:
        return remaining(&run) % 4 == 0
    while run.at < run.end:
        if not read_varint(&run, 10, &value):
            return False
    return True


cdef bint put_values(Writer* w, Cursor values, int kind, int depth) noexcept nogil:
    """Write the values of an Int64List, FloatList or BytesList as one packed run or as bytes items."""
    cdef Cursor item
    cdef uint64_t tag = 0
    while values.at < values.end:
        if not next_field(&values, depth, &tag, &item):
            return False
        if kind == BYTES:
            if tag == ITEM:
                put_field(w, ITEM, item)
        elif tag == ITEM or tag == <uint64_t>(UNPACKED_FLOAT if kind == FLOAT else UNPACKED_INT):
            if not is_packed_run(item, kind):
                return False
            put(w, item)
    return True


cdef bint merge_feature(Writer* w, Cursor feature, size_t start, int* kind, int depth) noexcept nogil:
    """Merge into the Feature being written at `start`: the same kind joins, another replaces."""
    cdef Cursor values
    cdef uint64_t tag = 0
    while feature.at < feature.end:
        if not next_field(&feature, depth, &tag, &values):
            return False
        if tag & 7 != 2 or tag >> 3 > INT64:
            w.has_odd_entry = True
            continue
        w.has_values = True
        if <int>(tag >> 3) != kind[0]:
            kind[0] = tag >> 3
            w.out.size = start
            open_field(w, tag_of(kind[0]))
            if kind[0] != BYTES:
                open_field(w, ITEM)
        if not put_values(w, values, kind[0], depth + 1):
            return False
    if kind[0] != NO_KIND:
        close_field(w, start)
        if kind[0] != BYTES:
            close_field(w, start + OPENING)
    return True


cdef bint merge_steps(Writer* w, Cursor steps) noexcept nogil:
    """Append the steps of a FeatureList to the one being written."""
    cdef Cursor step
    cdef uint64_t tag = 0
    cdef size_t start
    cdef int kind
    while steps.at < steps.end:
        if not next_field(&steps, 3, &tag, &step):
            return False
        if tag == STEP:
            w.has_values = True
            kind = NO_KIND
            start = open_field(w, STEP)
            if not merge_feature(w, step, w.out.size, &kind, 4):
                return False
            close_field(w, start)
    return True


cdef bint put_entry(Writer* w, const Entry* entry) noexcept nogil:
    """Write one entry, in a map of its own. A replaced one is only checked."""
    cdef Cursor body = entry.body, value
    cdef uint64_t tag = 0
    cdef int kind = NO_KIND
    cdef size_t map_start = open_field(w, entry.place), entry_start = open_field(w, ENTRY)
    put_field(w, KEY, entry.key)
    cdef size_t value_start = open_field(w, VALUE), feature_start = w.out.size
    while body.at < body.end:
        if not next_field(&body, 2, &tag, &value):
            return False
        w.has_odd_entry |= tag != KEY and tag != VALUE
        if tag == VALUE and not (merge_feature(w, value, feature_start, &kind, 3)
                                 if entry.place == CONTEXT else merge_steps(w, value)):
            return False
    close_field(w, value_start)
    close_field(w, entry_start)
    close_field(w, map_start)
    if entry.replaced:
        w.out.size = map_start
    return True


cdef bint find_key(Entry* entry) noexcept nogil:
    """Set an entry's key. If it has several, the last one counts."""
    cdef Cursor body = entry.body, value
    cdef uint64_t tag = 0
    entry.key.at = entry.key.end = body.at
    while body.at < body.end:
        if not next_field(&body, 2, &tag, &value):
            return False
        if tag == KEY:
            if not is_utf8(value):
                return False
            entry.key = value
    return True


cdef int compare_keys(const Entry* a, const Entry* b) noexcept nogil:
    if a.place != b.place:
        return a.place - b.place
    if remaining(&a.key) != remaining(&b.key):
        return -1 if remaining(&a.key) < remaining(&b.key) else 1
    return memcmp(a.key.at, b.key.at, remaining(&a.key))


cdef int by_position(const void* a, const void* b) noexcept nogil:
    return ((<Entry*>a).body.at > (<Entry*>b).body.at) - ((<Entry*>a).body.at < (<Entry*>b).body.at)


cdef int by_key(const void* a, const void* b) noexcept nogil:
    return compare_keys(<Entry*>a, <Entry*>b) or by_position(a, b)


cdef bint is_entry(Cursor key) noexcept nogil:
    """Tell whether a key is itself a map entry, as it is where Examples are nested in another message."""
    cdef Cursor value
    return read_field(&key, KEY, &value) and read_field(&key, VALUE, &value) and key.at == key.end


cdef void put_sections(Writer* w, Cursor record) noexcept nogil:
    """Copy the sections of a record's extension field."""
    cdef uint8_t[2] tag_bytes = [0xC2, 0x3E]
    cdef uint64_t tag = 0
    cdef Cursor value
    while record.at < record.end and next_field(&record, 0, &tag, &value):
        if tag == EXTENSION and is_section(value):
            put(w, Cursor(&tag_bytes[0], &tag_bytes[1]))
            put_field(w, tag_bytes[1], value)


cdef Rewrite rewrite(Cursor record, Buffer* out, Buffer* scratch) noexcept nogil:
    """Write the canonical form of a record to `out`."""
    cdef Writer w = Writer(out, False, False, False)
    cdef Cursor features, body, whole = record
    cdef uint64_t place = 0, tag = 0
    cdef bint has_unknown = False
    cdef Entry* entry
    out.size = scratch.size = 0
    while record.at < record.end:
        if not next_field(&record, 0, &place, &features):
            return MALFORMED
        if place != CONTEXT and place != FEATURE_LISTS:
            has_unknown |= not (place == EXTENSION and is_section(features))
            continue
        close_field(&w, open_field(&w, place))  # An empty map still tells the record's type.
        while features.at < features.end:
            if not next_field(&features, 1, &tag, &body):
                return MALFORMED
            if tag != ENTRY:
                has_unknown = True
                continue
            entry = <Entry*>push(scratch, sizeof(Entry))
            if entry == NULL:
                return OUT_OF_MEMORY
            entry.place, entry.replaced = place, False
            entry.body = body
            if not find_key(entry):
                return MALFORMED

    cdef Entry* entries = <Entry*>scratch.data
    cdef size_t i, count = scratch.size // sizeof(Entry)
    if count == 0 and has_unknown:
        return UNRELATED
    if count > 1:
        qsort(entries, count, sizeof(Entry), by_key)
        for i in range(count - 1):
            entries[i].replaced = compare_keys(&entries[i], &entries[i + 1]) == 0
        qsort(entries, count, sizeof(Entry), by_position)
    for i in range(count):
        if not put_entry(&w, &entries[i]):
            return MALFORMED
    if not w.has_values and count and ((has_unknown and w.has_odd_entry) or is_entry(entries[0].key)):
        return UNRELATED
    put_sections(&w, whole)
    return OUT_OF_MEMORY if w.out_of_memory else REWRITTEN
